from typing import Any

import torch

from ...trial import Trial, Wrong
from .swiglu import both_passes, compare_operator, draw, require_extremes, require_only_inputs_saved

STUB = """\
class NativeSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        return ...

    @staticmethod
    def backward(ctx, grad):
        return ...
"""

SOLUTION = """\
class NativeSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return torch.ops.aten.silu(gate) * up

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        # `up` comes last, since `grad * up` could overflow float16 where the slope is 0.
        return torch.ops.aten.silu_backward(grad, gate) * up, grad * torch.ops.aten.silu(gate)
"""


def verify(answer: Any, trial: Trial) -> None:
    swiglu = trial.autograd_function(answer)
    compare_operator(trial, swiglu, torch.float32, torch.float64)
    trial.trying("a trace of the kernels that it calls")
    # On a device that lacks the kernel, PyTorch itself spells it out.
    inputs = draw(trial, 3, 5, device="cpu").values()
    calls = {name.rstrip("_") for name in trial.calls(swiglu, *inputs, backward=True)}
    if "silu_backward" not in calls:
        raise Wrong(
            "The numbers are right, but backward never calls the kernel that autograd itself "
            "uses for `F.silu`."
        )
    if spelled_out := sorted({"sigmoid", "exp", "tanh"} & calls):
        raise Wrong(
            f"The numbers are right, but it still calls `{spelled_out[0]}`. ATen has one kernel "
            "for the whole SiLU, which saves a pass over memory."
        )
    require_extremes(trial, both_passes(swiglu), torch.float32)
    require_only_inputs_saved(trial, swiglu)


NAME = "swiglu-aten"
HINTS = (
    "ATen has forward and backward kernels for SiLU. Trace a backward pass of `F.silu`, as "
    "in lesson 06.",
    "Print `torch.ops.aten.silu_backward.default._schema`. Does it take SiLU's input or output?",
    "`silu_backward(incoming, gate)` multiplies `incoming` by the slope at `gate`. The "
    "gradient of `gate` is `grad` times that slope, times `up`.",
)
PRAISE = "ATen's kernels do the SiLU in both passes, and only the inputs are saved."
