"""Run the probes in a child process, and carry on in another after a crash or a hang."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from ...isolation import CannotIsolate, Ended, Send, in_place, isolated
from ..calling.conditions import ContextLost
from ..calling.operator_under_test import OperatorUnderTest
from ..calling.runner import Step, Untried
from ..kinds import KINDS
from ..memory_errors import chain
from ..probes import PROBES
from ..report import Finding, Report, fold
from .first_calls import BadInput
from .probe_loop import Skipped, Started, manage_memory, run_probes, unfinished

HANG_SECONDS = 10.0
_MOST_REASONS = 2


def _probe_in_child(
    tested: OperatorUnderTest, names: list[str], shrink: bool, last_crash: str, send: Send
) -> None:
    def forward(event: Any) -> None:
        send(event)
        if isinstance(event, Started):
            manage_memory(tested)  # not sooner, since the first call may start a compiler

    torch.set_num_threads(1)  # as a forked child has, so that both kinds give one report
    run_probes(tested, names, shrink, forward, last_crash, check_kernels=True)


class Diagnosis:
    """What has been found so far, and which probes are still to run."""

    def __init__(self, tested: OperatorUnderTest, skip: set[str]) -> None:
        self.tested, self.skip = tested, skip
        self.waiting = [name for name, probe in PROBES.items() if not skip.issuperset(probe.kinds)]
        self.findings: list[Finding] = []
        self.reasons: dict[str, list[str]] = {kind: ["you asked to skip it"] for kind in skip}
        self.probe: str | None = None  # None while the first calls are made
        self.step = Step("", by_reference=False, larger=False)
        self.shrink = True
        self.has_begun = False  # whether any probe has started, in any process

    def note(self, kinds: Iterable[str], reason: str) -> None:
        for kind in kinds:
            if kind not in self.skip and reason not in self.reasons.setdefault(kind, []):
                self.reasons[kind].append(reason)

    def receive(self, event: Any) -> None:
        if isinstance(event, BadInput | ContextLost | Untried):
            raise event
        if isinstance(event, Step):
            self.step = event
        elif isinstance(event, Started):
            self.probe, self.has_begun = event.probe, True
            self.waiting.remove(event.probe)
        elif isinstance(event, Skipped):
            self.note([event.kind], event.reason)
        else:
            self.findings.append(event)

    def give_up(self, names: Iterable[str], reason: str) -> None:
        for name in list(names):
            self.note(PROBES[name].kinds, reason)
            self.waiting.remove(name)

    def blame(self, end: Finding) -> None:
        """Hold the way in which a child ended against the operator."""
        step, kinds = self.step, PROBES[self.probe].kinds if self.probe else ()
        layout = step.layout if end.kind != "hang" else ""
        if layout:
            verb = "crashes" if end.kind == "crash" else "fails"
            what = f"It {verb} in this layout, and not with a dense copy of the same values."
            self.findings.append(Finding(layout, what, step.tried))
        self.note(set(kinds) - {end.kind}, f"a {end.kind} cut the trials short")
        self.findings.append(replace(end, tried=step.tried, cause=layout))
        if self.probe == "hostile" and end.kind == "crash" and self.tested.reference is not None:
            self.waiting.append("last crash")

    def lost(self, end: Finding) -> None:
        """Account for a child that ended early, and decide what is still worth trying."""
        step, probe = self.step, PROBES[self.probe] if self.probe else None
        is_first = not self.has_begun and not self.findings
        if step.by_reference and is_first:
            raise BadInput(f"`reference` fails before any trial. {end.what}")
        # A failed assertion is how a GPU kernel refuses its input.
        refused = "device-side assert" in end.what
        if refused and is_first and not self.shrink:
            raise BadInput(f"`fn` raises on the given args. {end.what}")
        shared = [f for f in self.findings if (f.kind, f.tried) == (end.kind, step.tried)]
        if self.probe == "last crash" and step.by_reference and shared:
            self.findings.remove(shared[-1])
            self.note(["crash"], f"it crashes, and so does the reference, with {step.tried}")
        elif refused or step.by_reference or (end.kind == "hang" and (step.larger or step.watched)):
            who = "the reference" if step.by_reference else "it"
            self.note(probe.kinds if probe else (), f"{who} did not finish with {step.tried}")
        else:
            self.blame(end)
        hangs = sum(finding.kind == "hang" for finding in self.findings)
        if not probe and self.shrink and end.kind != "hang":
            self.shrink = False  # it may have been the smaller example that did it
        elif not probe or hangs > 1 or (hangs and not probe.extreme):
            self.give_up(self.waiting, f"a {end.kind} cut the trials short")
        elif hangs:
            self.give_up((n for n in self.waiting if PROBES[n].extreme), "it would hang again")

    def _run_here(self, why: CannotIsolate) -> None:
        self.note(("crash", "hang"), f"it was run in this process, since {why}")
        self.waiting = [name for name in self.waiting if name not in ("hostile", "last crash")]
        job = functools.partial(
            run_probes, self.tested, list(self.waiting), self.shrink, check_kernels=True
        )
        try:
            in_place(job, self.receive, seconds=HANG_SECONDS)
        except Ended as end:
            self.lost(Finding(end.kind, end.describe()))
        except (ContextLost, RuntimeError) as error:  # restoring the GPU's state raises as well
            if not (lost := next((e for e in chain(error) if isinstance(e, ContextLost)), None)):
                raise
            advice = "Restart Python to use the GPU again."
            if not self.step.by_reference and "device-side assert" not in str(lost):
                self.blame(Finding("memory-error", f"A kernel failed with {lost}. {advice}"))
            raise Untried(f"the GPU reported {lost}. {advice}") from None

    def _attempt(self) -> None:
        """Run the waiting probes, until they are done or their process is lost."""
        names, last_crash = list(self.waiting), self.step.tried
        job = functools.partial(_probe_in_child, self.tested, names, self.shrink, last_crash)
        try:
            # What the operator prints, it prints hundreds of times.
            isolated(job, self.receive, seconds=HANG_SECONDS, show=lambda text: None)
        except Ended as end:
            # Passing a limit on memory or output, at a size that the user did not ask for.
            too_much = end.reason.startswith("more than") or end.reason == "SIGKILL"
            if too_much and self.probe and self.step.larger:
                reason = f"it was stopped ({end.reason}) with {self.step.tried}"
                self.note(PROBES[self.probe].kinds, reason)
            else:
                self.lost(Finding(end.kind, end.describe()))
        except ContextLost as error:
            self.lost(Finding("memory-error", f"A kernel failed with {error}"))
        except CannotIsolate as why:
            self._run_here(why)

    def run(self) -> Report:
        while True:
            self.probe = None
            try:
                self._attempt()
            except BadInput as error:
                if not self.has_begun:
                    raise ValueError(str(error)) from None
                self.give_up(self.waiting, str(error))
            except Exception as error:  # a fault in this tool must not cost what it has found
                reason = unfinished(error)
                self.note(PROBES[self.probe].kinds if self.probe else (), reason)
                self.give_up(self.waiting, reason)
            if not self.waiting:
                return self.report()

    def report(self) -> Report:
        findings = [finding for finding in self.findings if finding.kind not in self.skip]
        found = {finding.kind for finding in findings}
        skipped = {}
        for kind in (kind for kind in KINDS if kind in self.reasons and kind not in found):
            reasons = self.reasons[kind]
            more = [f"and {len(reasons) - _MOST_REASONS} more"] * (len(reasons) > _MOST_REASONS)
            skipped[kind] = "; ".join(reasons[:_MOST_REASONS] + more)
        return Report(fold(findings), skipped)
