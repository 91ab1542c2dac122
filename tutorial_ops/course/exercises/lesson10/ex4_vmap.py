import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ....diagnosis.advice import in_brief
from ...checkers.python.registered import Calls, define
from ...trial import TRACE_SECONDS, Operator, Trial, Wrong

_CELL = """\
def define_row_dots(name):
    @torch.library.custom_op(name, mutates_args=())
    def row_dots(a: Tensor, b: Tensor) -> Tensor:
        assert a.dim() == 2 and a.shape == b.shape, "row_dots takes two matrices of one shape"
        return (a * b).sum(1)

    @row_dots.register_vmap
    def rule(info, in_dims, a, b):
{}

    return row_dots
"""

STUB = _CELL.format("        return ..., ...")

SOLUTION = _CELL.format("""\
        def batch_first(t, dim):
            return t.expand(info.batch_size, *t.shape) if dim is None else t.movedim(dim, 0)

        a, b = map(batch_first, (a, b), in_dims)
        dots = row_dots(a.flatten(0, 1), b.flatten(0, 1))
        return dots.view(a.shape[:2]), 0""")

BATCH, ROWS, N = 3, 5, 7

_FIRST = (
    "Merge the batch with the rows, split the result again, and say where its batch is. In "
    "`in_dims`, 0 is a place like any other: the first dimension. Only `None` means no batch."
)
_ELSEWHERE = (
    "The batch is not always the first dimension: `in_dims` says where it is in each argument. "
    "Move it, and keep the other dimensions in their order. `movedim` does that, and "
    "`transpose` does not."
)
_SHARED = "`None` in `in_dims` marks an argument with no batch, which every sample shares."


def _cases() -> Iterator[tuple[tuple[int | None, ...], str]]:
    """Every `in_dims`, from the simplest, with what a failure there usually means."""
    for in_dims in itertools.product(range(3), repeat=2):
        yield in_dims, _ELSEWHERE if any(in_dims) else _FIRST
    for dim in range(3):
        yield (dim, None), _SHARED
        yield (None, dim), _SHARED


def _row_dots(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1)


def _argument(trial: Trial, dim: int | None) -> Tensor:
    if dim is None:
        return trial.cpu_randn(ROWS, N)
    return trial.cpu_randn(BATCH, ROWS, N).movedim(0, dim).contiguous()


def _fault(operator: Operator, in_dims: Any, a: Tensor, b: Tensor) -> str | None:
    """What is amiss with the values, if anything."""
    expected = torch.vmap(_row_dots, in_dims)(a, b)
    try:
        dots = torch.vmap(operator, in_dims)(a, b)
    except (RuntimeError, AssertionError, TypeError, IndexError, ValueError) as error:
        if "ellipsis" in str(error).lower():
            raise
        return f"The rule raises {in_brief(error)}"
    if dots.shape == expected.shape:
        return None if torch.allclose(dots, expected, atol=1e-5) else "The values are wrong."
    if dots.shape == expected.T.shape and torch.allclose(dots.T, expected, atol=1e-5):
        raise Wrong(
            "The result comes out transposed. The second value that a rule returns is the batch "
            "dimension of its result. That can differ from the batch dimension of the "
            "arguments."
        )
    return f"The result has shape {tuple(dots.shape)}, and should have {tuple(expected.shape)}."


def _require_any_device(operator: Any, trial: Trial) -> None:
    torch.library.register_fake(operator, lambda a, b: a.new_empty(a.shape[0]))
    for in_dims in ((0, None), (None, 0)):
        trial.trying(f"`in_dims` {in_dims}, on the `meta` device in place of a GPU")
        try:
            dots = torch.vmap(operator, in_dims)(*(_argument(trial, d).to("meta") for d in in_dims))
        except RuntimeError as error:
            fault = f"raises {in_brief(error)}"
        else:
            fault = "" if dots.is_meta else "returns a CPU tensor."
        if fault:
            raise Wrong(
                f"The rule is right on the CPU, but on another device it {fault}\nMake any new "
                "tensor on the device of the arguments."
            )


def verify(answer: Any, trial: Trial) -> None:
    operator = define(answer, trial)
    for in_dims, advice in _cases():
        a, b = (_argument(trial, dim) for dim in in_dims)
        trial.trying(f"`in_dims` {in_dims}, `a` {tuple(a.shape)} and `b` {tuple(b.shape)}")
        with Calls() as watch:
            fault = _fault(operator, in_dims, a, b)
        if fault:
            raise Wrong(f"{fault}\n{advice}")
        if not watch.registered:
            raise Wrong("The rule never calls `row_dots`, so under `vmap` the kernel goes unused.")
        if len(watch.registered) > 1:
            raise Wrong(
                f"The rule calls `row_dots` {len(watch.registered)} times for a batch of {BATCH}. "
                "PyTorch can loop by itself, and a rule is there to make it one call."
            )
        if any(argument.dim() != 2 for argument in watch.registered[0][1]):
            raise Wrong(
                "`row_dots` must take only matrices, as many real kernels do. Do not change it."
            )
    _require_any_device(operator, trial)


NAME = "library-vmap"
HINTS = (
    "The rows are independent. So you can treat 3 matrices with 5 rows each as one matrix with "
    "15 rows.",
    "First give both arguments the shape (batch, rows, n). Use `movedim` if the argument has a "
    "batch dimension. If it has none, use `expand` with `info.batch_size`.",
    "Then use `flatten(0, 1)` on both, call `row_dots`, and view the result as (batch, rows). "
    "Return that result and its batch dimension, which is 0.",
)
PRAISE = "One call handles the whole batch, in any dimension of either argument."
SECONDS = TRACE_SECONDS
