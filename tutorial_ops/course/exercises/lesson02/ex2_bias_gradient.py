from typing import Any

from torch import Tensor

from ...checkers.python.functions import require_by_hand, require_fit_for_a_model
from ...checkers.python.suspects import with_gradient_of
from ...trial import Trial, explaining

STUB = """\
class MyLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        ctx.x, ctx.weight = x, weight
        return x @ weight.T + bias

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.x, ctx.weight
        return grad @ weight, grad.T @ x, grad.mean(0, keepdim=True)
"""

SOLUTION = """\
class MyLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        ctx.save_for_backward(x, weight)
        return x @ weight.T + bias

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad @ weight, grad.T @ x, grad.sum(0, keepdim=True)
"""


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x @ weight.T + bias


def first_row_only(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    added = bias.expand(len(x), -1)
    mask = added.new_zeros(len(x), 1)
    mask[0] = 1
    return linear(x, weight, with_gradient_of(added, added * mask))


SUSPECTS = {
    "Only the first row of `grad` is used for the bias. Sum over all the rows.": first_row_only,
}


def verify(answer: Any, trial: Trial) -> None:
    apply = trial.autograd_function(answer)
    for batch, features, out in [(8, 5, 3), (1, 7, 5), (11, 3, 7)]:
        inputs = trial.draw({"x": (batch, features), "weight": (out, features), "bias": (1, out)})
        cause = (
            f"The gradient of `bias` must have its shape, (1, {out}). Sum over the batch "
            "dimension only, with `keepdim=True`. Autograd says: {error}"
        )
        with explaining({"invalid gradient at index 2": cause}):
            trial.compare(apply, linear, inputs, suspects=SUSPECTS)
    require_by_hand(apply, *inputs.values())
    require_fit_for_a_model(apply, inputs, trial)


NAME = "bias-gradient"
HINTS = (
    "One bug shows only when the batch has two or more rows. The other bug shows only when `x` is "
    "changed in place between forward and backward.",
    "Suppose that `bias[0, k]` grows by ε. Which elements of y change, and by how much? Each of "
    "them changes the loss by that amount times its own element of `grad`.",
    "Column k of y grows by ε in every row, so sum `grad` over its rows. Also keep the tensors "
    "with `ctx.save_for_backward`, and read them from `ctx.saved_tensors`.",
)
PRAISE = "All three gradients are right for 8, 1 and 11 rows, and the inputs are saved safely."
