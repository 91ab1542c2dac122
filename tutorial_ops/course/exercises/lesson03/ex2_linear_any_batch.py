from typing import Any

import torch
from torch import Tensor

from ....diagnosis.tracing import Allocations
from ...checkers.python.functions import require_any_dtype
from ...checkers.python.loops import require_no_loop
from ...trial import Trial, Wrong

STUB = """\
def linear_backward(grad, x, w):
    grad_x = grad @ w
    grad_w = (grad.mT @ x).sum(0)
    grad_b = grad.sum((0, 1))
    return grad_x, grad_w, grad_b
"""

SOLUTION = """\
def linear_backward(grad, x, w):
    grad_x = grad @ w
    rows = grad.reshape(-1, grad.shape[-1])
    grad_w = rows.T @ x.reshape(-1, x.shape[-1])
    grad_b = rows.sum(0)
    return grad_x, grad_w, grad_b
"""

NAMES = ("grad_x", "grad_w", "grad_b")


def reference(grad: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    rows = grad.reshape(-1, len(w))
    return grad @ w, torch.einsum("...o,...i->oi", grad, x), rows.sum(0)


def verify(answer: Any, trial: Trial) -> None:
    backward = trial.function(answer)

    def draw(*batch: int, n_in: int = 7, n_out: int = 11) -> dict[str, Tensor]:
        shapes = {"grad": (*batch, n_out), "x": (*batch, n_in), "w": (n_out, n_in)}
        return trial.draw(shapes, requires_grad=False)

    situations = {
        "sequences": draw(3, 5),
        "one batch dimension": draw(5),
        "three batch dimensions": draw(3, 2, 5),
        "no batch dimension": draw(),
        "dimensions of size 1": draw(1, 1, n_out=1),
    }
    for situation, inputs in situations.items():
        trial.compare(backward, reference, inputs, outputs=NAMES, situation=situation)
    advice = "The caller may have transposed the batch dimensions."
    trial.probe("input layouts", backward, draw(3, 5), advice=advice)

    small, large = draw(2, 3), draw(23, 25, n_in=53, n_out=59)
    advice = "One matrix product can add up all the rows."
    require_no_loop(backward, small, large, trial, advice)
    require_any_dtype(backward, small, trial)

    inputs = draw(13, 3, n_in=53, n_out=59)  # the weight is larger than the other two
    trial.trying("13 sequences of 3 tokens, and `w` of shape (59, 53)")
    with Allocations() as allocations:
        backward(*inputs.values())
    size, shape = allocations.biggest
    if size > 2 * inputs["w"].nbytes:
        raise Wrong(
            f"The numbers are right, but it makes a temporary tensor of shape {tuple(shape)}, "
            f"which is {size / inputs['w'].nbytes:.0f} times the size of `w`. Merge the batch "
            "dimensions first, so that one matrix product does the whole sum."
        )


NAME = "linear-any-batch"
HINTS = (
    "`grad_x` is already right. For `grad_w` and `grad_b`, reshape `grad` and `x` into matrices "
    "with one row for each token.",
    "`t.reshape(-1, t.shape[-1])` makes such a matrix. It also turns a vector into one row.",
    "With matrices of shapes (rows, out) and (rows, in), only one product has the shape of "
    "`w`. The bias gradient is a sum over the same rows.",
)
PRAISE = "It is right for any batch shape, and one matrix product does the whole sum."
