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
    "The gradient treats the tanh as a constant. `detach()` silences NumPy's complaint by cutting "
    "the graph: the tanh has to be torch's.": lambda x: x * (tanh_gelu(x) / x).detach(),
}


def verify(answer: Any, trial: Trial) -> None:
    gelu, x = trial.function(answer), trial.randn(5, 7, scale=2)
    if getattr(gelu(x), "dtype", None) == torch.float64:
        raise Wrong(
            "A float32 input comes out as float64. NumPy's arrays are float64, and a tensor made "
            "from one promotes everything that it touches. Give it the dtype of `x`."
        )
    trial.compare(gelu, tanh_gelu, {"x": x}, suspects=SUSPECTS)
    half = trial.randn(3, 5, dtype=torch.float16)
    trial.compare(gelu, tanh_gelu, {"x": half}, suspects=SUSPECTS)
    trial.trying("`x` on the meta device, which stands for any device but the CPU")
    gelu(x.detach().to("meta"))
    require_composed(gelu, trial)


NAME = "numpy-operands"
HINTS = (
    "NumPy meets a tensor in two places. Call `ported_gelu(x)` yourself to find the first.",
    "Do not use `detach()`, whatever the error suggests. Bring the constants to torch, "
    "not the tensor to NumPy.",
    "`torch.as_tensor(COEFFICIENTS, dtype=x.dtype, device=x.device)` fixes one place, and "
    "`torch.tanh` the other.",
)
PRAISE = "The gradient is right, and the result keeps its input's dtype and device."
