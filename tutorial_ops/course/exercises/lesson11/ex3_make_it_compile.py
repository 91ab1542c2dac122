from typing import Any

import torch
from torch import Tensor

from ...checkers.launches import Advice
from ...checkers.triton.kernels import Launch, examine, require_wide_offsets
from ...trial import Trial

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

ADVICE: Advice = {
    "unwritten": "Store a factor for every row, even if that factor is 1.",
    "not-finite": "A row whose norm is at most `limit`, or even 0, has the factor 1.",
}


def _launch(x: Tensor, block: int, limit: float) -> Launch:
    def factors(x: Tensor) -> Tensor:
        return limit / x.norm(dim=1)

    suspects = {
        "A row whose norm is below `limit` is scaled up. Its factor should be 1.": factors,
        "Only the last block of columns is counted. Add each tile to the total.": lambda x: factors(
            x[:, (x.shape[1] - 1) // block * block :]
        ).clamp(max=1),
    }
    numbers = {"columns": x.shape[1], "limit": limit, "BLOCK": block}
    outputs = {"factor": torch.float32}
    return Launch(len(x), {"x": x}, outputs, numbers, lambda x: factors(x).clamp(max=1), suspects)


def verify(answer: Any, trial: Trial) -> None:
    sizes = torch.tensor([[0.1], [3.0], [0.5], [7.0]])
    launches = [
        _launch(sizes * trial.cpu_randn(4, 149), 64, 9.5),
        _launch(trial.cpu_randn(2, 37, scale=300, dtype=torch.float16), 32, 2.5),
        _launch(torch.tensor([[0.3], [-4.0], [0.0], [2.0]]), 32, 0.75),
    ]
    examine(
        answer,
        trial,
        launches,
        ADVICE,
        also=lambda: require_wide_offsets(answer, trial, launches[0], grid=40_000_000),
    )


NAME = "triton-make-it-compile"
HINTS = (
    "Write down the dtype and the shape of `squares` and of `factor` at each line that assigns "
    "to them. The compiler needs each variable to keep one dtype and one shape.",
    "The third bug appears only when `columns` is 1. The compiler then turns `columns` into a "
    "plain Python number, which has no `.to` method.",
    "Start `squares` as `tl.zeros([BLOCK], tl.float32)`, and `factor` as `1.0`. Convert `row` to "
    "int64 instead of `columns`.",
)
PRAISE = "The interpreter and the compiler both accept it, even for a single column."
