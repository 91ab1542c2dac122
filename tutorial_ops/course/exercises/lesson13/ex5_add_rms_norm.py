from collections.abc import Callable
from typing import Any

from torch import Tensor

from ...checkers.cuda.local_arrays import require_arrays_in_registers
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice
from ...trial import Operator, Trial
from .rows import BLOCK, WARPS, RowLaunch, RowTask

STUB = '''\
ADD_RMS_NORM = """
__global__ void add_rms_norm(const float* x, const float* residual, const float* weight,
                             float* total, float* y, int64_t rows, int columns) {
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  if (warp_index() >= rows) return;
  const int64_t start = warp_index() * columns;
  float own[32] = {}, squares = 0;
  #pragma unroll
  for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
    if (j < columns) own[k] = x[start + j] + residual[start + j];
    squares += own[k] * own[k];
  }
  const float r = rsqrtf(warp_sum(squares) / columns + 1e-5f);
  #pragma unroll
  for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
    if (j >= columns) continue;
    total[start + j] = own[k];
    y[start + j] = own[k] * r * weight[j];
  }
""",
)

WHOLE_ROW = "A row can have up to 1,024 columns, which is 32 for each lane."
ADVICE: Advice = {
    "out-of-bounds": (
        "The last block can have warps with no row, and a row can end before a lane's 32nd "
        "element. Guard against both. A thread's own array is indexed by `k`, not by the column."
    ),
    "divergent-barrier": "All 32 lanes have to call `warp_sum`, even those that have no column.",
    "race": "Each warp needs a row of its own, and its own place in any shared memory.",
    ("unwritten", "total"): WHOLE_ROW,
    ("unwritten", "y"): WHOLE_ROW,
}


def _formula(mean_square: Callable[[Tensor, Tensor], Tensor], eps: float = 1e-5) -> Operator:
    def operator(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        total = x + residual
        return total, total * (mean_square(x, total)[:, None] + eps).rsqrt() * weight

    return operator


KEEP = "Keep `x + residual` in an array of the thread's own, and use that from then on."
TASK = RowTask(
    _formula(lambda x, total: total.square().mean(1)),
    ("total", "y"),
    {
        "The squares are those of `x` alone. Add `residual` first.": (
            _formula(lambda x, total: x.square().mean(1))
        ),
        "The warp's sum has to be divided by `columns`, to make a mean.": (
            _formula(lambda x, total: total.square().sum(1))
        ),
        "The `1e-5f` under the square root is missing.": (
            _formula(lambda x, total: total.square().mean(1), eps=0)
        ),
        "The `1e-5f` is added after the square root, and belongs under it.": (
            _formula(lambda x, total: (total.square().mean(1).sqrt() + 1e-5).square(), eps=0)
        ),
    },
    ADVICE,
    once=dict.fromkeys(("x", "residual", "total", "y"), KEEP),
)


def verify(answer: Any, trial: Trial) -> None:
    built = SanitizedSource(answer)
    kernel = built.kernel("add_rms_norm")
    launches = []
    for rows, columns, scale in ((7, 77, 0.01), (1, 5, 1), (4, 768, 3), (5, 1024, 1)):
        inputs = {name: trial.cpu_randn(rows, columns, scale=scale) for name in ("x", "residual")}
        inputs["weight"] = trial.cpu_randn(columns)
        outputs = {"total": (rows, columns), "y": (rows, columns)}
        launches.append(RowLaunch(kernel, -(-rows // WARPS), inputs, outputs))
    TASK.examine(trial, launches)
    trial.trying("")
    require_arrays_in_registers(built.source, kernel[1, BLOCK])


NAME = "kernel-add-rms-norm"
HINTS = (
    "Both outputs need only `x + residual`. Which values must a lane keep while its warp adds up "
    "the squares?",
    "Follow `FORWARD_ONCE`. One unrolled loop puts `x + residual` in `own[k]` and adds up the "
    "squares. After `warp_sum`, a second one stores `total` and `y`.",
)
PRAISE = "Right at any width up to 1,024, in the four passes that cannot be avoided."
