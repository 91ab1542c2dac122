from typing import Any

import torch
from torch import Tensor

from ...trial import Trial, Wrong, fresh

STUB = """\
def rank_loss(losses, real, total, ranks):
    return ...
"""

SOLUTION = STUB.replace("...", "(losses * real).sum() * ranks / total")


def _reference(losses: Tensor, real: Tensor, total: int, ranks: int) -> Tensor:
    return (losses * real).sum() * ranks / total


SUSPECTS = {
    "This is the mean of the rank's own tokens, so a token counts for more on a rank with few.": (
        lambda losses, real, total, ranks: (losses * real).sum() / real.sum()
    ),
    "The ranks' losses add up to the right one, but DDP averages their gradients.": (
        lambda losses, real, total, ranks: (losses * real).sum() / total
    ),
    "DDP already divides by the number of ranks. Undo that, instead of doing it again.": (
        lambda losses, real, total, ranks: (losses * real).sum() / total / ranks
    ),
    "The padding is counted too. Only the tokens where `real` is True belong in the sum.": (
        lambda losses, real, total, ranks: losses.sum() * ranks / total
    ),
    "This is the mean of all of `losses`. It ignores how many tokens the other ranks have.": (
        lambda losses, real, total, ranks: losses.mean()
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    rank_loss = trial.function(answer)
    for lengths, total, ranks in (((7, 2, 4), 41, 2), ((1, 6), 53, 5)):
        real = (torch.arange(7) < torch.tensor(lengths)[:, None]).to(trial.device)
        losses = trial.randn(*real.shape, requires_grad=False).abs().requires_grad_()
        inputs = {"losses": losses, "real": real, "total": total, "ranks": ranks}
        situation = f"{sum(lengths)} of the {total} tokens, on one of {ranks} ranks"
        trial.compare(rank_loss, _reference, inputs, suspects=SUSPECTS, situation=situation)

    trial.trying("a rank that has nothing but padding")
    losses = fresh(losses)
    loss = rank_loss(losses, torch.zeros_like(real), total, ranks)
    if isinstance(loss, Tensor) and loss.requires_grad:
        loss.backward()
    if losses.grad is None:
        raise Wrong(
            "Backward from this loss does not reach `losses`, so it would not reach the model, and "
            "the other ranks would wait for its gradients. Compute the zero from `losses`."
        )
    if loss.item() != 0:
        raise Wrong(
            f"The loss is {loss.item():g}, and should be 0. A mean of no tokens is NaN, and the "
            "average would carry that to every rank. Use a sum."
        )
    if losses.grad.any():
        raise Wrong(
            f"The loss is 0, but the gradient of `losses` holds {losses.grad.abs().max():g}, and "
            "the average would carry that to every rank. Do not divide by this rank's own count."
        )


NAME = "rank-loss"
HINTS = (
    "In one process, each real token's loss has the weight 1 / `total`. Suppose that this "
    "rank gives a token the weight w. What is its weight after DDP averages the ranks?",
    "After the average, the token's weight is w / `ranks`. That must equal 1 / `total`.",
    "Sum the losses where `real` is True, and multiply by `ranks / total`.",
)
PRAISE = "Every token has the same weight as in one process, even if a rank has only padding."
