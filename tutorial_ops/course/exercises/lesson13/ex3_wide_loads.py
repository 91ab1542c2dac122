from typing import Any

import torch

from ....toolchain import Trace
from ...checkers.cuda.costs import require_at_most, require_shared_reading
from ...checkers.cuda.reductions import Launch, examine
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.cuda.wide_accesses import joined_counts
from ...checkers.launches import Advice
from ...trial import Trial

_CELL = '''\
ADD = """
#include <cstdint>

__global__ void add(const float* a, const float* b, float* out, int64_t n) {
  const int64_t first = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
BODY
}
"""
'''

STUB = _CELL.replace("BODY", "  for (int64_t i = first; i < n; i += step) out[i] = a[i] + b[i];")

SOLUTION = _CELL.replace(
    "BODY",
    """\
  for (int64_t i = first; i < n / 4; i += step) {
    const float4 p = reinterpret_cast<const float4*>(a)[i];
    const float4 q = reinterpret_cast<const float4*>(b)[i];
    reinterpret_cast<float4*>(out)[i] = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
  }
  for (int64_t i = n / 4 * 4 + first; i < n; i += step) out[i] = a[i] + b[i];""",
)

ADVICE: Advice = {
    "out-of-bounds": "There are only `n / 4` whole groups of four, and then `n % 4` single floats.",
    "misaligned": "A `float4` has to start at an element whose index is a multiple of 4.",
    "race": "Give each element of `out` to one thread.",
    "unwritten": (
        "The grid can be smaller than the tensor, down to a single thread, and `n` need not be a "
        "multiple of 4."
    ),
}
LARGE = 8195


def _costs(trace: Trace, launch: Launch) -> None:
    (n,) = launch.sizes
    if n < LARGE:
        return
    # Both limits leave room for the last few elements, however they are handled.
    for name in ("a", "b", "out"):
        requests, sectors = joined_counts(trace, launch, name)
        if requests > (most := n // 128 * 3 // 2):
            remedy = "Move a whole `float4` at a time. Through a `float*`, each float goes alone."
            require_at_most(trace, "requests", most, remedy, name)
        if sectors > (most := n // 8 * 5 // 4):
            remedy = "Neighbouring lanes should take neighbouring groups of four."
            require_at_most(trace, "sectors", most, remedy, name)
    share = -(-n // (launch.grid * launch.block))
    require_shared_reading(trace, "a", share, "All the grid's threads should divide the work.")


def verify(answer: Any, trial: Trial) -> None:
    kernel = SanitizedSource(answer).kernel("add")
    launches = []
    shapes = (LARGE, 3, 64), (512, 1, 32), (77, 2, 96), (2, 1, 32), (11, 1, 1), (23, 2, 1)
    for n, grid, block in shapes:
        inputs = {"a": trial.cpu_randn(n), "b": trial.cpu_randn(n)}
        launches.append(Launch(kernel, grid, block, inputs, (n,), torch.add))
    examine(trial, launches, "out", ADVICE, _costs)


NAME = "kernel-wide-loads"
HINTS = (
    "Write two loops. The first goes over the `n / 4` whole groups of four, and the second over "
    "the floats that are left.",
    "In the first, load `const float4 p = reinterpret_cast<const float4*>(a)[i];`, and the same "
    "from `b`. Store one `make_float4(...)` through a `float4*`.",
    "The second loop is the one that you were given, starting at `n / 4 * 4 + first`.",
)
PRAISE = "Right at any length, with the same sectors in about a quarter of the requests."
