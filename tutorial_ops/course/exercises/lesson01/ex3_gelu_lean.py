import math
from typing import Any

import torch
from torch import Tensor

from ....bench import saved_bytes
from ...trial import Trial, Wrong
from ..gelu import require_composed, tanh_gelu

STUB = """\
def lean_gelu(x):
    return ...
"""

SOLUTION = """\
def lean_gelu(x):
    u = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return x * torch.sigmoid(2 * u)
"""


def _u(x: Tensor) -> Tensor:
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


SUSPECTS = {
    "This is x·σ(u), and the identity has σ(2u).": lambda x: x * torch.sigmoid(_u(x)),
    "σ(2u) equals ½(1 + tanh u), so it already includes the half. Remove the factor 0.5.": (
        lambda x: 0.5 * tanh_gelu(x)
    ),
    "x·σ(1.702x) is a different approximation of GELU. Use the u that contains x³.": (
        lambda x: x * torch.sigmoid(1.702 * x)
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    gelu, x = trial.function(answer), trial.randn(11, 13, scale=2)
    trial.compare(gelu, tanh_gelu, {"x": x}, suspects=SUSPECTS)
    require_composed(gelu, trial)
    count = round(saved_bytes(lambda: gelu(x)) / x.nbytes)  # a saved constant does not count
    if count > 2:
        calls = trial.calls(gelu, x)
        if "sigmoid" in calls:
            advice = (
                "A product of two tensors saves both tensors, so look at how you form the cube and "
                "the last product."
            )
        elif "tanh" in calls:
            advice = (
                "`tanh` saves its result, and the last product also saves 1 + tanh. With "
                "`sigmoid`, the two nodes would save the same tensor."
            )
        elif "exp" in calls:
            advice = (
                "A sigmoid that is spelt out with `exp` saves its intermediate results. "
                "`torch.sigmoid` is one node, and saves only its output."
            )
        else:
            advice = "`plots.graph` shows which nodes save them."
        raise Wrong(
            f"The numbers are right, but it saves {count} tensors the size of `x`, and 2 are "
            f"enough. {advice}"
        )


NAME = "gelu-lean"
HINTS = (
    "Replace ½(1 + tanh u) in the formula by σ(2u). GELU is then `x` times one sigmoid.",
    "`sigmoid` saves its own result, and the last product saves that same tensor and `x`. That "
    "makes two. Draw your graph with `plots.graph` to see whether it saves any others.",
    "`x**3` saves only `x`, which the last product saves anyway. `x * x * x` also saves `x * x`.",
)
PRAISE = "The same function, and it saves only two tensors the size of `x`."
