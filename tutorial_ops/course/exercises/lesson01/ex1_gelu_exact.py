import math
from typing import Any

import torch
import torch.nn.functional as F

from ...trial import Trial
from ..gelu import require_composed, tanh_gelu

STUB = """\
def exact_gelu(x):
    cdf = ...
    return x * cdf
"""

SOLUTION = STUB.replace("...", "0.5 * (1 + torch.erf(x / math.sqrt(2)))")

SUSPECTS = {
    "The argument of `erf` is x / √2, and yours is x itself.": (
        lambda x: 0.5 * x * (1 + torch.erf(x))
    ),
    "The argument of `erf` is divided by √2, and yours is multiplied by it.": (
        lambda x: 0.5 * x * (1 + torch.erf(x * math.sqrt(2)))
    ),
    "Φ goes from 0 to 1, but 1 + erf goes from 0 to 2, so the half is missing.": (
        lambda x: 2 * F.gelu(x)
    ),
    "This is the tanh approximation. Use `torch.erf` for the exact gate.": tanh_gelu,
}


def verify(answer: Any, trial: Trial) -> None:
    gelu = trial.function(answer)
    for shape in [(7, 13), (2, 3, 5)]:
        trial.compare(gelu, F.gelu, {"x": trial.randn(*shape, scale=2)}, suspects=SUSPECTS)
    require_composed(gelu, trial)


NAME = "gelu-exact"
HINTS = (
    "`cdf` is Φ(x), the formula just above the cell. `torch.erf` works on a whole tensor.",
    "Use `math.sqrt(2)` for √2, because `torch.sqrt` accepts only tensors.",
    "Start from `torch.erf(x / math.sqrt(2))`, which goes from −1 to 1. Add 1 and then halve the "
    "result, so that it goes from 0 to 1.",
)
PRAISE = "Values and gradient match PyTorch's GELU, and you wrote no derivative."
