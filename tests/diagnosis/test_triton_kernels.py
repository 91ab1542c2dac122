"""`diagnose` runs a Triton kernel on CPU tensors in the interpreter, and checks what it does."""

import json
import re

import pytest

from tests.support.processes import run_python

SCRIPT = """
import json, sys
import tutorial_ops as ops
from tests.diagnosis.triton_cases import case
from tutorial_ops.diagnosis.kinds import KINDS

reports = []
for name, bug, kinds in {cases!r}:
    skip = set(KINDS) - set(kinds or KINDS)
    report = ops.diagnose(*case(name, bug), skip=skip)
    found = [[f.kind, f"{{f.message}} {{f.fix}} {{f.lesson}}"] for f in report.findings]
    reports.append([found, str(dict(report.skipped))])
print(json.dumps(reports))
"""

# The operator and its fault: the kind, and words of the finding.
BROKEN = {
    ("square", "load"): ("memory-error", "loads from `x + ", "v = tl.load(x + at) if", "mask"),
    ("square", "store"): ("memory-error", "stores to `y + ", "line 19, in `_square`", "11_triton"),
    ("total", "plain"): ("memory-error", "program 1 loads from `out + 0`", "tl.atomic_add"),
    ("total", "clears"): ("memory-error", "uses an atomic on `out + 0`, which another program"),
    ("total", "empty"): ("uninitialised-output", "zeros"),
    ("total", "other"): (
        "wrong-forward",
        "no `other`",
        "part = tl.sum(tl.load(x + at, mask=at < n))",
    ),
    ("total", "reset"): ("wrong-forward", "`reset_to_zero`"),
    ("total", "grid"): ("wrong-forward", "BLOCK: 32", "BLOCK: 16"),
    ("rows", "narrow"): ("index-overflow", "start = row * stride", "tl.int64"),
    ("rows", "late"): ("index-overflow", "start = (row * stride).to(tl.int64)"),
    ("picked", "dense"): ("index-overflow", "`rows` picking the last rows of a huge `x`"),
    ("sigmoid", "overflows"): ("nonfinite", "`inf / inf`", "e / (1 + e)"),
}
# The operator and its variant: words among the reasons for what was not tried.
SOUND = {
    ("square", ""): "must stay below 2**31 elements",
    ("total", "locked"): "",
    ("total", "tuned"): "",
    ("rows", ""): "",
    ("rows", "dense"): "must stay below 2**31 elements",
    ("picked", ""): "",
    ("picked", "refuses"): "too large",
}
TOO_LONG = r"a long dimension \d of `\w+` would cost too much"


def reports(cases, interpret):
    output = run_python(SCRIPT.format(cases=cases), {"TRITON_INTERPRET": interpret})
    return json.loads(output.splitlines()[-1])


def assert_found(cases, results):
    for case, (findings, _) in zip(cases, results, strict=True):
        kind, *words = BROKEN[case[:2]]
        assert [found for found, _ in findings] == [kind], (case, findings)
        assert all(word in findings[0][1] for word in words), (case, findings)


def test_an_overrun_and_a_wrap_are_found_without_the_interpreters_flag():
    cases = [("total", "plain", ["memory-error"]), ("picked", "dense", ["index-overflow"])]
    assert_found(cases, reports(cases, "0"))


@pytest.mark.slow
def test_each_fault_is_the_only_finding():
    cases = [(*case, None) for case in BROKEN]
    assert_found(cases, reports(cases, "1"))


@pytest.mark.slow
def test_sound_kernels_raise_no_alarm():
    results = reports([(*case, None) for case in SOUND], "0")
    for (case, words), (findings, skipped) in zip(SOUND.items(), results, strict=True):
        assert not findings, case
        assert words in skipped, case
        assert "could not be finished" not in skipped, case
        # The half types must run. Whether there is time for a long row depends on the machine.
        reason = re.search(r"'low-precision': '([^']*)'", skipped)
        assert "low-precision" not in skipped or re.fullmatch(TOO_LONG, reason[1]), case
