import math
from typing import Any

import torch
from torch import Tensor

from ....diagnosis.tensors import dtype_name, exact
from ....diagnosis.tracing import FirstOverflow
from ...trial import Operator, Trial, Wrong
from ..gelu import require_composed, tanh_gelu

STUB = """\
def safe_gelu(x):
    return ...
"""

SOLUTION = """\
def safe_gelu(x):
    near = x.clamp(-30, 30)  # beyond these the gate is exactly 0 or 1, even in float64
    u = math.sqrt(2 / math.pi) * (near + 0.044715 * near**3)
    return x * torch.sigmoid(2 * u)
"""


def _why_not_finite(gelu: Operator, x: Tensor, trial: Trial) -> str:
    with FirstOverflow() as trace:
        gelu(x).sum().backward()
    if not trace.culprit:  # no operator made it: a constant may be infinite, say
        return ""
    if trace.culprit not in ("pow", "mul"):
        return f"The first result that is not finite comes from `{trace.culprit}`."
    if "where" in trial.calls(gelu, x):
        return (
            "Choosing between results with `where` does not help. Backward still visits the branch "
            "that lost, which is the result that `where` did not choose. That branch gets a "
            "gradient of 0, and zero times infinity is NaN. Limit the values that go into the "
            "cube."
        )
    if x.dtype == torch.float16:
        return "A power of x still overflows float16, and zero times infinity is NaN."
    return (
        "Computing in float32 only moves the overflow to larger inputs. Limit the values that go "
        "into the cube."
    )


def _require_relu_far_out(x: Tensor, y: Tensor, slope: Tensor) -> None:
    """Each element is judged alone, since in a norm the largest would hide the others."""
    tolerance = 4 * torch.finfo(x.dtype).eps
    for at, value, found in zip(*(exact(t).tolist() for t in (x, y, slope)), strict=True):
        if abs(at) < 12:
            continue
        right = max(at, 0)
        if not abs(value - right) <= tolerance * max(right, 1):
            cause = ""
            if not math.isfinite(value):
                cause = "An intermediate value overflows, although the result would fit."
            elif at < 0:
                cause = (
                    "If you limit x, the gate has to be exactly 0 at the lower limit. Even a tiny "
                    "gate gives a large result when it is multiplied by a huge x."
                )
            raise Wrong(
                f"At x = {at:.3g} the result is {value:.7g}, not {right:.7g}. {cause}".strip()
            )
        if abs(found - (at > 0)) > tolerance:
            raise Wrong(f"At x = {at:.3g} the slope is {found:.7g}, not {at > 0:d}.")


def verify(answer: Any, trial: Trial) -> None:
    gelu = trial.function(answer)
    trial.compare(gelu, tanh_gelu, {"x": trial.randn(7, 9, scale=3)})
    require_composed(gelu, trial)
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        largest = torch.finfo(dtype).max
        sizes = [0, 0.5, 3, 5, 8, 15, 50, 150, 1300, 30_000, 1e10, 1e15, 1e25, largest / 2, largest]
        values = [sign * size for size in sizes if size <= largest for sign in (-1, 1)]
        x = torch.tensor(values, dtype=dtype).to(trial.device).requires_grad_()
        trial.trying(f"{dtype_name(dtype)} inputs up to {largest:.3g}")
        y = gelu(x)
        (slope,) = torch.autograd.grad(y, x, torch.ones_like(y))
        if len(failing := x.detach()[~slope.isfinite()]):
            first = failing[failing.abs().argmin()].reshape(1)
            cause = _why_not_finite(gelu, first.requires_grad_(), trial)
            raise Wrong(f"The gradient is not finite at x = {first.item():.3g}. {cause}".strip())
        if y.max() < x.max() / 2:
            raise Wrong(
                "Large inputs are cut off. Use the clamped value only inside the gate, and "
                "multiply the gate by the original `x`."
            )
        _require_relu_far_out(x, y, slope)
        for scale in (1, 300):
            inputs = {"x": trial.randn(5, 11, scale=scale, dtype=dtype)}
            trial.compare(gelu, tanh_gelu, inputs)


NAME = "gelu-any-input"
HINTS = (
    "How large does |x| have to be before the gate, ½(1 + tanh u), is exactly 0 or 1? A larger |x| "
    "gives the same gate, so you never need to cube a larger number.",
    "`x.clamp(-30, 30)` has a gradient of zero outside those limits, and its cube fits in float16.",
    "Compute u from the clamped copy, and multiply the gate by the original `x`.",
)
PRAISE = "The values and gradients are right in all three dtypes, however large the input is."
