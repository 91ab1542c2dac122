from typing import Any

import torch

from ...trial import Trial
from .swiglu import both_passes, compare_operator, draw, require_extremes, require_only_inputs_saved

STUB = """\
class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        return ...

    @staticmethod
    def backward(ctx, grad):
        return ...
"""

SOLUTION = """\
class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return gate * torch.sigmoid(gate) * up

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        s = torch.sigmoid(gate)
        silu = gate * s
        return (s + silu * (1 - s)) * up * grad, silu * grad
"""


def verify(answer: Any, trial: Trial) -> None:
    swiglu = trial.autograd_function(answer)
    compare_operator(trial, swiglu, torch.float32, torch.float64)
    require_extremes(trial, both_passes(swiglu), torch.float32)
    inputs = draw(trial, 3, 5)
    because = "The kernels will need the formula, so derive it here."
    borrowed = {"silu_backward", "sigmoid_backward"}
    trial.forbid(borrowed, swiglu, *inputs.values(), because=because)
    require_only_inputs_saved(trial, swiglu)
    trial.probe("reentrancy", swiglu, inputs)


NAME = "swiglu-function"
HINTS = (
    "The output is silu(gate) times `up`. The gradient of each factor is `grad` times the other.",
    "For the gradient of `gate`, you also need the derivative of gate · σ(gate). Use the "
    "product rule, and σ′ = σ · (1 − σ).",
    "With `s = torch.sigmoid(gate)`, the gradient of `gate` is "
    "`grad * up * (s + gate * s * (1 - s))`, and that of `up` is `grad * gate * s`.",
)
PRAISE = "Both gradients are right, and it saves nothing but its inputs."
