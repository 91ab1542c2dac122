from typing import Any

import torch

from ....diagnosis.tracing import OperatorCalls
from ...trial import Trial, Wrong, relative_error
from .layer_norm import EPS, compare_in_half, forbid_built_in_norms, normalise, require_eps, rstd_of

STUB = """\
def stable_norm(x):
    mean = x.mean(1, keepdim=True)
    var = x.var(1, correction=0, keepdim=True).float()
    return ((x - mean) * (var + 1e-6).rsqrt()).half()
"""

SOLUTION = """\
def stable_norm(x):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(1, keepdim=True)
    var = wide.var(1, correction=0, keepdim=True)
    return ((wide - mean) * (var + 1e-6).rsqrt()).to(x.dtype)
"""

SUSPECTS = {
    "`var` divides by C − 1 unless it is given `correction=0`.": (
        lambda x: (x - x.mean(1, keepdim=True)) * (x.var(1, keepdim=True) + EPS).rsqrt()
    ),
    "The mean and the variance are detached from the graph. The gradient must flow through both "
    "of them.": (lambda x: (x - x.detach().mean(1, keepdim=True)) * rstd_of(x.detach())),
}


def verify(answer: Any, trial: Trial) -> None:
    norm = trial.function(answer)
    half = trial.randn(3, 7, 2, 5, dtype=torch.float16)
    trial.compare(norm, normalise, {"x": trial.randn(3, 7, 2, 5)}, suspects=SUSPECTS)
    forbid_built_in_norms(norm, trial, half)
    compare_in_half(norm, normalise, {}, trial)

    trial.trying("a pixel whose channels are all equal")
    if not norm(torch.ones_like(half)).isfinite().all():
        raise Wrong("A variance of zero gives NaN. Keep the 1e-6 under the square root.")
    require_eps(norm, normalise, {}, trial)
    trial.trying("a float64 input")
    x = trial.randn(3, 7, 2, 5, dtype=torch.float64)
    if 1e-10 < relative_error(norm(x), normalise(x)) < 2e-7:
        raise Wrong(
            "A float64 input gets only float32's digits, so `gradcheck` would fail. `float()` "
            "also converts float64 down to float32. Convert only float16 and bfloat16."
        )
    trial.compare(norm, normalise, {"x": x})
    trial.trying("a float16 input, watching the dtypes on the way")
    with OperatorCalls() as calls:
        norm(half)
    if torch.float64 in calls.dtypes:
        raise Wrong(
            "The numbers are right, but a float16 input is worked on in float64, which most GPUs "
            "run far more slowly. float32 is enough."
        )


NAME = "float32-statistics"
HINTS = (
    "`var` returns a float16, which has already overflowed when `.float()` runs. Which tensor "
    "should you convert instead?",
    "Convert `x` once at the start, and use that copy everywhere, also for the mean. Convert "
    "the result to `x.dtype` at the very end.",
    "`torch.promote_types(x.dtype, torch.float32)` is float32 for both half types, and leaves "
    "float64 as it is.",
)
PRAISE = "It is right in all four dtypes, also for large inputs and for a large mean."
