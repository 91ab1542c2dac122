from typing import Any

import torch
from torch import Tensor

from ...checkers.python.registered import define
from ...trial import TRACE_SECONDS, Operator, Trial, Wrong, explaining

STUB = '''\
def define_track(name):
    @torch.library.custom_op(name, mutates_args=...)
    def track(x: Tensor, average: Tensor, steps: Tensor, rate: ...) -> None:
        """Move `average` the fraction `rate` of the way to the mean row of `x`."""
        gap = x.mean(0).sub_(average)
        average.add_(gap, alpha=rate)
        steps += 1

    return track
'''

SOLUTION = STUB.replace("args=...", 'args=("average", "steps")').replace("rate: ...", "rate: float")

_CAUSES = (
    "`add_` writes to `average`",
    "On a tensor `+=` works in place, so it writes to `steps`",
)


def _require_schema(schema: Any) -> None:
    if len(schema.arguments) != 4:
        raise Wrong("Keep the four arguments: `x`, `average`, `steps` and `rate`.")
    x, average, steps, rate = schema.arguments
    if x.is_write:
        raise Wrong(
            "`x` is only read. `sub_` changes the new tensor that `mean` made. If you declare a "
            "write to `x`, the compiler may copy it, and autograd treats a saved `x` as "
            "changed."
        )
    for argument, cause in zip((average, steps), _CAUSES, strict=True):
        if not argument.is_write:
            raise Wrong(f"{cause}. The schema does not say so, and the compiler trusts the schema.")
    if isinstance(rate.type, torch.TensorType):
        raise Wrong("Callers pass `rate` as a Python number, which a `Tensor` argument refuses.")
    if isinstance(rate.type, torch.IntType | torch.BoolType):
        raise Wrong("`rate` is a fraction such as 0.25, and this schema takes only whole numbers.")


def _two_steps(track: Operator, x: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    average, steps = start.clone(), torch.zeros((), dtype=torch.int64)
    track(x, average, steps, 0.25)
    track(2 * x, average, steps, 0.5)
    return average, steps


def verify(answer: Any, trial: Trial) -> None:
    # PyTorch goes on to list every type that it takes. A gap left as `...` is no mistake.
    cause = "A schema cannot express that annotation. Give `rate` one plain type."
    with explaining({"(?s)^(?!.*Ellipsis).*rate has unsupported type": cause}, ValueError):
        track = define(answer, trial)
    _require_schema(track._schema)
    x, start = trial.cpu_randn(7, 5), trial.cpu_randn(5)
    expected = start.lerp(x.mean(0), 0.25).lerp(2 * x.mean(0), 0.5)
    torch.compiler.reset()
    compiled = torch.compile(_two_steps, backend="aot_eager", fullgraph=True)
    for mode, run in {"eager": _two_steps, "compiled": compiled}.items():
        trial.trying(f"two {mode} calls")
        average, steps = run(track, x, start)
        if steps != 2 or not torch.allclose(average, expected, atol=1e-5):
            raise Wrong("`average` or `steps` ends up wrong. Leave the body as it was handed out.")


NAME = "library-schema"
HINTS = (
    "`sub_`, `add_` and `+=` all work in place. Which of them change an argument of `track`?",
    "`mutates_args` takes a tuple of argument names, as strings. The annotation of `rate` is "
    "the Python type of a number such as 0.25.",
)
PRAISE = "The schema declares exactly the two writes, and both still happen when compiled."
SECONDS = TRACE_SECONDS
