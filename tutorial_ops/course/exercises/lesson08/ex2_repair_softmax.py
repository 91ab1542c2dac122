from typing import Any

import torch
from torch import Tensor

from ....toolchain import Kernel, Trace
from ...checkers.cuda.costs import require_shared_reading, require_trees
from ...checkers.cuda.reductions import Launch, examine
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice
from ...trial import Trial

STUB = '''\
SOFTMAX = """
#include <cmath>
#include <cstdint>

// The maximum, or else the sum, of the block's values. Every thread gets it.
__device__ float reduce(float value, bool maximum) {
  __shared__ float partial[1024];
  const int t = threadIdx.x;
  partial[t] = value;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (t < half) {
      const float a = partial[t], b = partial[t + half];
      partial[t] = maximum ? fmaxf(a, b) : a + b;
      __syncthreads();
    }
  }
  return partial[0];
}

__global__ void softmax(const float* x, float* y, int64_t columns) {
  if (threadIdx.x >= columns) return;
  const int64_t i = blockIdx.x * columns + threadIdx.x;
  const float value = x[i];
  const float e = expf(value - reduce(value, true));
  y[i] = e / reduce(e, false);
}
"""
'''

SOLUTION = (
    STUB.replace("      __syncthreads();\n    }\n", "    }\n    __syncthreads();\n")
    .replace(
        "  return partial[0];\n",
        """\
  const float result = partial[0];
  __syncthreads();  // everybody has it before the next call overwrites it
  return result;
""",
    )
    .replace("if (threadIdx.x >= columns) return;", "const bool inside = threadIdx.x < columns;")
    .replace("value = x[i];", "value = inside ? x[i] : -INFINITY;  // whose exponential is 0")
    .replace(
        "  y[i] = e / reduce(e, false);\n",
        "  const float sum = reduce(e, false);\n  if (inside) y[i] = e / sum;\n",
    )
)

SPARE = "A spare thread has to take part in `reduce`, but must touch neither `x` nor `y`."
ADVICE: Advice = {
    "divergent-barrier": (
        "Ask which threads do not get to this line. The barrier, or a call of `reduce`, may be "
        "inside an `if`. Or some threads may have returned early."
    ),
    ("race", "partial"): (
        "Those two accesses need a barrier between them. If they are in different calls of "
        "`reduce`, a fast thread is refilling `partial` before a slow thread has read the first "
        "call's result."
    ),
    ("race", "y"): f"That element belongs to the next row. {SPARE}",
    ("out-of-bounds", "x"): SPARE,
    ("out-of-bounds", "y"): SPARE,
    "uninitialised": "The tree reads a slot for every thread of the block, spare ones included.",
    "unwritten": "Each thread below `columns` stores one element of its block's row.",
    "not-finite": (
        "Subtract the row's own maximum before the exponential, and give the spare threads a value "
        "that cannot be that maximum."
    ),
}


def _launch(kernel: Kernel, x: Tensor, block: int) -> Launch:
    rows, columns = x.shape

    def with_zeros(x: Tensor) -> Tensor:
        return torch.cat([x, x.new_zeros(rows, block - columns)], 1).softmax(1)[:, :columns]

    suspects = {
        "The spare threads count as elements equal to 0, and their exponentials join the sum. "
        "Give them a value that changes neither the maximum nor the sum.": with_zeros
    }
    return Launch(kernel, rows, block, {"x": x}, (columns,), lambda x: x.softmax(1), suspects)


def _costs(trace: Trace, launch: Launch) -> None:
    require_shared_reading(trace, "x", 1, "Keep the two trees, and fix their barriers.")
    require_trees(trace, launch.grid, launch.block, 2)


def verify(answer: Any, trial: Trial) -> None:
    kernel = SanitizedSource(answer).kernel("softmax")
    # The first has no spare threads, so the faults of `reduce` are met before those of its caller.
    cases = ((3, 64, 64, 0), (5, 37, 64, 0), (3, 1, 32, 0), (2, 601, 1024, 0), (3, 77, 128, -200))
    launches = [
        _launch(kernel, trial.cpu_randn(rows, columns) + mean, block)
        for rows, columns, block, mean in cases
    ]
    examine(trial, launches, "y", ADVICE, _costs)


NAME = "kernel-repair-softmax"
HINTS = (
    "The sanitizer stops at the first bug, so fix that one and run the check again. At each "
    "barrier, ask whether every thread of the block reaches it.",
    "`reduce` is called twice, and both calls use the same `partial`. What is the last thing "
    "that the first call does with it, and the first thing that the second does?",
    "Move the loop's barrier out of the `if`. Read `partial[0]` into a variable, and put a "
    "barrier before the `return`. Give spare threads the value `-INFINITY`, and let them make "
    "both calls of `reduce`. They should skip only the load and the store.",
)
PRAISE = "Every thread reaches every barrier, and the second tree waits for the first."
