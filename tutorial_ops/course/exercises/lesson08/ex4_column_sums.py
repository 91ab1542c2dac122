from typing import Any

from ....toolchain import Trace
from ...checkers.cuda.costs import (
    WARP,
    require_coalesced,
    require_no_atomics,
    require_shared_reading,
)
from ...checkers.cuda.reductions import Launch, examine
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice
from ...trial import Operator, Trial, Wrong

_CELL = '''\
COLUMN_SUMS = """
#include <cstdint>

__global__ void column_sums(const float* x, float* sums, int64_t rows, int64_t columns) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int64_t first = int64_t(blockIdx.x) * 32;  // this block's columns begin here
BODY
}
"""
'''

STUB = _CELL.replace(
    "BODY",
    """\
  for (int64_t column = first + warp; column < first + 32 && column < columns; column += warps) {
    float sum = 0;
    for (int64_t row = lane; row < rows; row += 32) sum += x[row * columns + column];
    for (int distance = 16; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(0xffffffff, sum, distance);
    }
    if (lane == 0) sums[column] = sum;
  }""",
)

SOLUTION = _CELL.replace(
    "BODY",
    """\
  const int64_t column = first + lane;
  __shared__ float partial[32][32];  // by warp and lane
  float sum = 0;
  if (column < columns) {
    for (int64_t row = warp; row < rows; row += warps) sum += x[row * columns + column];
  }
  partial[warp][lane] = sum;
  __syncthreads();
  if (warp == 0 && column < columns) {
    for (int other = 1; other < warps; ++other) sum += partial[other][lane];
    sums[column] = sum;
  }""",
)

RAGGED = "The last block can have fewer than 32 columns. Guard the loads and the store."
ADVICE: Advice = {
    ("out-of-bounds", "x"): RAGGED,
    ("out-of-bounds", "sums"): RAGGED,
    "out-of-bounds": "A block can have up to 32 warps, and each needs a slot for each lane.",
    ("race", "sums"): (
        "Each warp has only a part of that column's sum. Bring the parts together in shared "
        "memory, and let one warp store."
    ),
    "race": (
        "Give each warp its own slots in shared memory. Put a barrier before any warp reads "
        "another warp's slots."
    ),
    "divergent-barrier": (
        "A lane with no column must still reach the barrier, so it cannot return early."
    ),
    "uninitialised": (
        "The block has only `warps` warps, so read only that many partial sums. Every thread "
        "must write its slot, even if it has no column."
    ),
    "unwritten": "Each block must store the sums of the 32 columns that start at `first`.",
}


def _suspects(warps: int) -> dict[str, Operator]:
    return {
        "This is the first warp's part alone. The other warps' parts have to be added to it.": (
            lambda x: x[::warps].sum(0)
        ),
        "The first warp's part is counted twice.": lambda x: x.sum(0) + x[::warps].sum(0),
        "The last warps are left out. Their number need not be a power of two.": (
            lambda x: sum(x[warp::warps].sum(0) for warp in range(2 ** (warps.bit_length() - 1)))
        ),
        "Every warp sums every row. Start at row `warp`, and step by `warps`.": (
            lambda x: warps * x.sum(0)
        ),
    }


def _costs(trace: Trace, launch: Launch) -> None:
    rows, columns = launch.sizes
    if columns >= WARP:
        remedy = "Let neighbouring lanes take neighbouring columns, and the warps divide the rows."
        require_coalesced(trace, "x", remedy)
    warps = launch.block // WARP
    if rows >= WARP * warps:  # enough for every warp, even if they take the rows in tiles
        remedy = "The block's warps should divide the rows."
        require_shared_reading(trace, "x", -(-rows // warps), remedy)
        busy = len((trace.accesses("x", "load").thread // WARP).unique())
        if busy < warps:
            raise Wrong(
                f"The numbers are right, but only {busy} of {warps} warps read `x`. {remedy}"
            )
    require_no_atomics(trace, "Give each warp slots of its own in shared memory.")


def verify(answer: Any, trial: Trial) -> None:
    kernel = SanitizedSource(answer).kernel("column_sums")
    launches = []
    for rows, columns, block in ((263, 77, 256), (41, 33, 96), (37, 5, 1024), (1, 1, 32)):
        inputs = {"x": trial.cpu_randn(rows, columns)}
        grid, sizes, suspects = -(-columns // WARP), (rows, columns), _suspects(block // WARP)
        launches.append(Launch(kernel, grid, block, inputs, sizes, lambda x: x.sum(0), suspects))
    examine(trial, launches, "sums", ADVICE, _costs)


NAME = "kernel-column-sums"
HINTS = (
    "Swap the roles of lanes and warps. Let the lane choose the column, and let the warp choose "
    "the rows.",
    "The threads that share a column are now in different warps, so a shuffle cannot combine "
    "them. Shared memory can.",
    "Declare `__shared__ float partial[32][32];`, and store each thread's sum in "
    "`partial[warp][lane]`. After a barrier, warp 0 adds up the `warps` parts of its columns.",
)
PRAISE = "The loads are coalesced, the warps share the work, and every run gives the same sums."
