from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...checkers.python.functions import MatrixProducts, require_fit_for_a_model
from ...checkers.python.loops import require_no_loop
from ...trial import Operator, Trial, Wrong, both_passes
from .mlp import hidden_tensors_kept, mlp_inputs

STUB = """\
class LeanMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w1, w2):
        return ...

    @staticmethod
    def backward(ctx, grad_y):
        return ...
"""

SOLUTION = """\
class LeanMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w1, w2):
        h = x @ w1.T
        ctx.save_for_backward(x, w1, w2, h)
        return F.silu(h) @ w2.T

    @staticmethod
    def backward(ctx, grad_y):
        if torch.is_grad_enabled():  # h has no graph, so a second derivative would be wrong
            raise RuntimeError("LeanMLP has no second derivative")
        x, w1, w2, h = ctx.saved_tensors
        s = torch.sigmoid(h)
        a = h * s
        grad_h = (grad_y @ w2) * (s + a * (1 - s))
        grad_w1 = as_rows(grad_h).T @ as_rows(x)
        grad_w2 = as_rows(grad_y).T @ as_rows(a)
        return grad_h @ w1, grad_w1, grad_w2
"""


def reference(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    return F.silu(x @ w1.T) @ w2.T


def _with_slope(slope: Operator) -> Operator:
    """The right output, with `slope(h)` in place of SiLU's derivative."""

    def mlp(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        h = x @ w1.T
        fixed = h.detach()
        return (F.silu(fixed) + (h - fixed) * slope(fixed)) @ w2.T

    return mlp


def _h_for_a(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    h = x @ w1.T
    return F.silu(h) @ w2.detach().T + h.detach() @ (w2 - w2.detach()).T


SUSPECTS = {
    "The slope used is σ(h) alone. The product rule gives a second term.": (
        _with_slope(torch.sigmoid)
    ),
    "The slope used is the sigmoid's own derivative. SiLU is h times σ(h), so use the product "
    "rule.": (_with_slope(lambda h: h.sigmoid() * (1 - h.sigmoid()))),
    "The slope used is h·σ(1 − σ) alone. The product rule also differentiates the h in front.": (
        _with_slope(lambda h: F.silu(h) * (1 - h.sigmoid()))
    ),
    "This is ReLU's mask. SiLU has a slope of its own.": _with_slope(lambda h: h > 0),
    "The gradient passes through the activation unchanged: multiply it by SiLU's slope.": (
        _with_slope(torch.ones_like)
    ),
    "The second layer's input was the activation, not `h`. Recompute it for `grad_w2`.": _h_for_a,
}


def verify(answer: Any, trial: Trial) -> None:
    mlp = trial.autograd_function(answer)
    for batch in ((5,), (3, 5), (2, 3, 5), ()):
        trial.compare(mlp, reference, mlp_inputs(trial, *batch), suspects=SUSPECTS)
    small, large = mlp_inputs(trial, 2, 3), mlp_inputs(trial, 23, 25, sizes=(29, 37, 31))
    advice = "Treat all the tokens as the rows of one matrix."
    require_no_loop(mlp, small, large, trial, advice)
    trial.probe("reentrancy", mlp, small)
    require_fit_for_a_model(mlp, small, trial)

    trial.trying("3 sequences of 37 tokens, and 101 hidden units")
    inputs = mlp_inputs(trial, 3, 37, sizes=(5, 101, 3))
    if (kept := hidden_tensors_kept(mlp, inputs)) > 1.1:
        raise Wrong(
            f"The numbers are right, but it saves {kept:g} hidden tensors, and one is enough. Save "
            "the one from which you can compute the others without a matrix product."
        )
    with MatrixProducts() as trace:
        both_passes(mlp, inputs.values())
    if (products := len(trace.results)) > 6:
        raise Wrong(
            f"The numbers are right, but the two passes run {products} matrix products, where the "
            "unfused layers run 6. Save the result of the expensive step, and do each product once."
        )


NAME = "silu-recompute"
HINTS = (
    "Start from `ReluMLP`. Backward needs both `h` and `a`. Can you compute `a` from `h`? Can you "
    "compute `h` from `a`?",
    "Save `h`. In backward, `s = torch.sigmoid(h)` gives both `a = h * s` and the slope.",
    "By the product rule the slope is `s + h * s * (1 - s)`. It multiplies `grad_y @ w2`, in "
    "the place of ReLU's mask.",
)
PRAISE = "Right for any batch shape, with one hidden tensor saved and no extra matrix product."
