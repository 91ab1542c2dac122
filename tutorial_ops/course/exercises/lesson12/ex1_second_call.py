from typing import Any

import torch
from torch import Tensor

from ...trial import Trial, Wrong, explaining, finished

_CELL = """\
def safe_to_stack(operator, x, other, grad):
    (alone,) = torch.autograd.grad(operator(x), x, grad)
    in_company = GAP
    return torch.allclose(alone, in_company)
"""

STUB = _CELL.replace("GAP", "...")
SOLUTION = _CELL.replace(
    "in_company = GAP",
    "y = operator(x)\n    operator(other)\n    (in_company,) = torch.autograd.grad(y, x, grad)",
)


class _Square:
    """x², which notes the order of its passes. With `shares`, backward uses the last call's x."""

    def __init__(self, shares: bool) -> None:
        self.inputs: list[Tensor] = []
        self.spans: list[list[Tensor]] = []  # for each backward: its own input, and all since
        square = self

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor) -> Tensor:
                ctx.number = len(square.inputs)
                square.inputs.append(x.detach().clone())
                return x * x

            @staticmethod
            def backward(ctx: Any, grad: Tensor) -> Tensor:
                square.spans.append(square.inputs[ctx.number :])
                return 2 * square.spans[-1][-1 if shares else 0] * grad

        self.apply = Square.apply

    def why_missed(self) -> str:
        later = [(span[0], span[-1]) for span in self.spans if len(span) > 1]
        if later and all(torch.equal(own, last) for own, last in later):
            return (
                "The last call before backward has the same input as the first, so it leaves the "
                "same values in the buffer. Use `other`."
            )
        if later:
            return "The order of the calls is right. Compare the gradient of `x` with `alone`."
        if all(torch.equal(x, self.inputs[0]) for x in self.inputs):
            return "The operator never sees `other`, so nothing overwrites its buffer."
        return (
            "Each backward follows its own forward at once. The call on `other` has to come "
            "between the two, as it does when a later layer calls the operator."
        )


def verify(answer: Any, trial: Trial) -> None:
    test = trial.function(answer)

    def passes(operator: _Square) -> bool:
        x, other = trial.randn(5, 7), trial.randn(5, 7)
        grad = trial.randn(5, 7, requires_grad=False)
        cause = (
            "`torch.autograd.grad` returns a tuple, even for one input. Unpack it, as the line "
            "with `alone` does."
        )
        with explaining({"must be Tensor, not tuple": cause}, TypeError):
            verdict = finished(test(operator.apply, x, other, grad))
        if not (isinstance(verdict, bool) or (isinstance(verdict, Tensor) and not verdict.dim())):
            raise Wrong(f"It should return True or False, and returned a {type(verdict).__name__}.")
        return bool(verdict)

    trial.trying("a sound operator")
    if not passes(_Square(shares=False)):
        raise Wrong(
            "It raises a false alarm. Both gradients must come from a single call on "
            "`x`, with `grad` as the incoming gradient. Do not use the result of the other call."
        )
    trial.trying("an operator whose calls share a buffer")
    if passes(broken := _Square(shares=True)):
        raise Wrong(f"It lets the broken operator through. {broken.why_missed()}")


NAME = "second-call-test"
HINTS = (
    "In a model of two layers, in which order do the two forward and two backward passes run?",
    "You need three lines: forward on `x`, then the call that a later layer would make, and "
    "then backward.",
    "Keep `y = operator(x)`, call `operator(other)`, and only then differentiate `y`.",
)
PRAISE = "Your test passes a correct operator, and catches one whose calls share a buffer."
