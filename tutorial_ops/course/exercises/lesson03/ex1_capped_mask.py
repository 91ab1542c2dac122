import math
from typing import Any

import torch
from torch import Tensor

from ...checkers.python.functions import require_any_dtype
from ...checkers.python.loops import require_no_loop
from ...trial import Trial, Wrong, explaining

STUB = """\
def capped_backward(grad, h):
    uncapped = ...  # the gradient if there were no cap at 6
    return ...
"""

SOLUTION = """\
def capped_backward(grad, h):
    uncapped = torch.where(h > 0, grad, 0.1 * grad)
    return torch.where(h < 6, uncapped, 0)
"""


def reference(grad: Tensor, h: Tensor) -> Tensor:
    return torch.where(h >= 6, 0, torch.where(h > 0, grad, 0.1 * grad))


SUSPECTS = {
    "The cap is missing. Where `h` is 6 or more, the gradient must be 0.": (
        lambda grad, h: torch.where(h > 0, grad, 0.1 * grad)
    ),
    "The leak is missing. Where `h` is 0 or less, the result must be `0.1 * grad`.": (
        lambda grad, h: grad * ((h > 0) & (h < 6))
    ),
    "Below 0 this returns the slope, 0.1. It still has to multiply `grad`.": (
        lambda grad, h: torch.where(h < 6, torch.where(h > 0, grad, 0.1), 0)
    ),
    "This returns only the slopes. Multiply each slope by its element of `grad`.": (
        lambda grad, h: reference(torch.ones_like(grad), h)
    ),
    "A mask was made from `grad`. The loop's `if` tests `h`, so make the masks from `h`.": (
        lambda grad, h: torch.where(h < 6, torch.where(grad > 0, grad, 0.1 * grad), 0)
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    backward = trial.function(answer)

    def draw(*shape: int) -> dict[str, Tensor]:
        grad, h = (trial.randn(*shape, scale=s, requires_grad=False) for s in (1, 6))
        return {"grad": grad, "h": h}

    cause = (
        "Python tried to turn a whole mask into one yes or no. `if`, `and`, `or` and `0 < h < "
        "6` all do that. Combine masks with `&` and `|`, and select values with `torch.where`."
    )
    with explaining({"Boolean value of Tensor": cause}):
        for shape in ((7, 13), (3, 5, 7), (29,)):
            trial.compare(backward, reference, draw(*shape), suspects=SUSPECTS)

    def at(grad: float, h: float) -> float:
        trial.trying(f"`grad` = {grad:g} where `h` = {h:g}")
        inputs = draw(3, 5)
        inputs["grad"][1, 2], inputs["h"][1, 2] = grad, h
        return backward(*inputs.values())[1, 2].item()

    for corner, slope in ((0, 0.1), (6, 0)):
        if not math.isclose(found := at(1, corner), slope, abs_tol=1e-6):
            raise Wrong(
                f"At exactly {corner} the loop uses the slope {slope:g}, and yours is {found:g}. "
                "Check where the loop has `<` and where it has `<=`."
            )
    if at(math.inf, 7) != 0:
        raise Wrong(
            "Above the cap, the loop writes 0 even if the gradient is infinite. Your version does "
            "not. Remember that infinity times 0 is NaN. Select the zeros with `torch.where`, "
            "instead of multiplying by a mask."
        )
    for h in (-1, 3):
        if (found := at(math.inf, h)) != math.inf:
            raise Wrong(
                f"Below the cap the loop lets an infinite gradient through, and yours gives "
                f"{found:g}. Choose each branch with `torch.where`, not by a product with a mask."
            )
    trial.probe("input layouts", backward, draw(3, 5))
    require_no_loop(backward, draw(3, 5), draw(29, 31), trial, "Compare all of `h` at once.")
    require_any_dtype(backward, draw(3, 5), trial)


NAME = "capped-mask"
HINTS = (
    "One `torch.where` chooses between two values. For three branches, use it twice.",
    "Both alternatives of a `torch.where` may be tensors, such as `grad` and `0.1 * grad`.",
    "First choose by `h > 0`. Then keep that result where `h < 6`, and put 0 elsewhere.",
)
PRAISE = "It agrees with the loop, also at 0 and 6, and its number of calls is fixed."
