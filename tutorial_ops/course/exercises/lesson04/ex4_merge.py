from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....diagnosis.tensors import percent
from ...trial import Operator, Trial, Wrong, relative_error

STUB = """\
def merge(n_a, mean_a, m2_a, n_b, mean_b, m2_b):
    return ...  # the mean and the m2 of both groups together
"""

SOLUTION = """\
def merge(n_a, mean_a, m2_a, n_b, mean_b, m2_b):
    delta = mean_b - mean_a
    share = n_b / (n_a + n_b)
    return mean_a + delta * share, m2_a + m2_b + delta * delta * n_a * share
"""


def _merging(
    share: Callable[[int, int], float] = lambda a, b: b / (a + b),
    between: Callable[[int, int, Tensor], Any] = lambda a, b, d: d * d * a * b / (a + b),
    divisor: Callable[[int], int] = lambda n: 1,
) -> Operator:
    """A merge, which is the right one unless a part of it is replaced."""

    def merge(
        n_a: int, mean_a: Tensor, m2_a: Tensor, n_b: int, mean_b: Tensor, m2_b: Tensor
    ) -> tuple[Tensor, Tensor]:
        delta = mean_b - mean_a
        m2 = m2_a + m2_b + between(n_a, n_b, delta)
        return mean_a + delta * share(n_a, n_b), m2 / divisor(n_a + n_b)

    return merge


SUSPECTS = {
    "The groups differ in size, so their means do not count equally.": _merging(lambda a, b: 0.5),
    "The weights are swapped. The mean should move from `mean_a` towards `mean_b` by the "
    "fraction `n_b / (n_a + n_b)`.": _merging(lambda a, b: a / (a + b)),
    "Each m2 is measured from its own group's mean. The joint m2 also needs a term for the "
    "distance between the two means.": _merging(between=lambda a, b, d: 0),
    "Your term for the distance between the means is right only for a group of one. Group b has "
    "`n_b` values, and each of them adds that much.": (
        _merging(between=lambda a, b, d: d * d * a / (a + b))
    ),
    "The squared distance between the means needs a factor that depends on both counts.": _merging(
        between=lambda a, b, d: d * d
    ),
    "The distance between the means has to be squared.": _merging(
        between=lambda a, b, d: d * a * b / (a + b)
    ),
    "This is the variance. m2 is the sum of squares, not yet divided by the count.": _merging(
        divisor=lambda n: n
    ),
}


def _groups(trial: Trial, counts: tuple[int, int], offset: float) -> dict[str, Any]:
    """The arguments of `merge`, for two groups of values at each of 5 × 7 pixels."""
    arguments: dict[str, Any] = {}
    for name, n in zip("ab", counts, strict=True):
        x = offset + trial.randn(n, 5, 7, requires_grad=False)
        m2 = x.var(0, correction=0) * n
        arguments |= {f"n_{name}": n, f"mean_{name}": x.mean(0), f"m2_{name}": m2}
    return arguments


def verify(answer: Any, trial: Trial) -> None:
    merge, right = trial.function(answer), _merging()
    for counts in [(3, 8), (13, 1), (1, 6)]:
        trial.compare(
            merge,
            right,
            _groups(trial, counts, offset=0),
            suspects=SUSPECTS,
            outputs=("mean", "m2"),
            situation=f"groups of {counts[0]} and {counts[1]}",
        )
    trial.trying("float32 values of about 4,444 with a spread of 1")
    arguments = list(_groups(trial, (5, 12), offset=4444).values())
    wide = [value.to(torch.float64) if isinstance(value, Tensor) else value for value in arguments]
    _, expected = right(*wide)
    if not (error := relative_error(merge(*arguments)[1], expected)) < 0.01:
        raise Wrong(
            f"The algebra is right, but here `m2` is off by {percent(error)}: squares of the means "
            "cancel. Subtract the means first, and square only their difference."
        )


NAME = "welford-merge"
HINTS = (
    "Let δ be `mean_b - mean_a`. The joint mean lies between the two means. How far is it from "
    "each of them, in terms of δ and the counts?",
    "Measured from the joint mean μ, group a has the sum of squares `m2_a` + `n_a`·(`mean_a` "
    "− μ)², and group b likewise. Add the two.",
    "With n = `n_a + n_b`, the distances are δ·`n_b`/n and δ·`n_a`/n, and the two extra "
    "terms come to δ²·`n_a`·`n_b`/n.",
)
PRAISE = "It is right for groups of different sizes, and it stays accurate for a large mean."
