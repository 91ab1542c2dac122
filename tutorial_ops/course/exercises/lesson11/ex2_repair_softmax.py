from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...checkers.launches import Advice
from ...checkers.triton.kernels import Launch, examine
from ...trial import Operator, Trial

STUB = """\
@triton.jit
def softmax(x_ptr, y_ptr, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    mask = j < columns
    x = tl.load(x_ptr + row * row_stride + j, mask=mask, other=0.0).to(tl.float32)
    e = tl.exp(x - tl.max(x, axis=0))
    tl.store(y_ptr + row * columns + j, e / tl.sum(e, axis=0))
"""

SOLUTION = """\
@triton.jit
def softmax(x_ptr, y_ptr, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    row, j = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK).to(tl.int64)
    mask = j < columns
    pointers = x_ptr + row * row_stride + j * column_stride
    x = tl.load(pointers, mask=mask, other=-float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, axis=0))
    tl.store(y_ptr + row * columns + j, e / tl.sum(e, axis=0), mask=mask)
"""

_VERY_LOW = -1e35

ZERO = (
    "The masked elements hold 0, so each adds `exp(0 - max)` to the sum. Give them a value whose "
    "exponential is 0, and which cannot be the maximum."
)
LOW = (
    "The masked elements win the maximum here, because the real values are even lower. Give them "
    "a value that is below every finite number."
)
NEIGHBOURS = (
    "The kernel reads a row's elements as if they were neighbours in memory. In this input they "
    "are `column_stride` apart."
)
OUTPUT_STRIDES = "`y` is contiguous, so the strides of `x` do not apply to it."
ADVICE: Advice = {
    "race": (
        "The elements past the end of a row are stored over the start of the next row. What "
        "keeps them from storing?"
    ),
    "unwritten": "Each program stores the `columns` elements of its own row.",
    "not-finite": (
        "Subtract the row's maximum before `tl.exp`. If you already do, a masked element may "
        "have won `tl.max`. Give masked elements a value that is below every finite number."
    ),
}


def _padded_with_zeros(block: int) -> Operator:
    return lambda x: F.pad(x, (0, block - x.shape[1])).softmax(1)[:, : x.shape[1]]


def _launch(x: Tensor, block: int) -> Launch:
    (rows, columns), (row_stride, column_stride) = x.shape, x.stride()
    suspects: dict[str, Operator] = {}
    if x.double().max() < _VERY_LOW:
        suspects[LOW] = torch.zeros_like
    else:
        suspects[ZERO] = _padded_with_zeros(block)
    if x.t().is_contiguous() and rows > 1:
        suspects[NEIGHBOURS] = lambda x: x.t().flatten().as_strided(x.shape, (1, 1)).softmax(1)
        suspects[OUTPUT_STRIDES] = lambda x: x.softmax(1).t().reshape(x.shape)
    numbers = {"columns": columns, "row_stride": row_stride, "column_stride": column_stride}
    return Launch(
        rows,
        {"x": x},
        {"y": x.dtype},
        {**numbers, "BLOCK": block},
        lambda x: x.softmax(1),
        suspects,
    )


def verify(answer: Any, trial: Trial) -> None:
    launches = [
        _launch(trial.cpu_randn(3, 37), 64),
        _launch(trial.cpu_randn(21, 5).t(), 32),
        _launch(trial.cpu_randn(3, 41)[:, 2:30:2], 16),
        _launch(trial.cpu_randn(1, 13).expand(3, 13), 16),
        _launch(trial.cpu_randn(2, 1), 1),
        _launch(trial.cpu_randn(2, 11) + 2 * _VERY_LOW, 16),
        _launch(trial.cpu_randn(3, 1031, scale=40, dtype=torch.float16), 2048),
    ]
    examine(answer, trial, launches, ADVICE)


NAME = "triton-repair-softmax"
HINTS = (
    "Follow one masked element through the kernel. What does it hold after each line, and where "
    "is it stored?",
    "One of the kernel's parameters is never used. Also, the value of `other` must not change "
    "the maximum or the sum of exponentials.",
    'Mask the store, load with `other=-float("inf")`, and multiply `j` by `column_stride`.',
)
PRAISE = "It is right for any width and any strides, and masked elements change nothing."
