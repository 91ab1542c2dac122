from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ....diagnosis.tracing import OperatorCalls
from ...checkers.python.functions import (
    require_by_hand,
    require_fit_for_a_model,
    returned_by_backward,
)
from ...checkers.python.suspects import with_gradient_of
from ...trial import Operator, Trial, Wrong

STUB = """\
class Divide(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        return ...

    @staticmethod
    def backward(ctx, grad):
        return ...
"""

SOLUTION = """\
class Divide(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a / b

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        needs_a, needs_b = ctx.needs_input_grad
        grad_a = (grad / b).sum_to_size(a.shape) if needs_a else None
        grad_b = (-grad * (a / b) / b).sum_to_size(b.shape) if needs_b else None
        return grad_a, grad_b
"""

SHAPES = [
    ((5, 7), (5, 7)),
    ((5, 7), (1, 7)),
    ((3, 5, 7), (7,)),
    ((5, 1), (3, 1, 7)),
    ((5, 7), ()),
    ((), (3, 5)),
    ((7,), (1, 1, 7)),
]

SUSPECTS = {
    "The derivative of a / b with respect to b is −a / b², and yours has b unsquared.": (
        lambda a, b: with_gradient_of(a / b, a / b.detach() - (a / b).detach() * b)
    ),
    "The derivative of a / b with respect to b is −a / b², and yours has no factor a.": (
        lambda a, b: with_gradient_of(a / b, a / b.detach() + 1 / b)
    ),
}


def require_own_shapes(apply: Operator, inputs: dict[str, Tensor]) -> None:
    returned = returned_by_backward(apply, *inputs.values())
    for (name, value), grad in zip(inputs.items(), returned, strict=False):
        if isinstance(grad, Tensor) and grad.shape != value.shape:
            raise Wrong(
                f"Backward returns shape {tuple(grad.shape)} for `{name}`, which has shape "
                f"{tuple(value.shape)}. Sum over every dimension that broadcasting added or "
                "stretched. A dimension that has size 1 in the input must stay, with size 1."
            )


def _memory(nest: Any) -> set[int]:
    return {t.untyped_storage().data_ptr() for t in tree_leaves(nest) if isinstance(t, Tensor)}


class _DataFlow(OperatorCalls):
    """Keeps every call's tensors alive, so that an address stands for one of them."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[tuple[str, Any, Any]] = []

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        self._steps.append((self.names[-1], (args, kwargs), result))
        return result

    def unused(self, results: Any) -> list[str]:
        """The arithmetic that has no part in `results`."""
        needed, names = _memory(results), []
        for name, given, made in reversed(self._steps):
            if _memory(made) & needed:
                needed |= _memory(given)
            elif name.rstrip("_") in ("div", "mul", "neg", "pow", "reciprocal", "sum"):
                names.append(name)
        return names[::-1]


def require_no_waste(apply: Operator, inputs: dict[str, Tensor], trial: Trial) -> None:
    for position, frozen in enumerate(inputs):
        some = {**inputs, frozen: inputs[frozen].detach()}
        trial.trying(f"no gradient wanted for `{frozen}`")
        with _DataFlow() as flow:
            y = apply(*some.values())
            with torch.no_grad():
                grads = y.grad_fn.apply(torch.ones_like(y))
        if grads[position] is not None:
            raise Wrong(
                f"Backward computes a gradient for `{frozen}` that nobody wants. Test "
                "`ctx.needs_input_grad`, and return None for a gradient that is not needed."
            )
        if unused := flow.unused((y, grads)):
            raise Wrong(
                f"`{frozen}` needs no gradient, but your code still runs `{unused[0]}` and throws "
                "the result away. Skip the calculation too, by moving it inside the `if`."
            )


def verify(answer: Any, trial: Trial) -> None:
    apply = trial.autograd_function(answer)

    def draw(a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> dict[str, Tensor]:
        b = trial.randn(*b_shape, requires_grad=False)
        return {"a": trial.randn(*a_shape), "b": (b + 0.5 * b.sign()).requires_grad_()}

    for a_shape, b_shape in SHAPES:
        inputs = draw(a_shape, b_shape)
        if a_shape != b_shape:  # by now, the first pair has shown that backward runs
            trial.trying(f"`a` of shape {a_shape} and `b` of shape {b_shape}")
            require_own_shapes(apply, inputs)
        trial.compare(apply, torch.div, inputs, suspects=SUSPECTS)
    inputs = draw((5, 7), (1, 7))
    require_by_hand(apply, *inputs.values())
    require_fit_for_a_model(apply, inputs, trial)
    require_no_waste(apply, inputs, trial)


NAME = "broadcast-divide"
HINTS = (
    "First suppose that the shapes are equal: ∂y/∂a = 1/b and ∂y/∂b = −a/b².",
    "Multiply by `grad` first, which gives the output's shape. Then sum the result down to "
    "the shape of the input with `sum_to_size`.",
    "`needs_a, needs_b = ctx.needs_input_grad`, and then "
    "`grad_a = (grad / b).sum_to_size(a.shape) if needs_a else None`.",
)
PRAISE = "Each gradient has its input's shape, is right, and is computed only when wanted."
