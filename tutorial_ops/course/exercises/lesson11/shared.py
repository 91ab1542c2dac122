"""What this lesson's checks have in common: the sanitizer, then the compiler, then a GPU."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ....diagnosis.isolation.triton_kernels import is_triton_kernel
from ....diagnosis.tensors import dtype_name
from ....toolchain import BuildError
from ...kernel_checks import Advice, advising
from ...trial import Operator, Trial, Unfinished, Wrong, as_tuple
from ...triton_tools.compiling import compile_launches, describe_launch

_STALE = -1024.0  # what an output holds beforehand: exact in every dtype, and far from any result

_ADVICE: Advice = {
    "out-of-bounds": "Every load and every store needs a mask that is False past the end.",
    "between-elements": "Multiply each index by the stride of its own dimension.",
    "read-only": "The caller still needs it. Store to the output's pointer.",
    "race": "Each program should find a part of its own, from `tl.program_id`.",
    "dtype": "Most of `tl`'s maths takes no float16. Convert to float32 as you load.",
    "block-as-condition": (
        "`if`, `and` and `or` are for single values. Choose lane by lane with `tl.where`, and join "
        "masks with `&`."
    ),
}

_COMPILER_ADVICE = {
    r"Loop-carried variable": (
        "A variable keeps its dtype and its shape from one turn of a loop to the next. Start it as "
        "what it will become, with `tl.zeros` or `tl.full`."
    ),
    r"(?i)(then|else) block|mismatched type": (
        "Both branches have to leave a variable with one dtype and shape, and `1` is not `1.0`."
    ),
    r"'(int|constexpr)' object has no attribute": (
        "An integer argument that equals 1 is compiled in as a plain number, which has no methods. "
        "Convert something else, such as the program's number."
    ),
    r"Cannot access global variable": "Wrap its value in `tl.constexpr(...)`, or write the number.",
    r"Unsupported function|must be real number": (
        "A kernel can call only the functions of `tl`, and others that have `@triton.jit`."
    ),
    r"unsupported AST node|`return` statements inside": (
        "A loop cannot be left early. Put the reason to stop into its range or its condition."
    ),
    r"is not defined": "A variable from inside a branch or a loop needs a value before it too.",
}


@dataclass(frozen=True)
class Launch:
    """`kernel[grid](*inputs, *outputs, *numbers)`, and what should come of it."""

    grid: int
    inputs: Mapping[str, Tensor]  # on the CPU, and named without their "_ptr"
    outputs: Mapping[str, torch.dtype]
    numbers: Mapping[str, int | float]  # sizes, strides and constants, by name
    reference: Operator
    suspects: Mapping[str, Operator] = field(default_factory=dict)

    def __str__(self) -> str:
        numbers = ", ".join(f"{name}={value}" for name, value in self.numbers.items())
        return f"a grid of ({self.grid},), {numbers}"

    def arguments(self, *inputs: Tensor) -> dict[str, Any]:
        shapes = [result.shape for result in as_tuple(self.reference(*self.inputs.values()))]
        outputs = [
            inputs[0].new_full(shape, _STALE, dtype=dtype)
            for shape, dtype in zip(shapes, self.outputs.values(), strict=True)
        ]
        pointers = [f"{name}_ptr" for name in (*self.inputs, *self.outputs)]
        return {**dict(zip(pointers, (*inputs, *outputs), strict=True)), **self.numbers}

    def announce(self, trial: Trial) -> None:
        name, first = next(iter(self.inputs.items()))
        trial.trying(f"{self}: `{name}` {dtype_name(first.dtype)} {tuple(first.shape)}")


def _require_kernel(answer: Any, names: list[str]) -> None:
    if not is_triton_kernel(answer):
        raise Wrong(
            "Hand `check` the kernel itself, with `@triton.jit` above it and no other decorator. "
            "The check chooses the grid and the block."
        )
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(answer.fn))))
    if any(isinstance(node, ast.Constant) and node.value is ... for node in nodes):
        raise Unfinished("There is still a `...` for you to fill in.")
    if answer.arg_names != names:
        raise Wrong(f"Keep the names and the order of the parameters: `{', '.join(names)}`.")


def interpret(kernel: Any, launch: Launch, inputs: Sequence[Tensor], poison: bool = True) -> Any:
    """Each output, and which of its elements were stored to."""
    from ...triton_tools.sanitizer import run_sanitized  # not before `setup` has had its say

    arguments, outputs = launch.arguments(*inputs), [f"{name}_ptr" for name in launch.outputs]
    written = run_sanitized(kernel, (launch.grid,), arguments, outputs, poison=poison)
    return [arguments[name] for name in outputs], list(written.values())


def _require_clean(kernel: Any, launch: Launch, unwritten: str, not_finite: str) -> None:
    inputs = list(launch.inputs.values())
    results, written = interpret(kernel, launch, inputs)
    for position, name in enumerate(launch.outputs):
        if len(missing := (~written[position]).nonzero()):
            raise Wrong(
                f"Nothing is stored in {len(missing)} of the {written[position].numel()} elements "
                f"of `{name}`, beginning with `{name}{missing[0].tolist()}`. {unwritten}"
            )
        if results[position].isfinite().all():
            continue
        if interpret(kernel, launch, inputs, poison=False)[0][position].isfinite().all():
            raise Wrong(
                f"`{name}` depends on masked lanes of a load that has no `other`. The interpreter "
                "puts 0 there, and a GPU promises nothing. Say what they should hold."
            )
        raise Wrong(f"`{name}` holds an infinity or a NaN. {not_finite}")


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
            launch.announce(trial)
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
    *,
    unwritten: str,
    not_finite: str,
    advice: Advice | None = None,
    also: Callable[[], None] = lambda: None,
) -> None:
    """Raise `Wrong` unless each launch is clean and right, and the first and the last compile.

    `unwritten` and `not_finite` say what it usually means that some elements of an output are so.
    `also` makes the exercise's own demands. Nothing reaches a GPU until all of this has passed.
    """

    def interpreted(launch: Launch, inputs: Sequence[Tensor]) -> Any:
        return interpret(kernel, launch, inputs)[0]

    def launched(launch: Launch, inputs: Sequence[Tensor]) -> Any:
        arguments = launch.arguments(*inputs)
        kernel[(launch.grid,)](**arguments)
        return [arguments[f"{name}_ptr"] for name in launch.outputs]

    first, last = launches[0], launches[-1]
    _require_kernel(kernel, list(first.arguments(*first.inputs.values())))
    for launch in launches:
        launch.announce(trial)
        with advising({**_ADVICE, **(advice or {})}):
            _require_clean(kernel, launch, unwritten, not_finite)
        _compare(trial, launch, interpreted, torch.device("cpu"))
    also()
    _require_compiles(kernel, [first, last], trial)
    if trial.device.type != "cpu":
        for launch in launches:
            _compare(trial, launch, launched, trial.device)


def draw(trial: Trial, *shape: int, scale: float = 1, dtype: torch.dtype = torch.float32) -> Tensor:
    return trial.randn(*shape, scale=scale, dtype=dtype, requires_grad=False, device="cpu")


def gelu_slope(x: Tensor) -> Tensor:
    return torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh")
