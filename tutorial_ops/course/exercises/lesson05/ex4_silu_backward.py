from typing import Any

import torch
from torch import Tensor

from ...checkers.cuda.elementwise import ElementwiseSource
from ...checkers.cuda.sanitized import require_float_arithmetic
from ...checkers.launches import devices
from ...trial import Trial, Wrong

STUB = '''\
SILU_BACKWARD = """
#include <cuda_fp16.h>

#include <cstdint>

template <typename T>
__global__ void silu_backward(const T* grad, const T* x, T* grad_x, int64_t n) {
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float v = float(x[i]);
  const float s = 1 / (1 + expf(-v));
  grad_x[i] = T(float(grad[i]) * (s + v * s * (1 - s)));
""",
)

INSTANCES = {torch.float32: "<float>", torch.float16: "<__half>"}
ADVICE = dict.fromkeys(
    ("grad", "x", "grad_x"),
    "The last block has spare threads, and they must stop before they read or write anything.",
)
OVERFLOW = (
    "An exponential overflows at large inputs, and ∞ × 0 or ∞ / ∞ then gives a NaN. "
    "1 / (1 + ∞) is simply 0, so compute σ first, as a float, and write σ′ in terms of it."
)


def _slope(x: Tensor) -> Tensor:
    s = torch.sigmoid(x)
    return s + x * s * (1 - s)


def _reference(grad: Tensor, x: Tensor) -> Tensor:
    return grad * _slope(x)


SUSPECTS = {
    "This is the slope alone. The chain rule multiplies it by `grad`.": lambda g, x: _slope(x),
    "The gate σ(x) depends on x too, so the product rule gives a second term.": (
        lambda g, x: g * torch.sigmoid(x)
    ),
    "The product rule has two terms, and σ(x) itself is missing.": (
        lambda g, x: g * (_slope(x) - torch.sigmoid(x))
    ),
    "`grad` multiplies only the first term. Put brackets round the sum.": (
        lambda g, x: (g - 1) * torch.sigmoid(x) + _slope(x)
    ),
    "This uses σ(−x). The sigmoid is 1 / (1 + exp(−x)), with a minus sign.": (
        lambda g, x: g * (_slope(x) + 1 - 2 * torch.sigmoid(x))
    ),
}


def _require_limits(slopes: Tensor, x: Tensor) -> None:
    expected = _slope(x.double())
    worst = (slopes - expected).abs().argmax()
    if abs(slopes[worst] - expected[worst]) > 2e-3:
        raise Wrong(
            f"It is right for small inputs, but at x = {x[worst].item():.4g} it gives a slope of "
            f"{slopes[worst].item():.4g}, where {expected[worst].item():.4g} is right."
        )


def verify(answer: Any, trial: Trial) -> None:
    source = ElementwiseSource(answer, "silu_backward", "grad_x")
    for device in devices(trial):
        for dtype, instance in INSTANCES.items():
            for n, block in ((331, 32), (1009, 128)):
                grid = -(-n // block)
                kernel = source.operator(grid, block, n, instance=instance, advice=ADVICE)
                grad, x = (
                    trial.randn(n, scale=scale, dtype=dtype, requires_grad=False, device=device)
                    for scale in (1, 2)
                )
                inputs, launch = {"grad": grad, "x": x}, f"a launch of [{grid}, {block}]"
                trial.compare(kernel, _reference, inputs, suspects=SUSPECTS, situation=launch)

            if dtype == torch.float16:
                require_float_arithmetic(kernel(grad, x), _reference(grad.double(), x.double()))

            trial.trying(f"`silu_backward{instance}` and large inputs, of either sign")
            large = x.sign() * torch.logspace(1, 4.8, n).to(x)  # up to float16's largest
            kernel = source.operator(
                grid, block, n, instance=instance, advice=ADVICE, not_finite=OVERFLOW
            )
            _require_limits(kernel(torch.ones_like(x), large), large)
    trial.trying("a trace of [11, 32]")
    source.require_shared_work(11, 32, [torch.ones(331)] * 2, 331, instance="<float>")


NAME = "kernel-silu-backward"
HINTS = (
    "Every elementwise kernel has the same four steps: index, guard, load and compute, store.",
    "By the product rule the slope is σ + x·σ′, and σ′ = σ·(1 − σ). The exponential of a "
    "float is `expf`.",
    "Load with `float(x[i])` and `float(grad[i])`, keep everything in between a `float`, and "
    "store with `T(...)`.",
)
PRAISE = "Right in float32 and float16, for large inputs too, and within bounds."
