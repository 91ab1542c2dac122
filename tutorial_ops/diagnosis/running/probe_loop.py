"""Run the probes in the current process, and send out what they find as they go."""

import contextlib
import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...isolation import Send
from ...isolation.limits import refuse_huge_allocations
from ..advice import in_brief
from ..calling.conditions import ContextLost, controlled, on_import, require_context
from ..calling.operator_under_test import OperatorUnderTest
from ..calling.runner import OutOfTime, Runner, Untried
from ..kernels import checking
from ..kinds import OF_BACKWARD
from ..probes import PROBES, Probe
from ..report import Finding
from .first_calls import BadInput, prepare

_HEADROOM = 1_500_000_000  # bytes
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Started:
    probe: str


@dataclass(frozen=True)
class Skipped:
    kind: str
    reason: str


def manage_memory(tested: OperatorUnderTest) -> None:
    """For a child process: reuse freed memory, and let a misjudged size fail to allocate."""
    if sys.platform == "linux" and tested.given.device.type == "cpu":
        # Otherwise each large tensor is fresh pages, which are slow to fault in.
        if tune := getattr(ctypes.CDLL(None), "mallopt", None):
            tune(_M_MMAP_THRESHOLD, 32 << 20)
            tune(_M_TRIM_THRESHOLD, 256 << 20)
        refuse_huge_allocations(_HEADROOM + 400 * tested.given.elements)


def _traced(runner: Runner, finding: Finding) -> Finding | None:
    """`finding` with any cause that its own error names, or None if it is reported already."""
    if any(error in finding.what for error in runner.memory_errors):
        return finding if finding.kind.startswith("noncontiguous") else None
    if "modified by an inplace operation" in finding.what and "mutates-input" in runner.found:
        return replace(finding, cause="mutates-input")
    return finding


def unfinished(error: BaseException) -> str:
    """Why a trial that ended with `error` is listed as skipped."""
    if isinstance(error, Untried):
        return str(error)
    return f"the trial could not be finished ({in_brief(error)})"


def _run(runner: Runner, probe: Probe, send: Send) -> None:
    reason = ""
    if not runner.base.wanted and probe.kinds and set(probe.kinds) <= set(OF_BACKWARD):
        return
    try:
        if probe.compares and not runner.repeats:
            raise Untried("its result changes from call to call, even with the same seed")
        runner.seconds_left = probe.seconds
        for finding in probe.run(runner):
            require_context(runner.base.device)
            if traced := _traced(runner, finding):
                runner.found.add(traced.kind)
                send(traced)
    except OutOfTime:
        reason = "it is too slow for all the trials"
    except Exception as error:  # one probe's trouble must not cost the others' findings
        reason = unfinished(error)
    require_context(runner.base.device)
    for kind in probe.kinds if reason else ():
        if runner.base.wanted or kind not in OF_BACKWARD:
            runner.skip(kind, reason)


def _run_all(runner: Runner, names: Sequence[str], shrink: bool, send: Send) -> None:
    try:
        prepare(runner, shrink)
    except BadInput:
        raise
    except Exception as error:
        require_context(runner.base.device)
        send(Untried(unfinished(error)))
        return
    try:
        for name in names:
            send(Started(name))
            _run(runner, PROBES[name], send)
    finally:
        runner.caches.empty()  # this may be the user's process, and they hold a probe's values


def run_probes(
    tested: OperatorUnderTest,
    names: Sequence[str],
    shrink: bool,
    send: Send,
    last_crash: str = "",
    *,
    check_kernels: bool = False,
) -> None:
    """Sends each `Step`, `Started`, `Finding` and `Skipped`; at the end, any reason to stop."""
    tested.include_held_tensors()
    if not any(tested.given.tensors()):
        send(BadInput("There is nothing to try: `args` has no dense tensor, and `fn` holds none."))
        return
    runner = Runner(tested, send, lambda kind, reason: send(Skipped(kind, reason)), report=send)
    runner.last_crash = last_crash
    kernels = checking(runner.launches) if check_kernels else contextlib.nullcontext()
    with controlled(tested), on_import(runner.pulse), kernels:
        try:
            _run_all(runner, names, shrink, send)
        except (BadInput, ContextLost) as ending:
            send(ending)
