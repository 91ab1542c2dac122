"""Find a Python loop by counting work, and never by the clock."""

import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from torch import Tensor

from ....diagnosis.tracing import OperatorCalls, lines_run
from ...trial import Operator, Trial, Wrong, both_passes

# PyTorch may reshape or copy at one size and not at another. A loop adds far more than these.
_SPARE_CALLS, _SPARE_LINES = 8, 16


def _work(operator: Operator, args: Sequence[Any]) -> tuple[int, int]:
    """The operator calls, and the lines of Python, that both passes run."""
    with lines_run() as lines, OperatorCalls() as calls:
        both_passes(operator, args)
    return len(calls.names), sum(lines.values())


def _tensor_methods(operator: Operator, args: Sequence[Any]) -> set[str]:
    """Those that both passes call, including the ones that never reach the dispatcher."""
    methods = set()

    def on_call(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call" and isinstance(getattr(called, "__self__", None), Tensor):
            methods.add(called.__name__)

    profiler = sys.getprofile()
    sys.setprofile(on_call)
    try:
        both_passes(operator, args)
    finally:
        sys.setprofile(profiler)
    return methods


def require_no_loop(
    operator: Operator,
    small: Mapping[str, Any],
    large: Mapping[str, Any],
    trial: Trial,
    advice: str,
) -> None:
    """Refuse a loop, even one that the probe lets pass.

    Those run over tiles, a list or an array, inside `sum` or `map`, or up to an integer argument.
    Every dimension should be 20 or more longer in `large`, so that a loop along any one shows.
    """
    verdict = "The numbers are right, but"
    trial.probe("loops", operator, small, advice=f"{verdict} there is still a loop. {advice}")
    short, long = list(small.values()), list(large.values())
    trial.trying(f"a first argument of shape {tuple(short[0].shape)}, then {tuple(long[0].shape)}")
    few_calls, few_lines = _work(operator, short)
    many_calls, many_lines = _work(operator, long)
    if many_calls > few_calls + _SPARE_CALLS:
        raise Wrong(
            f"{verdict} there is still a loop: {few_calls:,} operator calls for a small input, and "
            f"{many_calls:,} for a larger one. {advice}"
        )
    if many_lines > few_lines + _SPARE_LINES:
        raise Wrong(
            f"{verdict} Python is still looping, out of the profiler's sight. It ran {few_lines:,} "
            f"lines for a small input, and {many_lines:,} for a larger one. {advice}"
        )
    if exits := sorted(_tensor_methods(operator, long) & {"tolist", "numpy", "apply_", "map_"}):
        raise Wrong(
            f"{verdict} the tensors leave PyTorch through `{exits[0]}`. On a GPU, Python will have "
            f"to wait for the device, and then copy them to the CPU. {advice}"
        )
