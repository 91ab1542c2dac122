import math
from collections.abc import Callable
from typing import Any

from ...trial import Trial, Unfinished, Wrong

STUB = """\
def least_seconds(n, itemsize, forward_flops, backward_flops, peak, bandwidth):
    forward = ...
    backward = ...
    return forward + backward
"""

SOLUTION = STUB.replace(
    "forward = ...", "forward = max(n * forward_flops / peak, 2 * n * itemsize / bandwidth)"
).replace(
    "backward = ...", "backward = max(n * backward_flops / peak, 3 * n * itemsize / bandwidth)"
)

# Both passes bound by memory, both by arithmetic, and one of each, either way round.
MACHINES_AND_OPERATORS = (
    (1_000_003, 4, 3, 5, 170e9, 23e9),
    (70_001, 2, 41, 67, 90e9, 31e9),
    (500_009, 8, 11, 290, 130e9, 19e9),
    (300_007, 2, 83, 7, 110e9, 29e9),
)


def _model(
    combine: Callable[[float, float], float] = max, tensors: tuple[int, int] = (2, 3), size: int = 0
) -> Callable[..., float]:
    def seconds(n: int, itemsize: int, *rest: float) -> float:
        *flops, peak, bandwidth = rest
        return sum(
            combine(n * each / peak, count * n * (size or itemsize) / bandwidth)
            for each, count in zip(flops, tensors, strict=True)
        )

    return seconds


def _as_one_kernel(n: int, itemsize: int, *rest: float) -> float:
    *flops, peak, bandwidth = rest
    return max(n * sum(flops) / peak, 5 * n * itemsize / bandwidth)


SUSPECTS = {
    "It takes one maximum for both passes. The passes run one after the other, so each needs its "
    "own maximum.": (_as_one_kernel),
    "It counts only the arithmetic. With few FLOPs, moving the bytes takes longer.": (
        _model(lambda arithmetic, _: arithmetic)
    ),
    "It adds the time for arithmetic to the time for memory. A processor does both at once.": (
        _model(lambda a, b: a + b)
    ),
    "It takes the shorter of the two times. A pass must finish both its arithmetic and its "
    "memory accesses, so take the longer time.": _model(min),
    "It counts only the memory. With enough FLOPs, arithmetic takes longer.": (
        _model(lambda _, memory: memory)
    ),
    "Backward moves three tensors: it needs the saved input as well as the incoming gradient.": (
        _model(tensors=(2, 2))
    ),
    "Forward moves only two tensors. Saving the input keeps a reference to it, and copies "
    "nothing.": (_model(tensors=(3, 3))),
    "It counts what is read, and not the result that is written.": _model(tensors=(1, 2)),
    "Your function should count bytes, but it counts elements. Use `itemsize`.": _model(size=1),
    "It assumes that every element has four bytes. Use `itemsize`.": _model(size=4),
}


def verify(answer: Any, trial: Trial) -> None:
    least_seconds, results = trial.function(answer), []
    for arguments in MACHINES_AND_OPERATORS:
        trial.trying(f"least_seconds{arguments}")
        results.append(least_seconds(*arguments))
        if results[-1] is ...:
            raise Unfinished
        if results[-1] is None:
            raise Wrong("It returned None. Is a `return` missing?")
        if isinstance(results[-1], tuple | list):
            raise Wrong("Return one number: the time of forward plus that of backward.")

    def disagreements(model: Callable[..., float]) -> list[tuple[Any, float]]:
        pairs = zip(MACHINES_AND_OPERATORS, results, strict=True)
        return [
            (given, got)
            for given, got in pairs
            if not math.isclose(got, model(*given), rel_tol=1e-5)
        ]

    for arguments, result in disagreements(_model())[:1]:
        trial.trying(f"least_seconds{arguments}")
        cause = next(
            (cause for cause, model in SUSPECTS.items() if not disagreements(model)),
            "For each pass, divide its FLOPs by `peak`, and divide its bytes by `bandwidth`.",
        )
        raise Wrong(
            f"It gives {result:.3g} s, and the bound is {_model()(*arguments):.3g} s. {cause}"
        )


NAME = "roofline-bound"
HINTS = (
    "List the tensors that each pass reads or writes. What does GELU's backward need, besides "
    "the incoming gradient?",
    "Forward moves `x` and `y`. Backward moves the incoming gradient, `x` and the result. Each "
    "is `n * itemsize` bytes.",
    "A pass takes at least `max(FLOPs / peak, bytes / bandwidth)`.",
)
PRAISE = "The time is right for both memory-bound and compute-bound passes."
