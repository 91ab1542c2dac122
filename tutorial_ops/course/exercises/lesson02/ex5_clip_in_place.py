from typing import Any

import torch
from torch import Tensor

from ...checkers.python.suspects import with_gradient_of
from ...trial import Operator, Trial, Wrong, explaining, finished

STUB = """\
class ClipInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        return ...
"""

SOLUTION = """\
class ClipInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        clipped = x.abs() > limit
        share = clipped.to(x.dtype).mean()
        x.clamp_(-limit, limit)
        ctx.mark_dirty(x)
        ctx.mark_non_differentiable(share)
        ctx.save_for_backward(clipped)
        return x, share

    @staticmethod
    def backward(ctx, grad, grad_share):
        (clipped,) = ctx.saved_tensors
        return grad.masked_fill(clipped, 0), None
"""


def share_of(x: Tensor, limit: float) -> Tensor:
    return (x.abs() > limit).to(x.dtype).mean()


def clip(x: Tensor, limit: float) -> tuple[Tensor, Tensor]:
    return x.clamp(-limit, limit), share_of(x, limit)


def passing(where: Operator) -> Operator:
    """`clip`, with the gradient let through where `where(x, limit)` holds."""

    def suspect(x: Tensor, limit: float) -> tuple[Tensor, Tensor]:
        y, share = clip(x, limit)
        return with_gradient_of(y, x * where(x, limit)), share

    return suspect


SUSPECTS = {
    "The gradient passes through clipped elements too. After `clamp_` nothing is beyond the limit, "
    "so find those elements before you overwrite them.": passing(lambda x, limit: True),
    "The mask is the wrong way round. The clipped elements must get a gradient of 0.": (
        passing(lambda x, limit: x.abs() > limit)
    ),
    "The gradient is 0 above `limit`, but it must also be 0 below `-limit`.": (
        passing(lambda x, limit: x <= limit)
    ),
    "After `clamp_` nothing is beyond the limit, so count before you overwrite.": (
        lambda x, limit: clip(x.clamp(-limit, limit), limit)
    ),
    "This is the share that was left alone, not the share that was clipped.": (
        lambda x, limit: (x.clamp(-limit, limit), 1 - share_of(x, limit))
    ),
}


def require_declarations(apply: Operator, trial: Trial) -> None:
    trial.trying("the result of an earlier operator as `x`")
    before = trial.randn(5, 7, scale=2)
    x = before.clone()
    cause = "If you call `mark_dirty` on a tensor, `forward` must return that same tensor.\n{error}"
    with explaining({"dirty": cause}):
        outputs = finished(apply(x, 1.0))
    if not (isinstance(outputs, tuple) and list(map(torch.is_tensor, outputs)) == [True, True]):
        raise Wrong("It should return two tensors: `x`, and the share that was clipped.")
    if torch.equal(x, before):
        raise Wrong("The caller's `x` is unchanged. Overwrite it, with `clamp_`.")
    if outputs[0] is not x:
        raise Wrong(
            "`x` is overwritten, but autograd has not been told. Code that uses `x` later would "
            "get a gradient that ignores the clipping. Call `ctx.mark_dirty(x)`, and return `x` as "
            "the first output."
        )
    if outputs[1].requires_grad:
        raise Wrong(
            "The share requires a gradient, but it has no useful derivative. If someone added up "
            "the shares during training, every step's graph would stay in memory. Use "
            "`ctx.mark_non_differentiable`."
        )


def verify(answer: Any, trial: Trial) -> None:
    apply = trial.autograd_function(answer)
    require_declarations(apply, trial)

    def on_a_copy(x: Tensor, limit: float) -> tuple[Tensor, Tensor]:
        y, share = apply(x.clone(), limit)
        return y, share.to(x.device, copy=True)  # a number to display may stay on the CPU

    for x, limit in [(trial.randn(5, 7, scale=2), 1.5), (trial.randn(3, 2, 11, scale=2).mT, 0.7)]:
        inputs = {"x": x, "limit": limit}
        trial.compare(on_a_copy, clip, inputs, suspects=SUSPECTS, outputs=["x", "share"])


NAME = "clip-in-place"
HINTS = (
    "The slope is 0 for a clipped element, and 1 for any other. Find the clipped elements before "
    "`x.clamp_(-limit, limit)` overwrites them.",
    "Forward needs three calls: `ctx.mark_dirty`, `ctx.mark_non_differentiable` and "
    "`ctx.save_for_backward`.",
    "Forward has two outputs, so write `backward(ctx, grad, grad_share)`. Forward has two "
    "arguments, so backward returns two values. The value for `limit` is None.",
)
PRAISE = "`x` is clipped in place, its gradient is right, and the share needs no gradient."
