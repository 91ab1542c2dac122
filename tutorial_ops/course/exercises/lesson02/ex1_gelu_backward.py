import math
from typing import Any

import torch
from torch import Tensor

from ....bench import saved_bytes
from ...checkers.python.functions import require_by_hand, require_fit_for_a_model
from ...checkers.python.suspects import with_backward
from ...trial import Operator, Trial, Wrong
from ..gelu import gelu_slope, tanh_gelu

STUB = """\
class MyGelu(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(...)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        c = math.sqrt(2 / math.pi)
        t = torch.tanh(c * (x + 0.044715 * x**3))
        return ...
"""

SOLUTION = """\
class MyGelu(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        x = x.clamp(-10, 10)  # further out the slope is 0 or 1, and x**2 could overflow
        c = math.sqrt(2 / math.pi)
        t = torch.tanh(c * (x + 0.044715 * x**3))
        du_dx = c * (1 + 3 * 0.044715 * x**2)
        return grad * (0.5 * (1 + t) + 0.5 * x * (1 - t**2) * du_dx)
"""

C, CUBIC = math.sqrt(2 / math.pi), 0.044715


def with_formula(formula: Operator) -> Operator:
    """GELU, with `formula(grad, x, t, du_dx)` for its backward pass."""

    def backward(grad: Tensor, x: Tensor) -> Tensor:
        return formula(grad, x, torch.tanh(C * (x + CUBIC * x**3)), C * (1 + 3 * CUBIC * x**2))

    return with_backward(tanh_gelu, backward)


def with_slope(slope: Operator) -> Operator:
    return with_formula(lambda grad, x, t, du: grad * slope(x, t, du))


def right_slope(x: Tensor, t: Tensor, du_dx: Tensor | float) -> Tensor:
    return 0.5 * (1 + t) + 0.5 * x * (1 - t**2) * du_dx


SLOPES: dict[str, Operator] = {
    "The chain rule stops early. The derivative of tanh u needs the factor du/dx.": (
        lambda x, t, du: right_slope(x, t, 1)
    ),
    "In du/dx, the derivative of x³ is 3x²: the 3 is missing.": (
        lambda x, t, du: right_slope(x, t, C * (1 + CUBIC * x**2))
    ),
    "du/dx is missing its factor √(2/π).": lambda x, t, du: right_slope(x, t, du / C),
    "du/dx leaves out the cubic term of u.": lambda x, t, du: right_slope(x, t, C),
    "The product rule gives two terms, and the one with the derivative of tanh is missing.": (
        lambda x, t, du: 0.5 * (1 + t)
    ),
    "The product rule has two terms, and the first, ½(1 + t), is missing.": (
        lambda x, t, du: 0.5 * x * (1 - t**2) * du
    ),
    "The second term of the product rule is missing its factor ½.": (
        lambda x, t, du: right_slope(x, t, 2 * du)
    ),
    "The second term of the product rule is missing its factor x.": (
        lambda x, t, du: 0.5 * (1 + t) + 0.5 * (1 - t**2) * du
    ),
    "The derivative of tanh is 1 − t², and yours is 1 − t.": (
        lambda x, t, du: right_slope(x, t, 0) + 0.5 * x * (1 - t) * du
    ),
    "The derivative of tanh is 1 − t², and yours is 1 + t².": (
        lambda x, t, du: right_slope(x, t, 0) + 0.5 * x * (1 + t**2) * du
    ),
}


SUSPECTS: dict[str, Operator] = {
    **{cause: with_slope(slope) for cause, slope in SLOPES.items()},
    "The slope is taken at the output. Save the input, which is in `inputs`.": (
        with_slope(lambda x, t, du: gelu_slope(tanh_gelu(x)))
    ),
    "`grad` multiplies only the first term. Put brackets round the whole slope.": (
        with_formula(lambda grad, x, t, du: (grad - 1) * 0.5 * (1 + t) + right_slope(x, t, du))
    ),
    "`grad` multiplies only the second term. Put brackets round the whole slope.": (
        with_formula(lambda grad, x, t, du: (1 - grad) * 0.5 * (1 + t) + grad * gelu_slope(x))
    ),
    "This is the exact GELU, with erf. The exercise is about the tanh form.": (
        torch.nn.functional.gelu
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    gelu = trial.autograd_function(answer)
    for shape in [(7, 13), (2, 3, 5)]:
        x = trial.randn(*shape, scale=2)
        trial.compare(gelu, tanh_gelu, {"x": x}, suspects=SUSPECTS)
    because = "That gives the right numbers, but the exercise is to write the slope yourself."
    trial.forbid({"gelu_backward"}, gelu, x, because=because)
    require_by_hand(gelu, x)
    require_fit_for_a_model(gelu, {"x": x}, trial)
    if (count := round(saved_bytes(lambda: gelu(x)) / x.nbytes)) > 1:
        raise Wrong(
            f"The numbers are right, but it saves {count} tensors the size of `x`, and the task "
            "allows one. Save only `x`, and compute the rest again in backward."
        )


NAME = "gelu-backward"
HINTS = (
    "Backward needs `x` to compute the slope. In `setup_context`, `inputs` is the tuple `(x,)`.",
    "GELU is elementwise, so backward returns `grad` times the slope. GELU is ½x times (1 + tanh "
    "u). Use the product rule, and then the chain rule for tanh u.",
    "The slope is ½(1 + t) + ½x(1 − t²)·du/dx, with du/dx = c·(1 + 3·0.044715·x²). "
    "The solution also clamps x, so that x² cannot overflow. The task does not ask for that.",
)
PRAISE = "Your backward matches PyTorch's for a random incoming gradient."
