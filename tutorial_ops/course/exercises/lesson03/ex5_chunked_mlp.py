from typing import Any

from torch import Tensor

from ....diagnosis.tracing import Allocations
from ...checkers.python.functions import MatrixProducts, require_fit_for_a_model
from ...trial import Trial, Wrong, both_passes
from .mlp import hidden_bytes, hidden_tensors_kept, mlp_inputs

STUB = """\
class ChunkedMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w1, w2):
        return ...

    @staticmethod
    def backward(ctx, grad_y):
        return ...
"""

SOLUTION = """\
class ChunkedMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w1, w2):
        ctx.save_for_backward(x, w1, w2)
        # Return a new tensor. If a Function returns a view, `y += x` after it raises.
        y = x.new_empty(*x.shape[:-1], len(w2))
        for rows, out in zip(as_rows(x).split(64), as_rows(y).split(64), strict=True):
            out.copy_((rows @ w1.T).relu() @ w2.T)
        return y

    @staticmethod
    def backward(ctx, grad_y):
        x, w1, w2 = ctx.saved_tensors
        grad_w1, grad_w2, pieces = torch.zeros_like(w1), torch.zeros_like(w2), []
        for rows, grad in zip(as_rows(x).split(64), as_rows(grad_y).split(64), strict=True):
            a = (rows @ w1.T).relu()
            grad_h = torch.where(a > 0, grad @ w2, 0)
            grad_w1 += grad_h.T @ rows
            grad_w2 += grad.T @ a
            pieces.append(grad_h @ w1)
        return torch.cat(pieces).view(x.shape), grad_w1, grad_w2
"""


def reference(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    return (x @ w1.T).relu() @ w2.T


def _last_chunk_only(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    y = reference(x, w1.detach(), w2.detach()).reshape(-1, len(w2))
    start = (len(y) - 1) // 64 * 64
    y[start:] = reference(x.reshape(len(y), -1)[start:], w1, w2)
    return y.view(*x.shape[:-1], -1)


SUSPECTS = {
    "Only the last chunk counts. Every chunk used the weights, so add up their gradients.": (
        _last_chunk_only
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    mlp = trial.autograd_function(answer)
    situations = {
        "two whole chunks": (128,),
        "a last chunk that is not full": (149,),
        "less than one chunk": (5,),
        "sequences": (3, 47),
        "three batch dimensions": (3, 5, 7),
        "no batch dimension": (),
    }
    for situation, batch in situations.items():
        inputs = mlp_inputs(trial, *batch)
        trial.compare(mlp, reference, inputs, suspects=SUSPECTS, situation=situation)
    advice = "The numbers are right, but each iteration of the loop should handle 64 rows at once."
    trial.probe("loops", mlp, mlp_inputs(trial, 5), advice=advice)

    trial.trying("2 sequences of 761 tokens, and 301 hidden units")
    inputs = mlp_inputs(trial, 2, 761, sizes=(5, 301, 3))
    if hidden_tensors_kept(mlp, inputs) > 0.1:
        raise Wrong(
            "The numbers are right, but a hidden tensor or its mask is still held after forward, "
            "whole or in chunks. Save only the inputs, and recompute each chunk in backward."
        )
    with Allocations() as forward:
        mlp(*inputs.values())
    with Allocations() as both:
        both_passes(mlp, inputs.values())
    for name, allocations in (("forward", forward), ("backward", both)):
        if (share := allocations.peak / hidden_bytes(inputs)) > 0.75:
            raise Wrong(
                f"The numbers are right, but at its peak {name} holds {share:.1f} times the size "
                "of the hidden layer. Finish with each chunk of 64 rows before starting the next."
            )
    with MatrixProducts() as products:
        both_passes(mlp, inputs.values())
    if (rows := max((t.numel() // 301 for t in products.results), default=0)) > 64:
        raise Wrong(
            f"The numbers are right, but it works on {rows} rows at once, and the task allows 64. "
            "Merge the batch dimensions, and then cut the rows with `split(64)`."
        )
    inputs = mlp_inputs(trial, 3, 47)
    require_fit_for_a_model(mlp, inputs, trial)


NAME = "chunked-mlp"
HINTS = (
    "`as_rows(x).split(64)` gives the chunks, with a shorter one at the end if need be. Save "
    "only `x` and the weights. Make the output first, and copy each chunk's result into it.",
    "In backward, split `grad_y` in the same way, and recompute `a` for one chunk at a time.",
    "Join the chunks of `grad_x` with `torch.cat`. For each weight, start with a gradient of "
    "zeros, and add each chunk's gradient to it.",
)
PRAISE = "The gradients are right, and the whole hidden layer never exists in either pass."
