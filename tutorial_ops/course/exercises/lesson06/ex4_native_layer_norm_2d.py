from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...checkers.python.aten_calls import BACKWARD, backward_calls, require_mask, run_forward
from ...trial import Trial, Wrong

STUB = """\
class NativeLayerNorm2d(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        return ...

    @staticmethod
    def backward(ctx, grad):
        return ...
"""

SOLUTION = """\
class NativeLayerNorm2d(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        rows = x.movedim(1, -1).contiguous()
        y, mean, rstd = aten.native_layer_norm(rows, weight.shape, weight, bias, eps)
        # Save `x`. A second derivative could not reach it through `rows`, which has no graph.
        ctx.save_for_backward(x, mean, rstd, weight, bias)
        # Return a copy. If a Function returns a view, an in-place ReLU after it raises.
        return y.movedim(-1, 1).clone()

    @staticmethod
    def backward(ctx, grad):
        x, mean, rstd, weight, bias = ctx.saved_tensors
        rows = x.movedim(1, -1).contiguous()
        grad = grad.movedim(1, -1).contiguous()
        grad_x, grad_w, grad_b = aten.native_layer_norm_backward(
            grad, rows, weight.shape, mean, rstd, weight, bias, ctx.needs_input_grad[:3]
        )
        if grad_x is not None:
            grad_x = grad_x.movedim(-1, 1)
        return grad_x, grad_w, grad_b, None
"""


def reference(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x.movedim(1, -1), weight.shape, weight, bias, eps).movedim(-1, 1)


def by_reshaping(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x.reshape(-1, len(weight)), weight.shape, weight, bias, eps).view(x.shape)


def with_gradient_unmoved(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    y = reference(x, weight, bias, eps)
    y.register_hook(lambda grad: grad.reshape(grad.movedim(1, -1).shape).movedim(-1, 1))
    return y


SUSPECTS = {
    "`reshape` and `view` only regroup numbers, and keep them in the same order. So they cannot "
    "bring the channels of a pixel together. "
    "Move the dimension with `movedim` or `permute`.": by_reshaping,
    "The incoming gradient has shape (N, C, H, W), but the kernel read it as if its channels came "
    "last. The number of elements was right, so there was no error. "
    "Move the gradient's channels as you moved those of `x`.": with_gradient_unmoved,
}


def verify(answer: Any, trial: Trial) -> None:
    norm = trial.autograd_function(answer)

    def draw(dtype: torch.dtype) -> dict[str, Any]:
        shapes = {"x": (2, 7, 3, 5), "weight": (7,), "bias": (7,)}
        return {**trial.draw(shapes, dtype=dtype), "eps": 0.01}

    inputs = draw(torch.float32)
    trial.trying("`x` of shape (2, 7, 3, 5)")
    run_forward(norm, inputs)
    trial.compare(norm, reference, inputs, suspects=SUSPECTS)
    if "native_layer_norm" not in trial.calls(norm, *inputs.values()):
        raise Wrong("Forward never calls `aten.native_layer_norm`, which gives you the statistics.")
    backward_calls(BACKWARD, norm, inputs, trial)
    require_mask(norm, reference, inputs, trial)
    trial.probe("gradient layouts", norm, inputs)
    trial.probe("input layouts", norm, inputs, reference=reference)
    trial.compare(norm, reference, draw(torch.float64))


NAME = "native-layer-norm-2d"
HINTS = (
    "The kernels normalise the *last* dimensions. `x.movedim(1, -1)` puts the channels there, "
    "and `movedim(-1, 1)` puts them back.",
    "Move the channels to the end in `x` and in the incoming gradient. Move them back in `y` and "
    "in `grad_x`. Pass `mean` and `rstd` to the backward kernel unchanged.",
    "Pass `ctx.needs_input_grad[:3]` as the mask. `grad_x` is then None when `x` needs no "
    "gradient, so test for that before you move its channels.",
)
PRAISE = "Both passes run on ATen's kernels, for any layout, and compute only what is needed."
