import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....toolchain import Kernel, Trace
from ...checkers.cuda.costs import (
    WARP,
    require_coalesced,
    require_no_atomics,
    require_no_lone_sum,
    require_shared_reading,
)
from ...checkers.cuda.reductions import Launch, examine
from ...checkers.cuda.sanitized import SanitizedSource, require_float_arithmetic
from ...checkers.launches import Advice
from ...trial import Operator, Trial

STUB = '''\
RMS_BACKWARD = """
#include <cuda_fp16.h>

template <typename T>
__global__ void rms_backward(const T* grad, const T* x, const T* weight, const float* rstd,
                             T* grad_x, int64_t columns) {
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  const int64_t start = blockIdx.x * columns;
  const float r = rstd[blockIdx.x];
  float sum = 0;
  for (int64_t j = threadIdx.x; j < columns; j += blockDim.x) {
    const float h = float(grad[start + j]) * float(weight[j]), x_hat = float(x[start + j]) * r;
    sum += h * x_hat;
  }
  const float mean = block_sum(sum) / columns;
  for (int64_t j = threadIdx.x; j < columns; j += blockDim.x) {
    const float h = float(grad[start + j]) * float(weight[j]), x_hat = float(x[start + j]) * r;
    grad_x[start + j] = T(r * (h - x_hat * mean));
  }
""",
)

ADVICE: Advice = {
    ("out-of-bounds", "weight"): "`weight` is indexed by the column alone, up to `columns`.",
    ("out-of-bounds", "rstd"): "`rstd` has one element for each row, and so for each block.",
    "out-of-bounds": "The row starts at `blockIdx.x * columns`, and can be shorter than the block.",
    "divergent-barrier": (
        "Every thread has to call `block_sum`, once, even if it has no column. Call it between "
        "the two loops, and let no thread return before it."
    ),
    "unwritten": "A row can be longer than the block, so each thread has to loop.",
    "not-finite": (
        "Look for a product or a sum that is taken in `T`, and so overflows float16. Convert "
        "each value with `float(...)` as you load it, and round only what you store."
    ),
}


def _formula(bracket: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    """r times `bracket(h, x̂)`, where h is the incoming gradient times the weight."""
    return lambda grad, x, w, rstd: rstd[:, None] * bracket(grad * w, x * rstd[:, None])


def _mean(values: Tensor) -> Tensor:
    return values.mean(1, keepdim=True)


_reference = _formula(lambda h, x_hat: h - x_hat * _mean(h * x_hat))


def _per_warp(values: Tensor, block: int) -> Tensor:
    """For each element, the sum over the elements that its warp holds, divided by the length."""
    warps = torch.arange(values.shape[1]) % block // WARP
    sums = values.new_zeros(len(values), WARP).index_add(1, warps.to(values.device), values)
    return sums[:, warps] / values.shape[1]


def _suspects(block: int) -> dict[str, Operator]:
    return {
        "This is only the direct term. `r` depends on the whole row, which adds another term.": (
            _formula(lambda h, x_hat: h)
        ),
        "This is LayerNorm's formula. RMSNorm subtracts no mean, so leave out the mean's term.": (
            _formula(lambda h, x_hat: h - _mean(h) - x_hat * _mean(h * x_hat))
        ),
        "The block's sum has to be divided by `columns`, to make a mean.": (
            _formula(lambda h, x_hat: h - x_hat * (h * x_hat).sum(1, keepdim=True))
        ),
        "Each warp uses its own part of the sum. The row belongs to the whole block.": (
            _formula(lambda h, x_hat: h - x_hat * _per_warp(h * x_hat, block))
        ),
        "The second term lacks a factor of `r`. It has x̂ twice, and each x̂ is `x` times `r`.": (
            lambda grad, x, w, r: r[:, None] * (grad * w - x * r[:, None] * _mean(grad * w * x))
        ),
        "The weight is missing. The gradient that reaches x̂ is `grad` times `weight`.": (
            lambda grad, x, weight, rstd: _reference(grad, x, torch.ones_like(weight), rstd)
        ),
    }


def _launch(
    trial: Trial, kernel: Kernel, shape: tuple[int, int], block: int, dtype: torch.dtype
) -> Launch:
    draw = functools.partial(trial.cpu_randn, dtype=dtype)
    # In float16, as under loss scaling, the product of `grad` with either of the others overflows.
    half = dtype == torch.float16
    grad, x = draw(*shape, scale=4000 if half else 2), draw(*shape, scale=300 if half else 2)
    weight = draw(shape[1], scale=10 if half else 1)
    if half:  # nor does one thread's sum, once its terms have the same sign
        grad = grad.copysign(x * weight)
    rstd = (x.float().square().mean(1) + 1e-5).rsqrt()
    inputs = {"grad": grad, "x": x, "weight": weight, "rstd": rstd}
    return Launch(kernel, shape[0], block, inputs, shape[1:], _reference, _suspects(block))


def _costs(trace: Trace, launch: Launch) -> None:
    (columns,) = launch.sizes
    for name in ("grad", "x"):
        remedy = "The block's threads should divide the row, and `block_sum` combine their sums."
        require_shared_reading(trace, name, -(-columns // launch.block), remedy)
    if columns >= 4 * WARP:
        for name in ("grad", "x", "grad_x"):
            require_coalesced(trace, name, "Start at `threadIdx.x`, and step by `blockDim.x`.")
    require_no_atomics(trace, "Use `block_sum`.")
    require_no_lone_sum(trace, launch.block, 1)
    if trace.tensors["x"].dtype == torch.float16:
        exact = _reference(*(tensor.double() for tensor in launch.inputs.values()))
        require_float_arithmetic(trace.tensors["grad_x"], exact)


def verify(answer: Any, trial: Trial) -> None:
    source = SanitizedSource(answer)
    single, half = source.kernel("rms_backward<float>"), source.kernel("rms_backward<__half>")
    launches = [
        _launch(trial, single, (3, 331), 64, torch.float32),
        _launch(trial, single, (5, 19), 96, torch.float32),
        _launch(trial, single, (2, 3), 1024, torch.float32),
        _launch(trial, single, (1, 12301), 256, torch.float32),  # too long for shared memory
        _launch(trial, half, (2, 3001), 64, torch.float16),
    ]
    examine(trial, launches, "grad_x", ADVICE, _costs)


NAME = "kernel-rms-norm-backward"
HINTS = (
    "LayerNorm's gradient has three terms: a direct term, a term for the mean, and a term for "
    "the variance. Which of these does RMSNorm not need?",
    "With h = grad · weight and x̂ = x · r, the gradient is r · (h − x̂ · mean(h · x̂)). That is "
    "one loop to sum, one `block_sum`, and one loop to store.",
    "Follow `input_gradient`. Load with `float(...)`, keep all the arithmetic in `float`, and "
    "store with `T(...)`.",
)
PRAISE = "Your kernel is right in float32 and float16, is coalesced, and has no race."
