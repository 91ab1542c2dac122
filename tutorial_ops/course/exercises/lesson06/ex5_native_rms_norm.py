from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....diagnosis.tensors import dtype_name
from ...checkers.python.aten_calls import (
    BACKWARD,
    backward_calls,
    each_frozen,
    explaining_none,
    run_forward,
)
from ...trial import Operator, Trial, Wrong, explaining

STUB = """\
class BorrowedRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        return ...

    @staticmethod
    def backward(ctx, grad):
        return ...
"""

SOLUTION = """\
class BorrowedRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        wide = torch.promote_types(x.dtype, torch.float32)
        rstd = (x.to(wide).square().mean(-1, keepdim=True) + eps).rsqrt().contiguous()
        ctx.save_for_backward(x, weight, rstd)
        return (x * rstd * weight).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        # Autograd would give the borrowed kernel LayerNorm's second derivative, not RMSNorm's.
        if torch.is_grad_enabled():
            raise RuntimeError("BorrowedRMSNorm has no second derivative")
        x, w, rstd = ctx.saved_tensors
        # In float32 and float64, every device wants statistics of the same dtype as the rest.
        grad, x, w = (t.to(rstd.dtype).contiguous() for t in (grad, x, w))
        mask = [*ctx.needs_input_grad[:2], False]
        grad_x, grad_w, _ = aten.native_layer_norm_backward(
            grad, x, w.shape, torch.zeros_like(rstd), rstd, w, None, mask
        )
        if grad_x is not None:
            grad_x += rstd * (grad * w).mean(-1, keepdim=True)
        return grad_x, grad_w, None  # autograd rounds each to the dtype of its argument
"""


def reference(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def centred(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, None, eps)


def uncorrected(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    rstd = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    mean = x.mean(-1, keepdim=True)
    return (x * rstd - (mean - mean.detach()) * rstd.detach()) * weight


SUSPECTS = {
    "Your forward pass computes LayerNorm. RMSNorm subtracts no mean, so you cannot use "
    "LayerNorm's forward kernel.": centred,
    "The kernel subtracts `rstd * mean(grad * weight)`, even when the `mean` that you pass is "
    "zero. That term comes from the path through the mean, which RMSNorm does not have. Add that "
    "term back.": uncorrected,
}


IN_FLOAT32 = "Pass every tensor in float32, which every device accepts."


def draw(
    trial: Trial, *shape: int, dtype: torch.dtype = torch.float32, scale: float = 1
) -> dict[str, Any]:
    x = trial.randn(*shape, dtype=dtype, scale=scale)
    return {"x": x, "weight": trial.randn(shape[-1], dtype=dtype, scale=scale), "eps": 0.01}


def examine_calls(norm: Operator, inputs: dict[str, Any], trial: Trial) -> None:
    calls = backward_calls(BACKWARD, norm, inputs, trial)
    for call in calls:
        for name in ("mean", "rstd"):
            if call[name].numel() != 15 or not call[name].is_contiguous():
                raise Wrong(
                    f"`{name}` has shape {tuple(call[name].shape)} and strides "
                    f"{call[name].stride()}. The kernel ignores both, and reads one number for "
                    "each of the 15 rows. Pass a contiguous tensor with 15 elements."
                )
    for position, name in enumerate(("x", "weight")):
        if not any(call["output_mask"][position] for call in calls):
            raise Wrong(f"The mask leaves out `{name}`. Get both gradients from the kernel.")


def require_portable_dtypes(norm: Operator, inputs: dict[str, Any], trial: Trial) -> None:
    """For float16 inputs, the CPU's kernel and CUDA's accept different mixtures."""
    cause = (
        "The kernel refuses this mixture of dtypes: {error}\nWhich mixtures it takes depends "
        f"on the device. {IN_FLOAT32}"
    )
    with explaining({"scalar type|mixed dtype": cause}):
        calls = backward_calls(BACKWARD, norm, inputs, trial)
    for call in calls:
        names = ("grad_out", "input", "mean", "rstd", "weight")
        dtypes = {name: call[name].dtype for name in names if call[name] is not None}
        if not set(dtypes.values()) <= {torch.float32, torch.float64}:
            given = ", ".join(f"`{name}` in {dtype_name(dtype)}" for name, dtype in dtypes.items())
            raise Wrong(
                f"The kernel gets {given}. That works on only one of the CPU and a GPU. "
                f"{IN_FLOAT32}"
            )


def require_half(norm: Operator, trial: Trial) -> None:
    inputs = draw(trial, 5, 11, dtype=torch.float16, scale=300)
    situation = "float16 inputs and gradients of size 300"
    trial.trying(situation)
    if not run_forward(norm, inputs).detach().any(-1).all():
        raise Wrong("Whole rows come out as zeros: x² overflows float16. Square it in float32.")
    require_portable_dtypes(norm, inputs, trial)
    grad = trial.randn(5, 11, dtype=torch.float16, scale=300, requires_grad=False)
    trial.compare(norm, reference, inputs, incoming=[grad], situation=situation)


def verify(answer: Any, trial: Trial) -> None:
    norm = trial.autograd_function(answer)
    inputs = draw(trial, 3, 5, 7)
    trial.trying("`x` of shape (3, 5, 7)")
    examine_calls(norm, inputs, trial)
    for some in (inputs, draw(trial, 5, 11), draw(trial, 13)):
        trial.compare(norm, reference, some, suspects=SUSPECTS)
    for frozen, some in each_frozen(inputs, trial):
        with explaining_none():
            trial.compare(norm, reference, some, situation=f"`{frozen}` frozen")
    trial.probe("gradient layouts", norm, inputs)
    trial.probe("input layouts", norm, inputs, reference=reference)
    try:
        trial.compare(norm, reference, draw(trial, 3, 5, 7, dtype=torch.float64))
    except Wrong as wrong:
        raise Wrong(
            f"{wrong}\nIt was right in float32. If you call `.float()`, that rounds float64 too: "
            "convert to `torch.promote_types(x.dtype, torch.float32)` instead."
        ) from None
    require_half(norm, trial)


NAME = "native-rms-norm"
HINTS = (
    "Write the forward pass with ordinary operators. Then give the backward kernel your own r as "
    "`rstd`. For `mean`, give it a contiguous tensor of zeros with the same shape.",
    "Of the three terms in LayerNorm's `grad_x`, one comes from subtracting the mean. RMSNorm "
    "has only the other two, but the kernel computes all three.",
    "Add `rstd * (grad * weight).mean(-1, keepdim=True)` to the kernel's `grad_x`. For "
    "float16, compute `rstd` in float32 and convert all the kernel's tensors to float32.",
)
PRAISE = "LayerNorm's kernel computes RMSNorm's gradients for you, in float16 too."
