"""What ptxas says that a kernel needs, and how many of its blocks then fit on one SM."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from tutorial_ops._tables import table
from tutorial_ops.toolchain.build_errors import labelled
from tutorial_ops.toolchain.cache import OUTPUT, cached
from tutorial_ops.toolchain.flags import without_architecture
from tutorial_ops.toolchain.kernel_library import LAUNCHER, KernelSource
from tutorial_ops.toolchain.targets import nvcc_tools
from tutorial_ops.toolchain.workspace import Workspace

_WARP = 32
# An SM has four schedulers. Each has a quarter of its registers, and gives them out in 256s.
_SCHEDULERS, _REGISTERS_OF_A_SCHEDULER, _REGISTER_UNIT = 4, 16_384, 256
_SHARED_BYTES_OF_A_BLOCK = 48 << 10  # for more, the host has to ask, and `load_kernels` does not


class Card(NamedTuple):
    """The limits of one of a GPU's streaming multiprocessors (SMs)."""

    architecture: int
    warps: int
    blocks: int
    shared_bytes: int
    shared_unit: int  # shared memory is given out in multiples of this
    reserved_bytes: int  # the driver's own shared memory in each block


CARDS = {
    "T4": Card(75, 32, 16, 64 << 10, 256, 0),
    "A100": Card(80, 64, 32, 164 << 10, 128, 1024),
    "H100": Card(90, 64, 32, 228 << 10, 128, 1024),
}


class Occupancy(NamedTuple):
    """One launch on one card."""

    registers: int  # of each thread
    local_bytes: int  # of each thread: spilled registers, and arrays that did not become registers
    spilled_bytes: int  # that the kernel's code stores to local memory for want of registers
    shared_bytes: int  # of each block, static and dynamic
    blocks: int  # on an SM at once. With 0, the launch fails.
    warps: int
    occupancy: float  # those warps, as a share of the most that an SM can hold
    limited_by: tuple[str, ...]


class Occupancies(dict[str, Occupancy]):
    """An `Occupancy` for each card. It prints as a table."""

    def __repr__(self) -> str:
        names = (
            "registers per thread",
            "local bytes per thread",
            "spilled bytes",
            "shared bytes per block",
            "blocks per SM",
            "warps per SM",
            "occupancy",
            "limited by",
        )
        columns = [(*o[:6], f"{o.occupancy:.0%}", ", ".join(o.limited_by)) for o in self.values()]
        return table([("", *self), *zip(names, *columns, strict=True)], "<" + ">" * len(self))


def occupancies(
    source: KernelSource, kernel: str, threads: int, dynamic_bytes: int, cards: Sequence[str]
) -> Occupancies:
    for name in cards:
        if not isinstance(name, str) or name not in CARDS:
            raise ValueError(f"The cards are {', '.join(map(repr, CARDS))}, and not {name!r}.")
    found = Occupancies()
    for name in cards or CARDS:
        registers, local, spilled, static_bytes, most_threads = _needs(source, kernel, name)
        card, shared_bytes = CARDS[name], static_bytes + dynamic_bytes
        limits = block_limits(card, threads, registers, shared_bytes)
        if most_threads and threads > most_threads:
            limits["__launch_bounds__"] = 0
        blocks = min(limits.values())
        warps = blocks * math.ceil(threads / _WARP)
        limited_by = tuple(limit for limit, most in limits.items() if most == blocks)
        found[name] = Occupancy(
            registers, local, spilled, shared_bytes, blocks, warps, warps / card.warps, limited_by
        )
    return found


def block_limits(card: Card, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """How many blocks each of an SM's resources has room for."""
    warps = math.ceil(threads / _WARP)
    limits = {"warps": card.warps // warps, "blocks": card.blocks}
    if of_warp := _rounded_up(registers * _WARP, _REGISTER_UNIT):
        limits["registers"] = _SCHEDULERS * (_REGISTERS_OF_A_SCHEDULER // of_warp) // warps
    if of_block := _rounded_up(shared_bytes + card.reserved_bytes, card.shared_unit):
        fits = shared_bytes <= _SHARED_BYTES_OF_A_BLOCK
        limits["shared memory"] = card.shared_bytes // of_block if fits else 0
    return limits


def _rounded_up(number: int, unit: int) -> int:
    return math.ceil(number / unit) * unit


def _needs(source: KernelSource, kernel: str, card: str) -> list[int]:
    """Registers, local, spilled and static shared bytes, and the most threads, or 0 for any."""
    number = CARDS[card].architecture
    architecture = f"-gencode=arch=compute_{number},code=sm_{number}"
    compiler, _ = nvcc_tools([architecture, *without_architecture(source.flags)])
    own, _ = source.files.rewritten()
    # The variable's value in the PTX tells which of the source's kernels is the one that is wanted.
    pointer = f'extern "C" {{ __device__ void* tutorial_ops_wanted = (void*)&::{kernel}; }}\n'
    text = labelled(LAUNCHER.name, LAUNCHER.read_text(encoding="utf-8")) + own
    text += labelled("the kernel's name", pointer)

    def build(workspace: Workspace) -> list[int]:
        workspace.write("kernel.cu", text)
        files = ["-MMD", "-MF", "kernel.d", "--keep", "-cubin", "kernel.cu", "-o", OUTPUT]
        (log,) = workspace.run([*compiler.program, *compiler.flags, "-Xptxas", "-v", *files])
        ptx = workspace.read("kernel.ptx")
        (symbol,) = re.findall(r"\btutorial_ops_wanted = (\w+)", ptx)
        report = log.partition(f"entry function '{symbol}'")[2].partition("entry function")[0]
        head = ptx.partition(f".entry {symbol}(")[2].partition("{")[0]
        figures = r"Used (\d+) reg", r"(\d+) bytes stack", r"(\d+) bytes spill", r"(\d+) bytes smem"
        found = [*(re.search(f, report) for f in figures), re.search(r"\.maxntid (\d+)", head)]
        return [int(match[1]) if match else 0 for match in found]

    what, sources = f"kernel {kernel} for the {card}", source.files.sources
    key = [text, compiler]
    return cached("needs", key, build, what=what, sources=sources, quiet_for=3.0).details
