"""The examples of docs/own-operator.md, run in the order in which a reader would run them."""

import pytest

from tests.support.processes import run_python
from tools.lessons import ROOT
from tools.site.prose import code, prose_of


@pytest.mark.slow
def test_from_a_file_with_a_bug_to_a_checked_result(tmp_path, monkeypatch):
    blocks = code(prose_of(ROOT / "docs/own-operator.md"))
    source, sanitize, shown, diagnose = (text for language, text in blocks if language != "sh")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "square.cu").write_text(source)
    fix = f"with open('square.cu', 'w') as file: file.write({source.replace('i <= n', 'i < n')!r})"
    printed = run_python("\n".join([sanitize, fix, diagnose]))
    assert shown in printed
