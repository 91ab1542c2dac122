"""What the runtime reports when a kernel fails, and how that is put into words."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# An address below this is taken for an offset from a null pointer, if the kernel was given one.
_NEAR_NULL = 1 << 36


class KernelError(RuntimeError):
    """A kernel failed while it ran, or a GPU refused to launch it.

    `kind` is "out-of-bounds", "race", "divergent-barrier", "misaligned", "uninitialised",
    "index-overflow", "division-by-zero", "assertion", "crash", "interrupted" or "launch".
    """

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.kind), self.__dict__


class Party(ctypes.Structure):
    """`emulator::Party` of src/state.h."""

    _fields_ = (
        ("thread", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("depth", ctypes.c_int),
        ("calls", ctypes.c_size_t * 20),
    )

    def __str__(self) -> str:
        return f"thread {tuple(self.thread)} of block {tuple(self.block)}"


class Fault(ctypes.Structure):
    """`emulator::Fault` of src/state.h."""

    _fields_ = (
        ("kind", ctypes.c_char_p),
        ("action", ctypes.c_char * 512),
        ("culprit", Party),
        ("other", Party),
        ("address", ctypes.c_ssize_t),
        ("size", ctypes.c_size_t),
        ("place", ctypes.c_char * 256),
    )


@dataclass(frozen=True)
class Extent:
    """A pointer argument as the kernel saw it. `address` is 0 for None and for an empty tensor."""

    name: str
    address: int
    size: int
    item_size: int
    reach: int  # how far from the tensor an address can be and still be put down to it

    def distance(self, address: int) -> int:
        return max(self.address - address, address - (self.address + self.size) + 1, 0)


def describe(
    fault: Fault, kernel: str, extents: Sequence[Extent], locate: Callable[[Sequence[int]], str]
) -> str:
    """Say which thread did what, and then show the line of each thread that took part."""
    kind, action = fault.kind.decode(), fault.action.decode(errors="replace")
    if kind == "launch":
        return f"A GPU would refuse to launch {kernel}: {action}."
    place = fault.place.decode(errors="replace") or _place(
        fault.address, fault.size, extents, stray=kind == "out-of-bounds"
    )
    action = action.replace("{place}", place).replace("{other}", str(fault.other))
    own, other = (locate(p.calls[: p.depth]) for p in (fault.culprit, fault.other))
    if other:
        is_same = other == own and "\n" in own  # a line that cannot be shown is not quoted
        other = f"The other thread was at {'the same line.' if is_same else other}"
    return "\n".join(filter(None, [f"{kind} in {kernel}: {fault.culprit} {action}.", own, other]))


def _place(address: int, size: int, extents: Sequence[Extent], *, stray: bool) -> str:
    nulls = [extent for extent in extents if not extent.address]
    if nulls and abs(address) < _NEAR_NULL:
        elements = " or ".join(f"{null.name}[{address // null.item_size}]" for null in nulls)
        return f"{elements}, through a null pointer: the argument is None or an empty tensor"

    near = [e for e in extents if e.address and e.distance(address) <= e.reach]
    if not near and not stray:
        return "a __device__ variable"
    if not near:
        where = "through a null pointer" if abs(address) < 4096 else "far from every tensor"
        return f"address {address % 2**64:#x}, {where}"

    extent = min(near, key=lambda extent: extent.distance(address))
    aliases = [e.name for e in near if (e.address, e.size) == (extent.address, extent.size)]
    index = (address - extent.address) // extent.item_size
    count = extent.size // extent.item_size
    elements = " or ".join(f"{name}[{index}]" for name in aliases)
    if size > extent.item_size:
        elements = f"{size} bytes at {elements}"
    if not stray:
        return elements
    return f"{elements}, but {extent.name} spans {count} element{'s' * (count != 1)}"
