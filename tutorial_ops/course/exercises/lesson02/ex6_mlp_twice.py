import functools
from typing import Any

import torch
from torch import Tensor

from ...checkers.python.functions import require_any_caller, require_by_hand
from ...trial import Operator, Trial, Wrong, as_tuple

STUB = """\
class TanhMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w1, b1, w2, b2):
        return ...
"""

SOLUTION = """\
class TanhMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w1, b1, w2, b2):
        ctx.save_for_backward(x, w1, b1, w2)
        return torch.tanh(x @ w1.T + b1) @ w2.T + b2

    @staticmethod
    def backward(ctx, grad):
        x, w1, b1, w2 = ctx.saved_tensors
        h = torch.tanh(x @ w1.T + b1)  # again, so that autograd sees where it came from
        grad_z = (grad @ w2) * (1 - h**2)
        grad_b1, grad_b2 = grad_z.sum(0, keepdim=True), grad.sum(0, keepdim=True)
        return grad_z @ w1, grad_z.T @ x, grad_b1, grad.T @ h, grad_b2
"""


def mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return torch.tanh(x @ w1.T + b1) @ w2.T + b2


def first_output(apply: Operator, *args: Tensor) -> Any:
    """Returning the hidden layer as a second output is one right answer."""
    return as_tuple(apply(*args))[0]


NO_HISTORY = (
    "Look for a tensor that has no history, which means that it is not connected to the graph. "
    "It may be detached, or forward may have made it without returning it. If forward does "
    "return it, backward must use the gradient that arrives for it."
)


def require_recorded(operator: Operator, inputs: dict[str, Tensor], grad: Tensor) -> None:
    """An operator may decline to have second derivatives, but not in this exercise."""
    leaves = list(inputs.values())
    firsts = torch.autograd.grad(operator(*leaves), leaves, grad, create_graph=True)
    if not any(first.requires_grad for first in firsts):
        raise Wrong(
            "Even with `create_graph=True` the gradients have no graph. `once_differentiable`, "
            "`no_grad` and `detach` all stop autograd from recording your backward."
        )


def ignores_an_extra_output(apply: Operator, inputs: dict[str, Tensor]) -> bool:
    """Whether forward returns a tensor after y whose gradient has no effect in backward."""
    leaves = list(inputs.values())
    for extra in as_tuple(apply(*leaves))[1:]:
        if isinstance(extra, Tensor) and extra.requires_grad:
            grads = torch.autograd.grad(extra.sum(), leaves, retain_graph=True, allow_unused=True)
            if not any(grad is not None and grad.any() for grad in grads):
                return True
    return False


def verify(answer: Any, trial: Trial) -> None:
    apply = trial.autograd_function(answer)
    operator = functools.partial(first_output, apply)
    draw = functools.partial(trial.randn, scale=0.5, dtype=torch.float64)
    shapes = {"x": (11, 5), "w1": (7, 5), "b1": (1, 7), "w2": (3, 7), "b2": (1, 3)}
    inputs = {name: draw(*shape) for name, shape in shapes.items()}
    trial.compare(operator, mlp, inputs)
    require_by_hand(apply, *inputs.values())
    require_any_caller(operator, inputs, trial)
    grad = draw(11, 3, requires_grad=False)
    trial.trying("a backward pass with `create_graph=True`")
    require_recorded(operator, inputs, grad)

    def with_constant_grad(*args: Tensor) -> Tensor:
        y, unused = operator(*args), [grad.clone()]  # only the first backward gets it
        y.register_hook(lambda _: unused.pop() if unused else None)
        return y

    def with_varying_grad(grad: Tensor, *args: Tensor) -> Tensor:
        return grad * operator(*args)

    try:
        trial.probe("second order", with_constant_grad, inputs, advice=NO_HISTORY)
    except Wrong:
        if not ignores_an_extra_output(apply, inputs):
            raise
        raise Wrong(
            "The second derivative is wrong. Forward returns an extra output, and backward ignores "
            "the gradient that arrives for it. That gradient is zero for a first derivative, but "
            "not for a second. Add it to the gradient that reaches the same tensor from y."
        ) from None
    inputs = {"grad": draw(11, 3), **inputs}
    trial.probe("second order", with_varying_grad, inputs, advice=NO_HISTORY)


NAME = "mlp-double-backward"
HINTS = (
    "Start from the lesson's `MLP`. The slope of h = tanh z is 1 − h². Get `gradcheck` to "
    "pass, and then try `gradgradcheck`.",
    "Only the inputs and outputs of `forward` are connected to the graph when you read them from "
    "`ctx.saved_tensors`. Which of your saved tensors is not an input or an output?",
    "Save `b1` instead of `h`, and compute `h` again in backward.",
)
PRAISE = "First and second derivatives are right, whether or not the incoming gradient varies."
