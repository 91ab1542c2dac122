import inspect
from typing import Any

import torch
from torch import Tensor

from ...exercise import Exercise
from ...kernel_checks import SECONDS
from ...trial import Trial, Wrong
from .shared import Launch, draw, examine

STUB = """\
@triton.jit
def clip_factors(x_ptr, factor_ptr, columns, limit, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x_ptr += row * columns.to(tl.int64)
    squares = 0
    for start in range(0, columns, BLOCK):
        j = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + j, mask=j < columns, other=0.0).to(tl.float32)
        squares += x * x
    norm = tl.sqrt(tl.sum(squares, axis=0))
    factor = 1
    if norm > limit:
        factor = limit / norm
    tl.store(factor_ptr + row, factor)
"""

SOLUTION = (
    STUB.replace("row * columns.to(tl.int64)", "row.to(tl.int64) * columns")
    .replace("squares = 0", "squares = tl.zeros([BLOCK], tl.float32)")
    .replace("factor = 1", "factor = 1.0")
)


def _launch(x: Tensor, block: int, limit: float) -> Launch:
    def factors(x: Tensor) -> Tensor:
        return limit / x.norm(dim=1)

    suspects = {
        "A row that is already short enough is scaled up. Its factor should be 1.": factors,
        "Only the last block of each row counts. The loop has to add to what it has.": lambda x: (
            factors(x[:, (x.shape[1] - 1) // block * block :]).clamp(max=1)
        ),
    }
    numbers = {"columns": x.shape[1], "limit": limit, "BLOCK": block}
    outputs = {"factor": torch.float32}
    return Launch(len(x), {"x": x}, outputs, numbers, lambda x: factors(x).clamp(max=1), suspects)


def _require_wide_offset(answer: Any) -> None:
    """Read off the source, since only a tensor of several gigabytes would show it."""
    if "int64" not in inspect.getsource(answer.fn):
        raise Wrong(
            "Without the conversion, `row * columns` is an int32, and wraps round in a tensor of "
            "2**31 elements. Keep `tl.int64`, and find another factor to convert."
        )


def verify(answer: Any, trial: Trial) -> None:
    sizes = torch.tensor([[0.1], [3.0], [0.5], [7.0]])
    launches = [
        _launch(sizes * draw(trial, 4, 149), 64, 9.5),
        _launch(draw(trial, 2, 37, scale=300, dtype=torch.float16), 32, 2.5),
        _launch(sizes * draw(trial, 4, 1), 32, 0.75),
    ]
    examine(
        answer,
        trial,
        launches,
        unwritten="Every row has a factor, even if it is 1.",
        not_finite="The squares have to be float32 from the start.",
        also=lambda: _require_wide_offset(answer),
    )


EXERCISE = Exercise(
    name="triton-make-it-compile",
    stub=STUB,
    solution=SOLUTION,
    hints=(
        "Write down the dtype and the shape of `squares` and of `factor` at each place where they "
        "are assigned. The compiler wants one answer for each.",
        "The third fault shows only when `columns` is 1, and so is compiled in as a plain number.",
        "Start from `tl.zeros([BLOCK], tl.float32)` and from `1.0`, and convert `row` in place of "
        "`columns`.",
    ),
    verify=verify,
    praise="The interpreter and the compiler both accept it, even for a single column.",
    seconds=SECONDS,
)
