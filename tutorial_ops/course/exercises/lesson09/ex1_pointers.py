from typing import Any

import torch
from torch import Tensor

from ...checkers.python.pointers import watched_library
from ...trial import BUILD_SECONDS, Trial, Wrong
from .attention import GRADIENTS, SHAPES, gradients, scores_of

STUB = """\
def kernel_gradients(q, k, v, weights, grad_context):
    inputs = (q, k, v, weights, grad_context)
    outputs = [torch.empty_like(t) for t in (q, k, v)]
    addresses = [t.contiguous().data_ptr() for t in (*inputs, *outputs)]
    library.attention_backward(*addresses, *q.shape, None)
    return tuple(outputs)
"""

SOLUTION = """\
def kernel_gradients(q, k, v, weights, grad_context):
    inputs = [t.contiguous() for t in (q, k, v, weights, grad_context)]
    outputs = [t.new_empty(t.shape) for t in (q, k, v)]
    addresses = [t.data_ptr() for t in (*inputs, *outputs)]
    library.attention_backward(*addresses, *q.shape, None)
    return tuple(outputs)
"""


def _require_filled(results: Any, inputs: tuple[Tensor, ...]) -> None:
    """Explain a result that is strided like its input, and holds none of the kernel's work."""
    if not isinstance(results, tuple | list):
        return
    for name, result, right, given in zip(
        GRADIENTS, results, gradients(*inputs), inputs, strict=False
    ):
        if given.is_contiguous() or not isinstance(result, Tensor):
            continue
        layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in (result, given)]
        if layouts[0] == layouts[1] and not torch.allclose(result, right, atol=1e-2):
            raise Wrong(
                f"`{name}` is strided like its input, as `empty_like` leaves it. So "
                "the kernel filled a contiguous copy, and this returns the original."
            )


def verify(answer: Any, trial: Trial) -> None:
    function = trial.function(answer)

    def watched(*tensors: Tensor) -> Any:
        with watched_library():
            results = function(*tensors)
        _require_filled(results, tensors)
        return results

    for shape in SHAPES:
        q, k, v, grad = (trial.randn(*shape, requires_grad=False) for _ in range(4))
        weights = scores_of(q, k).softmax(-1)
        dense = {"q": q, "k": k, "v": v, "weights": weights, "grad_context": grad}
        layouts = {
            "dense tensors": (),
            "the last two transposed": ("weights", "grad_context"),
            "all five transposed": tuple(dense),
        }
        for situation, names in layouts.items():
            inputs = dense | {name: dense[name].mT.contiguous().mT for name in names}
            trial.compare(watched, gradients, inputs, outputs=GRADIENTS, situation=situation)
    sliced = {name: t.repeat_interleave(2, -1)[..., 1::2] for name, t in dense.items()}
    trial.compare(watched, gradients, sliced, outputs=GRADIENTS, situation="slices with a step")
    summed = dense | {"grad_context": grad.new_ones(()).expand_as(grad)}
    trial.compare(watched, gradients, summed, outputs=GRADIENTS, situation="the gradient of a sum")


NAME = "ctypes-pointers"
HINTS = (
    "Make the copies in one statement, and take their addresses in another. Which variable keeps "
    "each copy alive while the kernel runs?",
    "The outputs must be contiguous from the start. Otherwise the kernel fills a copy, and you "
    "return the unfilled original. `empty_like` keeps a transposed tensor's strides, but "
    "`new_empty` always makes a contiguous tensor.",
)
PRAISE = "Every address that the kernel got belonged to a contiguous tensor that was alive."
SECONDS = BUILD_SECONDS
