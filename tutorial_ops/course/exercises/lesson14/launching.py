"""Launch a kernel whose blocks each make a tile of a matrix. Check its result, then its counts."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ....emulator.scanner import code_only, split_commas, without_directives
from ....toolchain import BuildError, Kernel, Trace, load_kernels
from ....toolchain.build_errors import quote
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.cuda.unset_variables import Unset, with_values
from ...checkers.launches import (
    UNWRITTEN,
    Advice,
    advising,
    announce,
    devices,
    require_all_stored,
    require_any_stored,
    require_pointers,
)
from ...trial import Trial, Wrong


@dataclass(frozen=True)
class Case:
    """`kernel[grid, block](*inputs, output, *sizes)`, and what should come of it."""

    grid: tuple[int, int]
    block: int | tuple[int, int]
    inputs: Mapping[str, Tensor]  # on the CPU
    output: str
    sizes: Mapping[str, int]
    expected: Tensor  # in float64, with elements of about 1
    suspects: Mapping[str, Tensor] = field(default_factory=dict)  # a mistake, and what it gives
    otherwise: str = ""  # what any other wrong result means, given that the earlier cases passed

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        return f"a launch of [{self.grid}, {self.block}] for {sizes}"

    def tensors(self) -> list[Tensor]:
        return [*self.inputs.values(), torch.full(self.expected.shape, UNWRITTEN).float()]

    def trace(self, kernel: Kernel) -> Trace:
        return kernel[self.grid, self.block].trace(*self.tensors(), *self.sizes.values())

    def require_right(self, result: Tensor, unwritten: str) -> None:
        def differs(other: Tensor) -> Tensor:
            return ~torch.isclose(result.double(), other, rtol=1e-4, atol=1e-4, equal_nan=True)

        require_any_stored(self.output, result == UNWRITTEN)
        require_all_stored(self.output, result == UNWRITTEN, unwritten)
        if not len(places := differs(self.expected).nonzero()):
            return
        stale = f"It adds to what `{self.output}` held before, which can be anything."
        suspects = {**self.suspects, stale: self.expected + UNWRITTEN}
        causes = (cause for cause, wrong in suspects.items() if not differs(wrong).any())
        i, j = places[0].tolist()
        raise Wrong(
            f"`{self.output}` is wrong in {len(places):,} of its {result.numel():,} elements. The "
            f"first is `{self.output}[{i}, {j}]`, which is {float(result[i, j]):.6g} and should be "
            f"{float(self.expected[i, j]):.6g}. {next(causes, self.otherwise)}".strip()
        )


def tiles(rows: int, columns: int, size: int) -> tuple[int, int]:
    """The grid that covers a matrix, with x running along its rows."""
    return -(-columns // size), -(-rows // size)


def examine(
    trial: Trial,
    answer: object,
    name: str,
    cases: Sequence[Case],
    advice: Advice,
    costs: Callable[[Trace], None],
    *,
    tensor_cores: bool = False,
) -> None:
    """Raise `Wrong` unless each case is clean and right, and `costs` accepts the last one's trace.

    Nothing reaches a GPU until all of this has passed on the emulator.
    """
    built = SanitizedSource(answer)
    kernel = built.kernel(name)
    for case in cases:
        announce(trial, case)
        with advising(advice):
            trace = case.trace(kernel)
            require_pointers(trace, [*case.inputs, case.output])
            if tensor_cores and case is cases[0]:
                _require_filled_accumulators(built.source, name, case, trace.tensors[case.output])
        case.require_right(trace.tensors[case.output], advice["unwritten"])
    if tensor_cores:
        _require_tensor_cores(built.source)
    costs(trace)
    for gpu in devices(trial)[1:]:
        for case in cases:
            announce(trial, case)
            tensors = [tensor.to(gpu) for tensor in case.tensors()]
            kernel[case.grid, case.block](*tensors, *case.sizes.values())
            case.require_right(tensors[-1].cpu(), advice["unwritten"])


def _require_tensor_cores(source: str) -> None:
    """The emulator aligns every shared array, so only the source shows whether a GPU would."""
    code = code_only(source)
    if not re.search(r"\bmma_sync\s*\(", code):
        raise Wrong("The numbers are right, but without `mma_sync` the tensor cores stay idle.")
    for shared in re.finditer(r"[^;{}]*\b(__shared__)[^;]*;", code):
        if not re.search(r"(?:align\w*|aligned)\s*\((?!\s*(?:1|2|4|8|16)\s*\))", shared[0]):
            line = code.count("\n", 0, shared.start(1)) + 1
            raise Wrong(
                "The numbers are right here, but on a GPU this array need not start at a multiple "
                f"of 32 bytes.\n{quote({'source': source}, 'source', line)}\n"
                "Declare it as `__shared__ __align__(32)`."
            )


def _require_filled_accumulators(source: str, name: str, case: Case, result: Tensor) -> None:
    """A trace misses these, so run it again with a huge number in each new accumulator."""
    code = without_directives(source)
    fragment = r"(?:\w+::)*fragment\s*<[^;<>]*\baccumulator\b[^;<>]*>"
    aliases = re.findall(rf"using\s+(\w+)\s*=\s*{fragment}|typedef\s+{fragment}\s*(\w+)", code)
    types = "|".join([fragment, *(rf"{''.join(alias)}\b" for alias in aliases)])
    unset = [
        Unset(bare[1], line=0, position=declaration.end(), in_loop_header=False)
        for declaration in re.finditer(rf"(?<=[;{{}}])\s*(?:{types})\s*(\w[^;]*);", code)
        for piece in split_commas(declaration[1])
        if (bare := re.fullmatch(r"\s*(\w+)\s*(?:\[[^=]*\]\s*)?", piece))
    ]
    try:
        kernel = load_kernels(with_values(source, unset, huge=unset), sanitize=True)[name]
    except BuildError:  # a member of a struct cannot be given a value in this way
        return
    again = case.trace(kernel).tensors[case.output]
    if unset and not torch.allclose(again, result, rtol=0, atol=0, equal_nan=True):
        raise Wrong(
            "The result depends on what an accumulator held when it was declared, which can be "
            "anything. Call `fill_fragment` on each accumulator before the loop."
        )
