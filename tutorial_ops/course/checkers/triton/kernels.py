"""Check a Triton kernel: the sanitizer, then the compiler, then a GPU."""

import ast
import functools
import inspect
import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ....diagnosis.tensors import identical
from ....isolation.triton_kernels import is_triton_kernel
from ....toolchain import BuildError, KernelError
from ...trial import Operator, Trial, Unfinished, Wrong, as_tuple, explaining
from ...triton_tools.ptx import compile_launches, describe_launch
from ..launches import UNWRITTEN, Advice, advising, announce, require_all_stored

_ADVICE: Advice = {
    "out-of-bounds": "Every load and every store needs a mask that is False past the end.",
    "between-elements": "Multiply each index by the stride of its own dimension.",
    "read-only": "The caller still needs its input. Store to the output's pointer instead.",
    "race": "Use `tl.program_id` to give each program its own part of the output.",
    "no-order": (
        "The interpreter runs the programs in order, but a GPU runs them at the same time. So a "
        "program cannot rely on what another program stores."
    ),
    "unset": (
        "An output starts with whatever was in its memory, as from `torch.empty`, and not with 0. "
        "Keep a running total in a variable, and write it once with `tl.store`."
    ),
    "no-barrier": (
        "On a GPU the two elements can belong to different threads, and the load can come first. "
        "Keep the value in a variable, or put `tl.debug_barrier()` between the store and the "
        "load."
    ),
    "lanes-collide": (
        "Several elements of one tile are stored to the same address, and a GPU can keep any one "
        "of them. Store only one value to each address."
    ),
    "false-promise": (
        "The compiler trusts this promise, so a GPU can read the wrong address. Remove the promise."
    ),
    "half": (
        "Arithmetic in half precision loses digits, and can overflow float16. Most of `tl`'s "
        "maths takes no float16 at all. Convert to float32 as you load, and let the store round "
        "the result."
    ),
    "tf32": 'Pass `input_precision="ieee"`, or use `tl.sum`.',
    "wraps": (
        "Program numbers, `tl.arange` and sizes below 2**31 are int32. Convert one factor to "
        "`tl.int64` before you multiply. Converting the product is too late."
    ),
    "dtype": "Most of `tl`'s maths takes no float16. Convert to float32 as you load.",
    "block-as-condition": (
        "`if`, `and` and `or` work only on single values. Use `tl.where` to choose for each "
        "element of a tile, and join masks with `&`."
    ),
}

_COMPILER_ADVICE = {
    r"Loop-carried variable": (
        "A variable must keep its dtype and its shape from one turn of a loop to the next. Give "
        "it that dtype and shape before the loop, with `tl.zeros` or `tl.full`."
    ),
    r"(?i)(then|else) block|mismatched type": (
        "Both branches must leave a variable with the same dtype and shape. Note that `1` is an "
        "integer, and `1.0` is a float."
    ),
    r"'(int|constexpr)' object has no attribute": (
        "An integer argument that equals 1 is compiled in as a plain number, which has no "
        "methods. Convert it with `tl.cast(n, dtype)`, or convert the other operand instead."
    ),
    r"Cannot access global variable": "Wrap its value in `tl.constexpr(...)`, or write the number.",
    r"Unsupported function|must be real number": (
        "A kernel can call only the functions of `tl`, and others that have `@triton.jit`."
    ),
    r"unsupported AST node|`return` statements inside": (
        "Triton cannot leave a loop early. Change the loop's range or its condition instead."
    ),
    r"is not defined": (
        "If you use a variable after a branch or a loop, give it a value before that branch or "
        "loop."
    ),
}


@dataclass(frozen=True)
class Launch:
    """`kernel[grid](*inputs, *outputs, *numbers)`, and what should come of it."""

    grid: int | tuple[int, ...]
    inputs: Mapping[str, Tensor]  # on the CPU, and named without their "_ptr"
    outputs: Mapping[str, torch.dtype]
    numbers: Mapping[str, int | float]  # sizes, strides and constants, by name
    reference: Operator
    suspects: Mapping[str, Operator] = field(default_factory=dict)
    advice: Advice = field(default_factory=dict)  # what a fault means in this launch alone
    remark: str = ""  # on what is special about the inputs

    @property
    def programs(self) -> tuple[int, ...]:
        return (self.grid,) if isinstance(self.grid, int) else self.grid

    def __str__(self) -> str:
        numbers = ", ".join(f"{name}={round(value, 6)}" for name, value in self.numbers.items())
        return f"a grid of {self.programs}, {numbers}" + f", {self.remark}" * bool(self.remark)

    def arguments(self, *inputs: Tensor) -> dict[str, Any]:
        shapes = [result.shape for result in as_tuple(self.reference(*self.inputs.values()))]
        outputs = [
            inputs[0].new_full(shape, UNWRITTEN, dtype=dtype)
            for shape, dtype in zip(shapes, self.outputs.values(), strict=True)
        ]
        pointers = [f"{name}_ptr" for name in (*self.inputs, *self.outputs)]
        return {**dict(zip(pointers, (*inputs, *outputs), strict=True)), **self.numbers}


def _require_kernel(answer: Any, names: list[str]) -> None:
    if not is_triton_kernel(answer):
        raise Wrong(
            "Pass `check` the kernel itself, with `@triton.jit` above it and no other decorator. "
            "The check chooses the grid and the tile size."
        )
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(answer.fn))))
    if any(isinstance(node, ast.Constant) and node.value is ... for node in nodes):
        raise Unfinished
    if answer.arg_names != names:
        raise Wrong(f"Keep the names and the order of the parameters: `{', '.join(names)}`.")


