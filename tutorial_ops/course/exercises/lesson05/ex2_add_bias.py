from typing import Any

import torch
from torch import Tensor

from ...checkers.cuda.elementwise import ElementwiseSource
from ...checkers.launches import devices
from ...trial import Operator, Trial

STUB = '''\
ADD_BIAS = """
#include <cstdint>

__global__ void add_bias(const float* x, const float* bias, float* y,
                         int64_t rows, int64_t columns) {
  const int64_t i = ...;
  if (...) {
    y[i] = x[i] + bias[...];
  }
}
"""
'''

SOLUTION = (
    STUB.replace("i = ...", "i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x")
    .replace("if (...)", "if (i < rows * columns)")
    .replace("bias[...]", "bias[i % columns]")
)

GUARD = "The guard lets a spare thread through. The last valid index is one less than the count."
ADVICE = {
    "x": GUARD,
    "y": GUARD,
    "bias": "`bias` has one element for each column, and `i` counts the elements of all the rows.",
}


def _positions(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).view(x.shape)


SUSPECTS = {
    "`i / columns` is the row of element i. Its column is the remainder.": (
        lambda x, bias: x + bias[_positions(x) // x.shape[1]]
    ),
    "The column starts again after `columns` elements, not after `rows`.": (
        lambda x, bias: x + bias[_positions(x) % x.shape[0]]
    ),
}


def _suspects(block: int) -> dict[str, Operator]:
    return SUSPECTS | {
        "`threadIdx.x` starts again from 0 in each block. Find the column from `i`.": (
            lambda x, bias: x + bias[_positions(x) % block % x.shape[1]]
        )
    }


def verify(answer: Any, trial: Trial) -> None:
    source = ElementwiseSource(answer, "add_bias", "y")
    for device in devices(trial):
        for rows, columns, block in ((13, 23, 32), (41, 7, 128), (1, 1, 64)):
            grid = -(-rows * columns // block)
            x = trial.randn(rows, columns, requires_grad=False, device=device)
            bias = trial.randn(columns, requires_grad=False, device=device)
            trial.compare(
                source.operator(grid, block, rows, columns, advice=ADVICE),
                torch.add,
                {"x": x, "bias": bias},
                suspects=_suspects(block),
                situation=f"a launch of [{grid}, {block}]",
            )
    trial.trying("a trace of [10, 32]")
    source.require_shared_work(10, 32, [torch.ones(13, 23), torch.ones(23)], 13, 23)


NAME = "kernel-add-bias"
HINTS = (
    "The thread's index is the same as in the GELU kernel. How many elements are there in all?",
    "In a contiguous matrix, `i = row * columns + column`. C++ has Python's `%`, and its `/` "
    "on integers is Python's `//`.",
)
PRAISE = "One element for each thread, and no thread goes outside a tensor."
