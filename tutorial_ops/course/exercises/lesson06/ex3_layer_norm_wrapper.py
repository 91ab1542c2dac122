from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...checkers.python.aten_calls import BACKWARD, backward_calls, require_mask, run_forward
from ...trial import Trial, Wrong

STUB = """\
class MendedFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b, eps, training):
        y, mean, rstd = aten.native_layer_norm(x, w.shape, w, b, eps)
        if training:
            ctx.kept = x, mean, rstd, w, b
        return y

    @staticmethod
    def backward(ctx, grad):
        x, mean, rstd, w, b = ctx.kept
        ctx.kept = None
        grads = aten.native_layer_norm_backward(
            grad.contiguous(), x, w.shape, mean, rstd, w, b, [True, True, True]
        )
        return *grads, None, None


class MendedLayerNorm(nn.LayerNorm):
    def forward(self, x):
        return MendedFunction.apply(x, self.weight, self.bias, self.eps, self.training)
"""

SOLUTION = """\
class MendedFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b, eps):
        y, mean, rstd = aten.native_layer_norm(x, w.shape, w, b, eps)
        ctx.save_for_backward(x, mean, rstd, w, b)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, mean, rstd, w, b = ctx.saved_tensors
        grads = aten.native_layer_norm_backward(
            grad.contiguous(), x, w.shape, mean, rstd, w, b, ctx.needs_input_grad[:3]
        )
        return *grads, None


class MendedLayerNorm(nn.LayerNorm):
    def forward(self, x):
        return MendedFunction.apply(x, self.weight, self.bias, self.eps)
"""

EPS = 0.01


def reference(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, EPS)


def as_function(module: nn.Module) -> Any:
    def call(x: Tensor, *parameters: Tensor) -> Tensor:
        named = dict(zip(("weight", "bias"), parameters, strict=False))
        return torch.func.functional_call(module, named, (x,))

    return call


def verify(answer: Any, trial: Trial) -> None:
    if not (isinstance(answer, type) and issubclass(answer, nn.Module)):
        raise Wrong("Hand `check` the Module's class, `MendedLayerNorm`.")
    training = as_function(answer(7, eps=EPS))
    inputs = {"x": trial.randn(3, 5, 7), "weight": trial.randn(7), "bias": trial.randn(7)}
    trial.trying("one backward pass in training mode")
    backward_calls(BACKWARD, training, inputs, trial)
    trial.compare(training, reference, inputs)

    advice = "A second backward fails if the first throws away or changes what it needs."
    trial.probe("reentrancy", training, inputs, advice=advice)

    trial.trying("a backward pass after `eval()`")
    evaluating = as_function(answer(7, eps=EPS).eval())
    y = run_forward(evaluating, inputs)
    try:
        y.backward(trial.randn(*y.shape, requires_grad=False))
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise Wrong(
            "Backward fails in eval mode. `eval()` does not turn gradients off, so always save."
            f"\nIt raised {type(error).__name__}: {error}"
        ) from None
    trial.compare(evaluating, reference, inputs, situation="after `eval()`")

    trial.probe("saving", training, inputs)
    require_mask(training, reference, inputs, trial)
    trial.probe("gradient layouts", training, inputs)
    unbiased = as_function(answer((5, 7), eps=EPS, bias=False))
    inputs = {"x": trial.randn(3, 5, 7), "weight": trial.randn(5, 7)}
    trial.compare(unbiased, reference, inputs, situation="a layer with `bias=False`")


NAME = "layer-norm-wrapper"
HINTS = (
    "The wrapper makes three decisions that it should leave to autograd: whether to save the "
    "tensors, when to free them, and which gradients to compute.",
    "With `ctx.save_for_backward`, autograd frees the tensors at the right time, and keeps "
    "nothing under `no_grad`. The Function then does not need the argument `training`.",
    "`ctx.needs_input_grad` has one entry for each argument of `forward`. Use the first three as "
    "the mask. If you remove an argument of `forward`, also remove one `None` from what "
    "`backward` returns.",
)
PRAISE = "It runs backward twice, works in eval mode, and computes only what is needed."
