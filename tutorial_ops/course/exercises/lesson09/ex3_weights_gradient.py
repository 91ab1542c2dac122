from collections.abc import Callable
from typing import Any

from torch import Tensor

from ...trial import BUILD_SECONDS, Operator, Trial
from .attention import compare_wrapper, gradients, scores_of, through_scores, through_softmax

STUB = """\
class MendedAttention(LaidOutAttention):
    @staticmethod
    def backward(ctx, grad_context, grad_weights):
        q, k, v, weights = ctx.saved_tensors
        dq, dk, dv = LaidOutAttention.backward(ctx, grad_context, grad_weights)
        grad_scores = ...
        return dq + ..., dk + ..., dv
"""

SOLUTION = """\
class MendedAttention(LaidOutAttention):
    @staticmethod
    def backward(ctx, grad_context, grad_weights):
        if torch.is_grad_enabled():
            raise RuntimeError("the kernel has no second derivative")
        q, k, v, weights = ctx.saved_tensors
        dq, dk, dv = LaidOutAttention.backward(ctx, grad_context, grad_weights)
        grad_scores = weights * (grad_weights - (weights * grad_weights).sum(-1, keepdim=True))
        scaled = grad_scores / math.sqrt(q.shape[-1])
        return dq + scaled @ k, dk + scaled.mT @ q, dv
"""


def _with(
    grad_scores: Callable[[Tensor, Tensor, int], Tensor], transpose: bool = True, swap: bool = False
) -> Operator:
    """The backward in which the weights' share comes from `grad_scores(weights, grad, D)`."""

    def backward(q: Tensor, k: Tensor, v: Tensor, grad_context: Tensor, grad: Tensor) -> Any:
        weights = scores_of(q, k).softmax(-1)
        dq, dk, dv = gradients(q, k, v, weights, grad_context.transpose(1, 2))
        share = grad_scores(weights, grad, q.shape[-1])
        if swap:
            q, k = k, q
        to_q = through_scores(q, k, share)[0]
        to_k = through_scores(q, k, share if transpose else share.mT)[1]
        return dq + to_q, dk + to_k, dv

    return backward


SUSPECTS = {
    "The result does not depend on `grad_weights` yet.": _with(lambda p, g, D: 0 * g),
    "`grad_weights` belongs to the softmax's output. Take it back through the softmax first.": (
        _with(lambda p, g, D: g)
    ),
    "Each score affects every weight in its row. Subtract the row's weighted mean.": (
        _with(lambda p, g, D: p * g)
    ),
    "The mean is weighted: multiply by the weights, and then sum along the row.": (
        _with(lambda p, g, D: p * (g - g.mean(-1, keepdim=True)))
    ),
    "The softmax runs over the keys, so the mean is taken along the last dimension.": (
        _with(lambda p, g, D: through_softmax(p.mT, g.mT).mT)
    ),
    "A score is a query times a key, so `dq` is made of the keys, and `dk` of the queries.": (
        _with(lambda p, g, D: through_softmax(p, g), swap=True)
    ),
    "The scores were divided by √D, so divide `grad_scores` by √D too.": (
        _with(lambda p, g, D: through_softmax(p, g) * D**0.5)
    ),
    "This divides by the root of the sequence's length. D is the last size of `q`.": (
        _with(lambda p, g, D: through_softmax(p, g) * (D / p.shape[-1]) ** 0.5)
    ),
    "This divides by D, and the scores were divided by its square root.": (
        _with(lambda p, g, D: through_softmax(p, g) / D**0.5)
    ),
    "Key j appears in column j of the scores, so `dk` needs their transpose.": (
        _with(lambda p, g, D: through_softmax(p, g), transpose=False)
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    compare_wrapper(answer, trial, use_weights=True, suspects=SUSPECTS)


NAME = "ctypes-weights-gradient"
HINTS = (
    "In the formula for the scores' gradient, P is `weights` and G is `grad_weights`. The sum "
    "runs over the last dimension, with `keepdim=True`.",
    "The scores are `q @ k.mT / math.sqrt(D)`. For `c = a @ b.mT`, the gradients are "
    "`grad_c @ b` and `grad_c.mT @ a`.",
)
PRAISE = "A loss on either output, or on both, now gets PyTorch's gradients."
SECONDS = BUILD_SECONDS
