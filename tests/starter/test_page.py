"""The examples of docs/own-operator.md, run in the order in which a reader would run them."""

import re

import pytest

from tests.support.processes import run_python
from tools.lessons import ROOT

FIRST_KIND = "print('before the fix:', report.findings[0].kind)"


@pytest.mark.slow
def test_from_a_file_with_a_bug_to_a_checked_result(tmp_path, monkeypatch):
    page = (ROOT / "docs/own-operator.md").read_text(encoding="utf-8")
    source, sanitize, shown, diagnose = re.findall(r"(?s)```(?:cpp|python|text)\n(.*?)```", page)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "square.cu").write_text(source)
    fix = f"with open('square.cu', 'w') as file: file.write({source.replace('i <= n', 'i < n')!r})"
    too_soon = diagnose.replace("assert report.ok, report", FIRST_KIND)
    printed = run_python("\n".join([sanitize, too_soon, fix, diagnose]))
    assert shown in printed
    assert "before the fix: memory-error" in printed
