from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ....diagnosis.tensors import dtype_name
from ...checkers.python.functions import MatrixProducts
from ...trial import Operator, Trial, Wrong, explaining, fresh

STUB = """\
class Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.x, ctx.w = x, w
        return x @ w.T

    @staticmethod
    def backward(ctx, grad):
        return grad @ ctx.w, grad.T @ ctx.x
"""

SOLUTION = """\
class Project(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x @ w.T

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad @ w, grad.T @ x
"""


def _project(x: Tensor, w: Tensor) -> Tensor:
    return x @ w.T


def _require_autocast_dtype(project: Operator, x: Tensor, w: Tensor, dtype: torch.dtype) -> None:
    with torch.autocast("cpu", dtype), MatrixProducts() as products:
        y = project(fresh(x), fresh(w))
    if any(result.dtype == torch.float32 for result in products.results):
        raise Wrong(
            "Under autocast the product runs in float32. That is safe, but it gives up half "
            "precision, which speeds up a matrix product more than any other operation."
        )
    for result in (*products.results, y):
        if result.dtype != dtype:
            raise Wrong(
                f"Autocast asked for {dtype_name(dtype)} and got {dtype_name(result.dtype)}. Leave "
                "the choice of half type to autocast."
            )


def verify(answer: Any, trial: Trial) -> None:
    project = trial.autograd_function(answer)
    x, w = trial.randn(5, 7, device="cpu"), trial.randn(3, 7, device="cpu")
    cause = "`custom_bwd` restores what `custom_fwd` recorded, so it cannot be used alone."
    if getattr(answer, "__self__", answer).setup_context is not Function.setup_context:
        cause = (
            "`custom_fwd` does not work with `setup_context`. It records the autocast state on "
            "the first argument of `forward`, which has to be `ctx`. Write "
            "`forward(ctx, x, w)`, save the tensors there, and remove `setup_context`."
        )
    with explaining({"_fwd_used_autocast|'_dtype'": cause}, AttributeError):
        trial.compare(project, _project, {"x": x, "w": w}, situation="no autocast")

    for dtype in (torch.float16, torch.bfloat16):
        trial.trying(f"forward under autocast to {dtype_name(dtype)}")
        for activations in (x.to(dtype), x):
            _require_autocast_dtype(project, activations, w, dtype)
    advice = (
        "Backward runs outside autocast, with a half-precision gradient and float32 tensors. It "
        'needs the autocast state that forward had, for the device type `"cpu"`, on which this '
        "check runs."
    )
    trial.probe("autocast", project, {"x": x, "w": w}, reference=_project, advice=advice)
    trial.probe("saving", project, {"x": x, "w": w})


NAME = "autocast-function"
HINTS = (
    "Under autocast the output is half precision, and so is `grad`. What dtype has `w`, and "
    "is autocast still on when backward runs?",
    "A matrix product should follow autocast, so use both decorators, without `cast_inputs`. "
    "Each decorator goes below its `@staticmethod`.",
    'Put `@torch.amp.custom_fwd(device_type="cpu")` on forward, and `custom_bwd` with the same '
    "argument on backward. Then keep `x` and `w` with `ctx.save_for_backward`.",
)
PRAISE = "The product follows autocast, the gradients are right, and tensors are saved safely."
