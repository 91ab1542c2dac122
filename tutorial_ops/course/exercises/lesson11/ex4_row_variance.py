from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...checkers.launches import Advice
from ...checkers.triton.kernels import Launch, examine, interpret
from ...trial import Operator, Trial, Wrong

STUB = """\
@triton.jit
def row_variance(x_ptr, variance_ptr, columns, BLOCK: tl.constexpr): ...
"""

SOLUTION = """\
@triton.jit
def row_variance(x_ptr, variance_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * columns
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        j = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + j, mask=j < columns, other=0.0).to(tl.float32)
    mean = tl.sum(total, axis=0) / columns
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        j = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + j, mask=j < columns).to(tl.float32)
        deviation = tl.where(j < columns, x - mean, 0.0)
        squares += deviation * deviation
    tl.store(variance_ptr + row, tl.sum(squares, axis=0) / columns)
"""

ADVICE: Advice = {
    "unwritten": "Program `row` stores one number, at `variance_ptr + row`.",
    "not-finite": (
        "Look for a division by 0. A row can have just one element, and a tile can be all masked."
    ),
}


def _variance(x: Tensor) -> Tensor:
    return x.var(1, correction=0)


def _launch(x: Tensor, block: int) -> Launch:
    columns = x.shape[1]
    spare = -columns % block

    def squares(x: Tensor) -> Tensor:
        return columns * _variance(x)

    def of_first(count: int) -> Operator:
        return lambda x: (
            (x[:, :count] - x[:, :count].sum(1, True) / columns).square().sum(1) / columns
        )

    suspects = {
        "Each masked element adds the square of the mean, because it was loaded as 0 and then "
        "the mean was subtracted. Clear it again, with `tl.where`.": (
            lambda x: (squares(x) + spare * x.mean(1) ** 2) / columns
        ),
        "This divides by `columns - 1`. A norm's variance divides by `columns`.": (
            lambda x: squares(x) / (columns - 1)
        ),
        "This is the sum of the squared deviations. Divide it by `columns`.": squares,
        "This is the standard deviation. Leave out the square root.": lambda x: _variance(x).sqrt(),
        "The masked elements are counted as real elements that equal 0.": (
            lambda x: _variance(F.pad(x, (0, spare)))
        ),
        "The last, partly filled block of columns is left out. Load it too, with a mask.": of_first(
            columns // block * block
        ),
        "Only the first `BLOCK` elements of each row are read. Loop over the rest.": of_first(
            block
        ),
    }
    numbers = {"columns": columns, "BLOCK": block}
    return Launch(len(x), {"x": x}, {"variance": torch.float32}, numbers, _variance, suspects)


def _require_no_cancellation(answer: Any, trial: Trial) -> None:
    launch = _launch(trial.cpu_randn(3, 149) + 3000, 64)
    x = launch.inputs["x"]
    trial.trying("rows with a mean of 3,000 and a variance near 1")
    (variance,) = interpret(answer, launch, [x])
    if not torch.allclose(variance.double(), _variance(x.double()), rtol=0.01):
        raise Wrong(
            "The variance is lost in rounding when the mean is large, because two large and "
            "nearly equal numbers are subtracted. Find the mean first, and subtract it before "
            "you square."
        )


def verify(answer: Any, trial: Trial) -> None:
    launches = [
        _launch(trial.cpu_randn(3, 149) + 1, 64),
        _launch(trial.cpu_randn(2, 4608), 512),
        _launch(trial.cpu_randn(5, 7) - 1, 32),
        _launch(trial.cpu_randn(2, 1), 32),
        _launch(trial.cpu_randn(2, 331, scale=5000, dtype=torch.float16) + 9000, 32),
    ]
    examine(answer, trial, launches, ADVICE, also=lambda: _require_no_cancellation(answer, trial))


NAME = "triton-row-variance"
HINTS = (
    "Go along the row twice, `BLOCK` elements at a time: once for the mean, and once for the "
    "squared deviations from the mean. You can copy the loop from exercise 3.",
    "Keep a float32 tile of running totals, and call `tl.sum` on it once, after the loop.",
    "In the second loop, `tl.where(j < columns, x - mean, 0.0)` sets the masked elements to 0.",
)
PRAISE = "It is right for rows of any length, for float16, and for a large mean."
