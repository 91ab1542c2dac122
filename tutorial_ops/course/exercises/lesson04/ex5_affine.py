from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ....diagnosis.tensors import dtype_name
from ...checkers.python.functions import require_any_caller
from ...trial import Trial, Wrong
from .layer_norm import compare_in_half, forbid_built_in_norms, normalise, require_eps

STUB = """\
class AffineNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        return ...

    @staticmethod
    def backward(ctx, grad):
        return ...
"""

SOLUTION = """\
class AffineNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        mean = wide.mean(1, keepdim=True)
        rstd = (wide.var(1, correction=0, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x, weight, mean, rstd)
        y = (wide - mean) * rstd
        return (y * weight[:, None, None] + bias[:, None, None]).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        if torch.is_grad_enabled():  # mean and rstd have no graph: refuse, rather than be wrong
            raise RuntimeError("AffineNorm has no second derivative")
        x, weight, mean, rstd = ctx.saved_tensors
        grad = grad.to(mean.dtype)
        y = (x - mean) * rstd
        g = grad * weight[:, None, None]
        grad_x = rstd * (g - g.mean(1, keepdim=True) - y * (g * y).mean(1, keepdim=True))
        return grad_x, (grad * y).sum((0, 2, 3)), grad.sum((0, 2, 3))
"""


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return normalise(x) * weight[:, None, None] + bias[:, None, None]


def _weight_left_out(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return affine(x.detach(), weight, bias) + normalise(x) - normalise(x.detach())


def _weight_applied_last(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _weight_left_out(x.detach() + (x - x.detach()) * weight[:, None, None], weight, bias)


def _weight_times_input(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return affine(x, weight.detach(), bias) + x.detach() * (weight - weight.detach())[:, None, None]


SUSPECTS = {
    "The gradient passes through the weight before it reaches the normalisation. So use `grad` "
    "times `weight` as g in the formula.": _weight_left_out,
    "The weight differs from channel to channel, so it belongs inside the two means, not after "
    "them.": _weight_applied_last,
    "The weight multiplies the normalised input, so its gradient uses that and not `x`.": (
        _weight_times_input
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    norm = trial.autograd_function(answer)
    x, others = trial.randn(3, 13, 5, 7, scale=3), trial.draw({"weight": (13,), "bias": (13,)})
    trial.compare(norm, affine, {"x": x, **others}, suspects=SUSPECTS)
    forbid_built_in_norms(norm, trial, x, *others.values())
    trial.probe("saving", norm, {"x": x, **others})
    require_eps(norm, affine, others, trial)
    require_any_caller(norm, {"x": x, **others}, trial)
    compare_in_half(norm, affine, others, trial)

    situation = "a float16 `x`, float32 parameters and a scaled loss, as under autocast"
    trial.trying(situation)
    half = x.detach().half().requires_grad_()
    saved: list[Tensor] = []

    def keep(tensor: Tensor) -> Tensor:
        saved.append(tensor.detach())
        return saved[-1]

    with saved_tensors_hooks(keep, lambda tensor: tensor):
        y = norm(half, *others.values())
    if y.dtype != half.dtype:
        raise Wrong(
            f"With float32 parameters the result is {dtype_name(y.dtype)}. Convert it to the dtype "
            "of `x` last of all, after the weight and the bias."
        )
    grads = torch.autograd.grad(y, list(others.values()), torch.full_like(y, 1024))
    if not all(grad.isfinite().all() for grad in grads):
        raise Wrong(
            "A parameter's gradient overflows, although it would fit in the parameter's "
            "float32. That gradient is a sum over every pixel, so widen `grad` to float32 "
            "before you add it up."
        )
    grad = trial.randn(*x.shape, scale=1024, dtype=half.dtype, requires_grad=False)
    trial.compare(norm, affine, {"x": half, **others}, incoming=[grad], situation=situation)

    trial.trying("a float16 `x`, looking at what is saved")
    for tensor in saved:
        if (times := tensor.untyped_storage().nbytes() / half.nbytes) > 1.5:
            raise Wrong(
                f"The numbers are right, but it saves a {dtype_name(tensor.dtype)} tensor with "
                f"{times:.1f} times the bytes of `x`. Keep `x` as it came and two numbers a pixel, "
                "and widen it again in backward."
            )


NAME = "layer-norm-affine"
HINTS = (
    "The output is y·weight + bias, where y is the normalised input. `weight[:, None, None]` "
    "lines a (C,) tensor up with the channels.",
    "The gradient that reaches y is `grad` times the weight: use that as g in exercise 1's "
    "formula. Each parameter's gradient is a sum over dimensions 0, 2 and 3.",
    "Save `x`, `weight`, and the float32 `mean` and `rstd`. In backward, convert `grad` to "
    "float32 first and work y out again. Autograd converts each result to its input's dtype.",
)
PRAISE = "All three gradients are right in half precision, and no float32 copy of `x` is saved."
