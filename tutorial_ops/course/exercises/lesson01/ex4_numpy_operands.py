from typing import Any

import torch

from ...trial import Trial, Wrong
from ..gelu import require_composed, tanh_gelu

STUB = """\
COEFFICIENTS = np.sqrt(2 / np.pi) * np.array([1, 0.044715])


def ported_gelu(x):
    powers = torch.stack([x, x**3], dim=-1)
    u = (COEFFICIENTS * powers).sum(-1)
    return 0.5 * x * (1 + np.tanh(u))
"""

SOLUTION = """\
COEFFICIENTS = np.sqrt(2 / np.pi) * np.array([1, 0.044715])


def ported_gelu(x):
    powers = torch.stack([x, x**3], dim=-1)
    coefficients = torch.as_tensor(COEFFICIENTS, dtype=x.dtype, device=x.device)
    u = (coefficients * powers).sum(-1)
    return 0.5 * x * (1 + torch.tanh(u))
"""

SUSPECTS = {
    "The gradient treats the tanh as a constant. `detach()` removes the error, but it also "
    "cuts the graph. Use `torch.tanh` instead of NumPy's.": lambda x: (
        x * (tanh_gelu(x) / x).detach()
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    gelu, x = trial.function(answer), trial.randn(5, 7, scale=2)
    if getattr(gelu(x), "dtype", None) == torch.float64:
        raise Wrong(
            "A float32 input comes out as float64. NumPy's arrays are float64 by default, and a "
            "float32 tensor times a float64 tensor gives float64. Convert the constants to the "
            "dtype of `x`."
        )
    trial.compare(gelu, tanh_gelu, {"x": x}, suspects=SUSPECTS)
    half = trial.randn(3, 5, dtype=torch.float16)
    trial.compare(gelu, tanh_gelu, {"x": half}, suspects=SUSPECTS)
    trial.trying("`x` on the meta device, which stands for any device but the CPU")
    gelu(x.detach().to("meta"))
    require_composed(gelu, trial)


NAME = "numpy-operands"
HINTS = (
    "The function mixes NumPy with a tensor on two lines. Call `ported_gelu(x)` yourself, and the "
    "error will show you one of them.",
    "Do not use `detach()`, even if an error suggests it. Turn the constants into a tensor, "
    "instead of turning `x` into an array.",
    "`torch.as_tensor(COEFFICIENTS, dtype=x.dtype, device=x.device)` fixes one place, and "
    "`torch.tanh` the other.",
)
PRAISE = "The gradient is right, and the result keeps its input's dtype and device."
