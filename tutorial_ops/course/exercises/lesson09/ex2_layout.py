from typing import Any

from ...trial import BUILD_SECONDS, Trial
from .attention import compare_wrapper

STUB = """\
class LaidOutAttention(cases.PostedAttention):
    @staticmethod
    def backward(ctx, grad_context, grad_weights):
        q, k, v, weights = ctx.saved_tensors
        return kernel_gradients(q, k, v, weights, grad_context)
"""

SOLUTION = """\
class LaidOutAttention(cases.PostedAttention):
    @staticmethod
    def backward(ctx, grad_context, grad_weights):
        if torch.is_grad_enabled():
            raise RuntimeError("the kernel has no second derivative")
        q, k, v, weights = ctx.saved_tensors
        return kernel_gradients(q, k, v, weights, grad_context.permute(0, 2, 1, 3))
"""


def verify(answer: Any, trial: Trial) -> None:
    compare_wrapper(answer, trial, use_weights=False)


NAME = "ctypes-layout"
HINTS = (
    "Backward undoes forward's steps in reverse order. What was the last thing that forward did "
    "to the context?",
    "Forward swapped two dimensions. Swapping the same two dimensions again undoes that. "
    "`kernel_gradients` then makes the contiguous copy.",
)
PRAISE = "The kernel now gets the gradient in the layout that it expects."
SECONDS = BUILD_SECONDS
