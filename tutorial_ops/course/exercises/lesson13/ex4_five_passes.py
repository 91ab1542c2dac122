from typing import Any

from torch import Tensor

from ...checkers.cuda.local_arrays import require_arrays_in_registers
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice
from ...trial import Trial
from .rows import BLOCK, WARPS, RowLaunch, RowTask

_CELL = '''\
MY_BACKWARD = """
__global__ void backward(const float* grad, const float* x, const float* weight, const float* mean,
                         const float* rstd, float* grad_x, float* parts, int64_t rows,
                         int columns) {
  float of_weight[32] = {}, of_bias[32] = {};
  for (int64_t row = warp_index(); row < rows; row += warp_count()) {
    const int64_t start = row * columns;
    const float mu = mean[row], r = rstd[row];
BODY
  }
  parts += warp_index() * 2 * columns;
  #pragma unroll
  for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
    if (j >= columns) continue;
    parts[j] = of_weight[k];
    parts[columns + j] = of_bias[k];
  }
}
"""
'''

STUB = _CELL.replace(
    "BODY",
    """\
    float sum_h = 0, sum_hx = 0;
    #pragma unroll
    for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
      if (j >= columns) continue;
      const float g = grad[start + j], x_hat = (x[start + j] - mu) * r, h = g * weight[j];
      sum_h += h;
      sum_hx += h * x_hat;
      of_weight[k] += g * x_hat;
      of_bias[k] += g;
    }
    const float mean_h = warp_sum(sum_h) / columns, mean_hx = warp_sum(sum_hx) / columns;
    for (int j = lane(); j < columns; j += 32) {
      const float h = grad[start + j] * weight[j], x_hat = (x[start + j] - mu) * r;
      grad_x[start + j] = r * (h - mean_h - x_hat * mean_hx);
    }""",
)

SOLUTION = _CELL.replace(
    "BODY",
    """\
    float h[32] = {}, x_hat[32] = {};  // at first they hold grad and x, as loaded
    #pragma unroll
    for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
      if (j < columns) h[k] = grad[start + j];
      if (j < columns) x_hat[k] = x[start + j];
    }
    float sum_h = 0, sum_hx = 0;
    #pragma unroll
    for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
      if (j >= columns) continue;
      const float g = h[k];
      x_hat[k] = (x_hat[k] - mu) * r;
      h[k] = g * weight[j];
      sum_h += h[k];
      sum_hx += h[k] * x_hat[k];
      of_weight[k] += g * x_hat[k];
      of_bias[k] += g;
    }
    const float mean_h = warp_sum(sum_h) / columns, mean_hx = warp_sum(sum_hx) / columns;
    #pragma unroll
    for (int k = 0, j = lane(); k < 32; ++k, j += 32) {
      if (j < columns) grad_x[start + j] = r * (h[k] - mean_h - x_hat[k] * mean_hx);
    }""",
)

ADVICE: Advice = {
    "out-of-bounds": (
        "Index a tensor by the column `j`, and only if `j < columns`. Index a thread's own array, "
        "of 32 elements, by `k`."
    ),
    "divergent-barrier": "All 32 lanes have to call `warp_sum`, even those that have no column.",
    "race": "Each warp needs rows of its own, and its own place in `parts` or in shared memory.",
    ("unwritten", "grad_x"): "A warp takes many rows, and a row can have up to 1,024 columns.",
    ("unwritten", "parts"): "Every warp stores its two sums, which are 0 if it had no row.",
}


def _gradients(grad: Tensor, x_hat: Tensor, h: Tensor, rstd: Tensor) -> tuple[Tensor, ...]:
    bracket = h - h.mean(1, keepdim=True) - x_hat * (h * x_hat).mean(1, keepdim=True)
    return rstd[:, None] * bracket, (grad * x_hat).sum(0), grad.sum(0)


def _reference(grad: Tensor, x: Tensor, w: Tensor, mean: Tensor, r: Tensor) -> tuple[Tensor, ...]:
    return _gradients(grad, (x - mean[:, None]) * r[:, None], grad * w, r)


def _keeps_g(grad: Tensor, x: Tensor, w: Tensor, mean: Tensor, r: Tensor) -> tuple[Tensor, ...]:
    grad_x, *others = _reference(grad, x, w, mean, r)
    return grad_x + r[:, None] * (grad - grad * w), *others


KEEP = "Load each element once, into an array of the thread's own, and use that from then on."
TASK = RowTask(
    _reference,
    ("grad_x", "grad_weight", "grad_bias"),
    {
        "The weight is missing. The gradient that reaches x̂ is `grad` times `weight`.": (
            lambda grad, x, w, mean, r: _reference(grad, x, w * 0 + 1, mean, r)
        ),
        "The two means are right, but the last loop starts from `g`. It needs `h`, which is "
        "`g * weight[j]`.": _keeps_g,
        "The parameters' gradients are sums over `grad` itself, before it meets the weight.": (
            lambda grad, x, w, mean, r: _reference(grad * w, x, w * 0 + 1, mean, r)
        ),
        "It uses `x` where the formula has x̂, which is `(x - mu) * r`.": (
            lambda grad, x, w, mean, r: _gradients(grad, x, grad * w, r)
        ),
    },
    ADVICE,
    once={
        "x": KEEP,
        "grad": KEEP,
        "grad_x": "It is global memory too, so store each element once and never read it.",
        "parts": "Keep the sums in the thread's own arrays until its last row is done.",
    },
    finish=lambda grad_x, parts: (grad_x, *parts.sum(0)),
)


def verify(answer: Any, trial: Trial) -> None:
    built = SanitizedSource(answer)
    kernel = built.kernel("backward")
    launches = []
    for rows, columns, grid in ((11, 77, 1), (3, 5, 2), (9, 768, 2), (5, 1024, 1)):
        grad, x = trial.cpu_randn(rows, columns), trial.cpu_randn(rows, columns, scale=2) + 1
        inputs = {"grad": grad, "x": x, "weight": trial.cpu_randn(columns), "mean": x.mean(1)}
        inputs["rstd"] = (x.var(1, correction=0) + 1e-5).rsqrt()
        outputs = {"grad_x": (rows, columns), "parts": (grid * WARPS, 2, columns)}
        launches.append(RowLaunch(kernel, grid, inputs, outputs))
    TASK.examine(trial, launches)
    trial.trying("")
    require_arrays_in_registers(built.source, kernel[1, BLOCK])


NAME = "kernel-five-passes"
HINTS = (
    "The second loop over the row loads `grad` and `x` only to work out `h` and `x_hat` again. "
    "The first loop already had both.",
    "Declare `float h[32] = {}, x_hat[32] = {};` inside the loop over the rows, and fill them at "
    "index `k`.",
    "Give the last loop over the row the same form as the first, with `#pragma unroll`, `k` and "
    "`j`. It stores `r * (h[k] - mean_h - x_hat[k] * mean_hx)` if `j < columns`.",
)
PRAISE = (
    "All three gradients are right, in three passes. With forward's two, that makes five. If you "
    "have nvcc, the table below shows how many registers your kernel uses."
)
