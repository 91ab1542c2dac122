from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...checkers.python.functions import require_any_caller, require_by_hand
from ...checkers.python.suspects import with_backward
from ...trial import Operator, Trial
from .layer_norm import forbid_built_in_norms, normalise, rstd_of

STUB = """\
class Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        rstd = (x.var(1, correction=0, keepdim=True) + 1e-6).rsqrt()
        y = (x - x.mean(1, keepdim=True)) * rstd
        ctx.save_for_backward(y, rstd)
        return y

    @staticmethod
    def backward(ctx, grad):
        if torch.is_grad_enabled():  # rstd has no graph, so a second derivative would be wrong
            raise RuntimeError("Normalise has no second derivative")
        y, rstd = ctx.saved_tensors
        grad_x = ...
        return grad_x
"""

SOLUTION = STUB.replace(
    "        grad_x = ...\n",
    """\
        through_mean = grad.mean(1, keepdim=True)
        through_variance = y * (grad * y).mean(1, keepdim=True)
        grad_x = rstd * (grad - through_mean - through_variance)
""",
)


def _with_backward(formula: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Operator:
    """The right forward pass, with `formula(g, y, rstd)` for its backward."""
    return with_backward(normalise, lambda grad, x: formula(grad, normalise(x), rstd_of(x)))


def _mean(t: Tensor) -> Tensor:
    return t.mean(1, keepdim=True)


MISTAKES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "This treats both statistics as constants. But the mean and the variance change when any "
    "channel changes.": (lambda g, y, r: r * g),
    "The path through the mean is missing: subtract the mean of g over the channels.": (
        lambda g, y, r: r * (g - y * _mean(g * y))
    ),
    "The path through the variance is missing: it is y times the mean of g·y.": (
        lambda g, y, r: r * (g - _mean(g))
    ),
    "The variance's term needs y twice: once inside the mean, and once in front of it.": (
        lambda g, y, r: r * (g - _mean(g) - _mean(g * y))
    ),
    "The last term takes the mean of the product g·y, not of g alone.": (
        lambda g, y, r: r * (g - _mean(g) - y * _mean(g))
    ),
    "Both sums over the channels carry a factor of 1/C, which makes them means.": (
        lambda g, y, r: r * (g - g.shape[1] * (_mean(g) + y * _mean(g * y)))
    ),
    "This is only the diagonal of the Jacobian. Each input also moves the other channels.": (
        lambda g, y, r: r * g * (1 - (1 + y * y) / g.shape[1])
    ),
    "The factor `rstd` is missing from all three terms.": (
        lambda g, y, r: g - _mean(g) - y * _mean(g * y)
    ),
    "`rstd` must multiply all three terms, and here it multiplies only the first.": (
        lambda g, y, r: r * g - _mean(g) - y * _mean(g * y)
    ),
    "`rstd` is already 1/√(variance + ε), so multiply by it.": (
        lambda g, y, r: (g - _mean(g) - y * _mean(g * y)) / r
    ),
    "The variance's term must be subtracted, because a larger variance makes every output "
    "smaller.": (lambda g, y, r: r * (g - _mean(g) + y * _mean(g * y))),
    "Your means are over the last dimension, but the channels are dimension 1.": (
        lambda g, y, r: r * (g - g.mean(-1, keepdim=True) - y * (g * y).mean(-1, keepdim=True))
    ),
    "Your means are over the whole tensor. Each pixel needs its own means, over dimension 1.": (
        lambda g, y, r: r * (g - g.mean() - y * (g * y).mean())
    ),
    "Without `keepdim=True`, each mean loses a dimension. Broadcasting then matches its batch "
    "dimension with the channels.": (lambda g, y, r: r * (g - g.mean(1) - y * (g * y).mean(1))),
}


def verify(answer: Any, trial: Trial) -> None:
    operator = trial.autograd_function(answer)
    suspects = {words: _with_backward(formula) for words, formula in MISTAKES.items()}
    # With as many images as channels, a missing keepdim gives wrong numbers that can be named.
    for shape in [(5, 5, 3, 7), (3, 11, 2, 5)]:
        x = trial.randn(*shape, scale=3, dtype=torch.float64)
        trial.compare(operator, normalise, {"x": x}, suspects=suspects)
    forbid_built_in_norms(operator, trial, x)
    require_by_hand(operator, x)
    require_any_caller(operator, {"x": x}, trial)


NAME = "layer-norm-backward"
HINTS = (
    "Multiply each of the Jacobian's three terms by gᵢ, and sum over i. A factor that does not "
    "depend on i can move in front of the sum.",
    "The sum with δ leaves only gⱼ. A sum over i divided by C is a mean over dimension 1. Pass "
    "`keepdim=True`, so that the mean broadcasts over the channels.",
    "The three terms are `grad`, the mean of `grad`, and `y` times the mean of `grad * y`. "
    "`rstd` multiplies them all.",
)
PRAISE = (
    "The gradient is right in float64. It includes the paths through the mean and the variance."
)
