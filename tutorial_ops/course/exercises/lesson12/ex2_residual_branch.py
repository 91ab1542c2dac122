from typing import Any

import torch
from torch import Tensor

from ...checkers.python.suspects import with_backward
from ...trial import Trial, Wrong, fresh

STUB = """\
class ScaledTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        t = scratch(x.shape, like=x)
        torch.tanh(x, out=t.data)
        ctx.save_for_backward(t, scale)
        return t * scale

    @staticmethod
    def backward(ctx, grad):
        t, scale = ctx.saved_tensors
        grad_scale = (grad * t).sum_to_size(scale.shape)
        grad *= scale
        return grad * (1 - t * t), grad_scale
"""

SOLUTION = """\
class ScaledTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        t = torch.tanh(x)
        ctx.save_for_backward(t, scale)
        return t * scale

    @staticmethod
    def backward(ctx, grad):
        if torch.is_grad_enabled():  # `t` has no graph, so a second derivative would be wrong
            raise RuntimeError("ScaledTanh has no second derivative")
        t, scale = ctx.saved_tensors
        grad_scale = (grad * t).sum_to_size(scale.shape)
        return grad * scale * (1 - t * t), grad_scale
"""


def _reference(x: Tensor, scale: Tensor) -> Tensor:
    return x.tanh() * scale


def _scaling_first(grad: Tensor, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    t, grad = x.tanh(), grad * scale
    return grad * (1 - t * t), (grad * t).sum_to_size(scale.shape)


SUSPECTS = {
    "This gradient is computed from `grad * scale`, but it needs `grad` as it came in.": (
        with_backward(_reference, _scaling_first)
    )
}


def verify(answer: Any, trial: Trial) -> None:
    operator = trial.autograd_function(answer)
    inputs = {"x": trial.randn(3, 5, 7), "scale": trial.randn(7)}

    trial.trying("`x + ScaledTanh.apply(x, scale)`")
    x, scale = map(fresh, inputs.values())
    grad = trial.randn(3, 5, 7, requires_grad=False)
    handed = grad.clone()
    (x + operator(x, scale)).backward(handed)
    if not torch.equal(handed, grad):
        raise Wrong(
            "Backward overwrites `grad`. An addition passes the same tensor to both of its "
            "operands, so this changes the gradient of the `x` in `x + ...`."
        )

    trial.compare(operator, _reference, inputs, suspects=SUSPECTS)
    trial.compare(operator, _reference, {"x": trial.randn(11, 3), "scale": trial.randn(3)})
    advice = "What backward reads has to be memory that belongs to this one call."
    trial.probe("reentrancy", operator, inputs, advice=advice)
    trial.probe("saving", operator, inputs)


NAME = "residual-branch"
HINTS = (
    "The maths is right. Look at every write to memory, and ask who else can see that memory.",
    "One bug is the shared buffer, as in `Thrifty`. The second bug involves the `+`. What "
    "does the backward of an addition give to each of its operands?",
    "`torch.tanh(x)` and `grad * scale` each allocate a new tensor. `grad *= scale` "
    "overwrites `grad` instead.",
)
PRAISE = "The gradients are right in a residual branch, and when the operator is called again."