def _sanitized(
    kernel: Any, launch: Launch, inputs: Sequence[Tensor], poison: float = math.nan
) -> tuple[list[Tensor], Any]:
    from .sanitizer import run_sanitized  # not before `setup` has had its say

    arguments, outputs = launch.arguments(*inputs), [f"{name}_ptr" for name in launch.outputs]
    no_power = "{error}\nA Triton tensor has no `**`. Write a square as `x * x`."
    with explaining({r"for \*\* or pow\(\)": no_power}, KernelError):
        accesses = run_sanitized(kernel, launch.programs, arguments, outputs, poison=poison)
    return [arguments[name] for name in outputs], accesses


def interpret(kernel: Any, launch: Launch, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of `launch` on these inputs, in the interpreter."""
    return _sanitized(kernel, launch, inputs)[0]


def count_loads(kernel: Any, launch: Launch) -> dict[str, int]:
    """How many elements the launch loads through each pointer, repeats included."""
    return _sanitized(kernel, launch, list(launch.inputs.values()))[1].loads


def count_by_line(kernel: Any, launch: Launch) -> dict[str, Counter[int]]:
    """By line: the elements loaded through each pointer, and the multiply-adds of "dot"."""
    return _sanitized(kernel, launch, list(launch.inputs.values()))[1].by_line


def require_wide_offsets(
    kernel: Any, trial: Trial, launch: Launch, grid: int, **sizes: int
) -> None:
    """Raise `Wrong` if an offset wraps round when `launch` is given this grid and these sizes.

    They should describe more than 2**32 elements. No memory is needed, and only one program runs.
    """
    from .precision import run_last_program

    huge = replace(launch, grid=grid, numbers={**launch.numbers, **sizes})
    trial.trying(f"the last program of {huge}")
    with advising(_ADVICE):
        run_last_program(kernel, grid, huge.arguments(*launch.inputs.values()))


def _require_clean(kernel: Any, launch: Launch, advice: Advice) -> list[Tensor]:
    inputs = list(launch.inputs.values())
    results, accesses = _sanitized(kernel, launch, inputs, poison=0)
    # NaN spoils a sum, but `tl.max` passes over it.
    poisons = (math.nan, math.inf) if accesses.poisoned else ()
    poisoned = [_sanitized(kernel, launch, inputs, poison)[0] for poison in poisons]
    for name, result, *others in zip(launch.outputs, results, *poisoned, strict=True):
        require_all_stored(name, ~accesses.written[f"{name}_ptr"], advice["unwritten"])
        if len(spoilt := (~result.isfinite()).nonzero()):
            value = result[tuple(spoilt[0])].item()
            raise Wrong(f"`{name}{spoilt[0].tolist()}` is {value}. {advice['not-finite']}")
        if not all(torch.equal(result, other) for other in others):
            raise Wrong(
                f"`{name}` depends on masked elements of a load that has no `other`. The "
                "interpreter gives them 0, but on a GPU they can hold anything. Pass `other`."
            )
    return results


def _recalled(
    kernel: Any, results: Sequence[Tensor], launch: Launch, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The interpreter is slow, and it has given `results` for the launch's own inputs already."""
    pairs = zip(inputs, launch.inputs.values(), strict=True)
    if all(a.dtype == b.dtype and a.stride() == b.stride() and identical(a, b) for a, b in pairs):
        return [result.clone() for result in results]
    return interpret(kernel, launch, inputs)


def _require_compiles(kernel: Any, launches: Sequence[Launch], trial: Trial) -> None:
    trial.trying("the compiler")
    described = [
        describe_launch(kernel, (), launch.arguments(*launch.inputs.values()))
        for launch in launches
    ]
    for launch, result in zip(
        launches, compile_launches([(d, 80) for d in described]), strict=True
    ):
        if isinstance(result, BuildError):
            announce(trial, launch)
            causes = (
                text for sign, text in _COMPILER_ADVICE.items() if re.search(sign, str(result))
            )
            raise Wrong(
                f"It is right in the interpreter, but the compiler refuses it:\n{result}\n"
                f"{next(causes, '')}".strip()
            )


def _compare(trial: Trial, launch: Launch, run: Callable[..., Any], device: torch.device) -> None:
    def operator(*inputs: Tensor) -> Any:
        results = run(launch, inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def placed(tensor: Tensor) -> Tensor:
        """`to` would close the gaps that the strides leave."""
        memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
        return memory.to(device).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    trial.compare(
        operator,
        launch.reference,
        {name: placed(tensor) for name, tensor in launch.inputs.items()},
        suspects=launch.suspects,
        dtypes=list(launch.outputs.values()),
        outputs=list(launch.outputs),
        situation=str(launch),
    )


def examine(
    kernel: Any,
    trial: Trial,
    launches: Sequence[Launch],
    advice: Advice,
    also: Callable[[], None] = lambda: None,
) -> None:
    """Raise `Wrong` unless each launch is clean and right, and compiles.

    `also` makes the exercise's own demands. Nothing reaches a GPU until all of this has passed.
    """

    def launched(launch: Launch, inputs: Sequence[Tensor]) -> Any:
        arguments = launch.arguments(*inputs)
        kernel[launch.programs](**arguments)
        return [arguments[f"{name}_ptr"] for name in launch.outputs]

    first = launches[0]
    _require_kernel(kernel, list(first.arguments(*first.inputs.values())))
    for launch in launches:
        announce(trial, launch)
        known = {**_ADVICE, **advice, **launch.advice}
        with advising(known):
            results = _require_clean(kernel, launch, known)
        _compare(trial, launch, functools.partial(_recalled, kernel, results), torch.device("cpu"))
    also()
    _require_compiles(kernel, launches, trial)
    if trial.device.type != "cpu":
        for launch in launches:
            _compare(trial, launch, launched, trial.device)
