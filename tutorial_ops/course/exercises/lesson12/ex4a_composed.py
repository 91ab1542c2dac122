from typing import Any

import torch

from ...trial import Trial, Wrong, relative_error
from .swiglu import both_passes, compare_operator, draw, forward, require_extremes

STUB = """\
def swiglu_composed(gate, up):
    return ...
"""

SOLUTION = """\
def swiglu_composed(gate, up):
    wide = gate.to(torch.promote_types(gate.dtype, torch.float32))
    return (wide * torch.sigmoid(wide) * up).to(gate.dtype)
"""


def verify(answer: Any, trial: Trial) -> None:
    swiglu = trial.function(answer)
    compare_operator(trial, swiglu, torch.float32, torch.float16)
    trial.trying("float64")
    gate, up = draw(trial, 3, 5, dtype=torch.float64, requires_grad=False).values()
    if 1e-12 < relative_error(swiglu(gate.clone(), up.clone()), forward(gate, up)) < 1e-5:
        raise Wrong("It has lost digits: `float()` rounds a float64 input to float32.")
    compare_operator(trial, swiglu, torch.float64)
    because = "You will use that kernel in step 3. Write the formula out."
    trial.forbid({"silu"}, swiglu, *draw(trial, 3, 5).values(), because=because)
    require_extremes(trial, both_passes(swiglu), torch.float16)


NAME = "swiglu-composed"
HINTS = (
    "`torch.sigmoid` and its gradient are finite for any input, but `exp` can overflow.",
    "Autograd's backward multiplies `grad`, `up` and `gate` before it comes to the sigmoid's "
    "slope. Which dtype can hold 300 × 300 × 300?",
    "Convert `gate` to `torch.promote_types(gate.dtype, torch.float32)`, which leaves float64 "
    "alone, and convert the result back.",
)
PRAISE = "Right in three dtypes, and finite where a product would overflow float16."
