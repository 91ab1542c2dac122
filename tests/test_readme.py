"""The examples of the README and the docs run, and print what they are shown to print.

Those that build an operator or load a model are in site/test_examples.py.
"""

import re

import torch

from tests.site.examples import examples, run
from tools.lessons import ROOT
from tutorial_ops.course import check
from tutorial_ops.course.exercise import all_exercises

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_checks_feedback():
    namespace = {"torch": torch}
    exec(all_exercises()["bias-gradient"].solution.replace(".sum(0", ".mean(0"), namespace)
    assert f"MyLinear)\n{check('bias-gradient', namespace['MyLinear'])!r}\n```" in README


def test_the_diagnosis(capsys):
    assert len(examples("README.md")) == 1
    code, report = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", README, re.DOTALL).groups()
    namespace = {}
    exec(code, namespace)
    assert capsys.readouterr().out == report
    wide = [namespace[name].double() for name in ("x", "bias")]
    assert torch.autograd.gradcheck(namespace["AddBias"].apply, wide)


def test_the_emulators_examples(capsys):
    page = (ROOT / "docs/emulator.md").read_text(encoding="utf-8")
    pairs = re.findall(r"```python\n(.*?)```(?:\s+```text\n(.*?)```)?", page, re.DOTALL)
    assert len(pairs) == 6
    for code, shown in pairs:
        exec(code, {})
        assert re.sub(r"(?m)^~ .*\n", "", capsys.readouterr().out) == shown


def test_the_example_of_a_call_of_diagnose():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return grad * weight, (grad * x).mean(0)

    (code,) = examples("docs/diagnose.md")
    x, weight = torch.randn(3, 5, requires_grad=True), torch.randn(5, requires_grad=True)
    report = run(code, MyFunction=Scale, x=x, weight=weight, plain_version=torch.mul)["report"]
    assert "wrong-gradient" in [finding.kind for finding in report.findings]
