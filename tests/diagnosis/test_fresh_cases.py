"""The cases behind the first-try figure in the docs, in Python, CUDA and Triton."""

import importlib
from pathlib import Path

import pytest

from tests.support.processes import run_python
from tutorial_ops import diagnose

pytestmark = pytest.mark.slow

NAMES = sorted(file.stem for file in (Path(__file__).parent / "faults" / "fresh").glob("*.py"))


def assert_diagnosed(name):
    case = importlib.import_module(f"tests.diagnosis.faults.fresh.{name}")
    args = getattr(case, "failing_args", case.make_args)()
    broken, fixed = (diagnose(fn, args, case.reference) for fn in (case.broken, case.fixed))
    assert broken.findings, broken
    assert broken.findings[0].kind in case.KINDS, broken
    assert fixed.ok, fixed
    for report in (broken, fixed):
        assert "could not be finished" not in str(report.skipped)
    case.demonstrate()


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("triton_")])
def test_in_python_or_cuda(name):
    assert_diagnosed(name)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("triton_")])
def test_in_triton(name):
    pytest.importorskip("triton")
    script = f"""
from tests.diagnosis.test_fresh_cases import assert_diagnosed

assert_diagnosed({name!r})
print("diagnosed")
"""
    assert "diagnosed" in run_python(script, {"TRITON_INTERPRET": "1"})
