from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....toolchain import Trace
from ...checkers.cuda.costs import WARP, require_no_atomics, require_shared_reading
from ...checkers.cuda.reductions import Launch, examine
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice
from ...trial import Operator, Trial, Wrong

STUB = '''\
ROW_DOTS = """
#include <cstdint>

__global__ void row_dots(const float* a, const float* b, float* dots,
                         int64_t rows, int64_t columns) {
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  const int lane = threadIdx.x % 32;
  const int64_t row = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (row >= rows) return;  // a whole warp leaves, so no shuffle misses a lane
  float sum = 0;
  for (int64_t j = lane; j < columns; j += 32) sum += a[row * columns + j] * b[row * columns + j];
  for (int distance = 16; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(0xffffffff, sum, distance);
  }
  if (lane == 0) dots[row] = sum;
""",
)

ADVICE: Advice = {
    "out-of-bounds": (
        "The last block can have warps with no row, and some lanes can be past the end of the "
        "row. Check that the row is below `rows`, and that the column is below `columns`."
    ),
    ("race", "dots"): (
        "Threads with different values store to one element. Give each row to a single warp, and "
        "let one lane store, after the shuffles."
    ),
    "divergent-barrier": (
        "All 32 lanes must reach each shuffle, even those with no column left. Put the shuffles "
        "after the loop over the columns, outside any `if` that tests the lane, and use the mask "
        "0xffffffff. Only one warp works on a row, so you do not need `__syncthreads()` or "
        "`block_sum`."
    ),
    "unwritten": (
        "A block can have several warps. To get the row, divide the thread's index in the whole "
        "grid by 32."
    ),
}


def _of_columns(chosen: Callable[[Tensor], Tensor]) -> Operator:
    return lambda a, b: (a * b * chosen(torch.arange(a.shape[1])).to(a)).sum(1)


def _suspects(block: int) -> dict[str, Operator]:
    return {
        "This is lane 0's part alone. A shuffle *returns* the other lane's value: add that.": (
            _of_columns(lambda j: j % WARP == 0)
        ),
        "Only the first 32 columns count. A row can be longer than that, so each lane loops.": (
            _of_columns(lambda j: j < WARP)
        ),
        "Columns are skipped. A row has one warp, so step by 32 and not by `blockDim.x`.": (
            _of_columns(lambda j: j % block < WARP)
        ),
        "Lanes 16 to 31 are left out. The first distance is 16.": _of_columns(
            lambda j: j % WARP < 16
        ),
        "The odd lanes are left out. The last distance is 1.": _of_columns(lambda j: j % 2 == 0),
        "The lanes repeat each other's columns. Each should step by 32.": (
            _of_columns(lambda j: (j + 1).clamp(max=WARP))
        ),
        "Each lane keeps only its last product. Use `+=` in the loop.": (
            _of_columns(lambda j: j >= len(j) - WARP)
        ),
    }


def _costs(trace: Trace, launch: Launch) -> None:
    rows, columns = launch.sizes
    for name in launch.inputs:
        remedy = "The 32 lanes of a warp should divide its row between them."
        require_shared_reading(trace, name, -(-columns // WARP), remedy)
    require_no_atomics(trace, "Combine the lanes with shuffles.")
    shuffles, warps = trace.counts["shuffles"], launch.grid * launch.block // WARP
    if trace.counts["shared stores"] or (columns >= WARP and not shuffles):
        raise Wrong(
            "The numbers are right, but the lanes' sums travel through memory. Use shuffles "
            "instead. They need no shared memory and no barrier."
        )
    if shuffles > 6 * warps:  # one to spare, for a broadcast
        raise Wrong(
            f"The numbers are right, but {rows} rows take {shuffles:,} shuffles. Five for each are "
            "enough: let every lane finish its own sum first, and then halve the distance."
        )


def verify(answer: Any, trial: Trial) -> None:
    kernel = SanitizedSource(answer).kernel("row_dots")
    launches = []
    for rows, columns, block in ((7, 101, 96), (11, 19, 256), (3, 333, 32), (1, 1, 64)):
        a, b = trial.cpu_randn(2, rows, columns)
        grid, inputs = -(-rows * WARP // block), {"a": a.clone(), "b": b.clone()}
        dots, suspects = _of_columns(torch.ones_like), _suspects(block)
        launches.append(Launch(kernel, grid, block, inputs, (rows, columns), dots, suspects))
    examine(trial, launches, "dots", ADVICE, _costs)


NAME = "kernel-row-dots"
HINTS = (
    "Work out the thread's index in the whole grid, as usual, and divide it by 32. The quotient "
    "is the row, and the remainder is the lane.",
    "There are four steps. Return if the warp has no row. Add up the products in columns `lane`, "
    "`lane + 32` and so on. Combine the 32 sums. Let one lane store the result.",
    "To combine the 32 sums, copy the loop of `warp_sum`. Put it after the loop over the columns "
    "and not inside it, because some lanes have more columns than others.",
)
PRAISE = "The lanes share each row, and five shuffles combine them."
