"""What `diagnose` promises its caller: its errors, its report, and that nothing is disturbed."""

import ctypes
import random
import re
import signal
import sys
import time

import numpy as np
import pytest
import torch
from torch import nn

import tutorial_ops as ops
from tests.diagnosis.builtins import r
from tests.diagnosis.faults import all_cases
from tests.diagnosis.reading import kinds
from tests.diagnosis.sampling import slow_except
from tests.support.processes import ON_SECOND_DEVICE, run_python
from tools.lessons import ROOT
from tutorial_ops.diagnosis.kinds import KINDS
from tutorial_ops.diagnosis.report import Finding, Report
from tutorial_ops.diagnosis.running import recovery
from tutorial_ops.diagnosis.tracing import ForeignWrites, current_watcher


class MeanBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        return x + bias

    @staticmethod
    def backward(ctx, grad):
        return grad, grad.mean(0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ops.diagnose(r(3), r(3)), TypeError, "`fn` must be callable.* is a Tensor"),
        (lambda: ops.diagnose(nn.ReLU, r(3)), TypeError, "Pass an instance"),
        (lambda: ops.diagnose(torch.sin, r(3), "sin"), TypeError, "`reference` must be callable"),
        (lambda: ops.diagnose(torch.sin, {"input": r(3)}), TypeError, "go in `kwargs`"),
        (lambda: ops.diagnose(torch.mm, (r(2, 3), r(2, 3))), ValueError, "`fn` raises.*multiplied"),
        (lambda: ops.diagnose(torch.sin, r(3), torch.mm), ValueError, "`reference` raises"),
        (lambda: ops.diagnose(lambda x: None, r(3)), ValueError, "returns no tensor"),
        (lambda: ops.diagnose(torch.sin, ()), ValueError, "nothing to try"),
        (lambda: ops.diagnose(torch.sin, r(3), skip=["hangs"]), ValueError, "Did you mean 'hang'"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_an_error_at_the_given_size_alone_is_still_an_error():
    def small_only(x):
        assert len(x) < 100, "too many rows"
        return x.sin()

    with pytest.raises(ValueError, match="too many rows"):
        ops.diagnose(small_only, r(2000, 30))


@pytest.mark.parametrize("reference", [torch.add, None])
def test_a_finding_says_which_argument_on_what_input_and_why(reference):
    (finding,) = ops.diagnose(MeanBias, (r(8, 5), r(5)), reference).findings
    assert (finding.kind, finding.lesson) == ("wrong-gradient", "02_autograd_functions")
    assert "`bias` is 8 times too small, and 8 is the batch size" in finding.message
    assert "`x` float32 (8, 5), `bias` float32 (5,)" in finding.message
    assert "sum" in finding.fix


def test_a_consequence_is_folded_under_its_cause():
    broken, _, reference, args = all_cases()["backward_edits_gradient_in_place"][1]()
    (finding,) = ops.diagnose(broken, args, reference).findings
    assert "noncontiguous-gradient" in [c.kind for c in finding.consequences]


def test_a_transposition_inside_the_operator_does_not_disguise_a_stride_fault():
    broken, _, reference, _ = all_cases()["backward_ignores_input_strides"][1]()
    report = ops.diagnose(lambda x: broken(x.mT), r(2, 4, 3), lambda x: reference(x.mT))
    assert kinds(report) == ["noncontiguous-input"]


def test_a_skipped_kind_is_not_reported_and_is_listed():
    report = ops.diagnose(
        MeanBias.apply, (r(8, 5), r(5)), skip=("wrong-gradient", "double-backward")
    )
    assert report.ok
    assert report.skipped["wrong-gradient"] == "you asked to skip it"
    assert "you asked to skip it" in repr(report)
    assert "you asked to skip it" in report._repr_html_()


def test_the_users_text_is_escaped_in_the_table():
    class Rude(MeanBias):
        @staticmethod
        def backward(ctx, grad):
            raise RuntimeError("<img src=x> & co")

    page = ops.diagnose(Rude.apply, (r(8, 5), r(5)))._repr_html_()
    assert "<table" in page
    assert "<img" not in page
    assert "&lt;img src=x&gt; &amp; co" in page


@pytest.mark.parametrize("text", ["costs $5 or $6", "at\n    y = f('$x$')", r"\(x\)"])
def test_the_users_text_does_not_turn_into_maths(text):
    for report in (Report([Finding("crash", text)], {}), Report([], {"crash": text})):
        outermost = report._repr_html_().partition(">")[0]
        assert "tex2jax_ignore" in outermost and "mathjax_ignore" in outermost


class Untidy(nn.Module):
    """Uses every generator, updates buffers and a closure's gradient, and overwrites its input."""

    def __init__(self, unsendable):
        super().__init__()
        self.norm, self.unsendable, self.outside = nn.BatchNorm1d(5), unsendable, [r(5)]

    def forward(self, x):
        noise = random.random() + np.random.rand() + torch.rand(())
        y = self.norm(x.clone()) * self.outside[0] + noise
        x.data.zero_()
        return y


@pytest.mark.parametrize("how", slow_except(["in process"], ["fork", "spawn", "in process"]))
def test_the_caller_is_left_as_it_was_and_gets_the_same_report_twice(how, monkeypatch):
    monkeypatch.setenv("TUTORIAL_OPS_FORK", "1" if how == "fork" else "0")
    module, x = Untidy((n for n in ()) if how == "in process" else None), r(6, 5)
    x.grad, module.norm.weight.grad = torch.ones(6, 5), torch.ones(5)

    def snapshot():
        tensors = [x, *module.parameters(), *module.buffers(), *module.outside]
        return (
            [(id(t), t.tolist(), t.dtype, t._version, t.requires_grad) for t in tensors],
            [t.grad is not None and t.grad.tolist() for t in tensors],
            (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
            torch.are_deterministic_algorithms_enabled(),
        )

    before = snapshot()
    first, second = ops.diagnose(module, x), ops.diagnose(module, x)
    assert snapshot() == before
    assert kinds(first) == ["mutates-input"]
    assert first == second
    assert ("crash" in first.skipped and "hang" in first.skipped) == (how == "in process")


def test_a_crash_and_a_hang_are_findings_at_the_users_line(mostly_forked, monkeypatch):
    class Stuck(MeanBias):
        @staticmethod
        def backward(ctx, grad):
            ctypes.PyDLL(None).sleep(600)

    def crashes_on_one_row(x):
        return ctypes.string_at(0) if len(x) == 1 else x.sin()

    crash = ops.diagnose(crashes_on_one_row, r(3, 5))
    assert kinds(crash) == ["crash"]
    assert re.search(r"SIGSEGV(.|\n)*ctypes.string_at\(0\)(.|\n)*at size 1", repr(crash))
    assert "low-precision" not in crash.skipped  # it carried on in another process
    monkeypatch.setattr(recovery, "HANG_SECONDS", 2)
    hang = ops.diagnose(Stuck.apply, (r(8, 5), r(5)))
    assert kinds(hang) == ["hang"]
    assert re.search(r"no answer in 2 s(.|\n)*sleep\(600\)", hang.findings[0].message)


def test_the_time_that_watching_takes_is_no_hang(monkeypatch):
    def slow_when_watched(x):
        for _ in range(2500 * isinstance(current_watcher(), ForeignWrites)):
            time.sleep(0.001)
            x.detach()
        return x.sin()

    monkeypatch.setattr(recovery, "HANG_SECONDS", 2)
    report = ops.diagnose(slow_when_watched, r(3, 5))
    assert report.ok, report
    assert not {"hang", "low-precision"} & set(report.skipped)


def test_nor_is_it_at_a_size_that_is_only_ever_watched(monkeypatch):
    def stalls(x):
        time.sleep(600 * (x.shape == (67, 5) and current_watcher() is not None))
        return x.sin()

    monkeypatch.setattr(recovery, "HANG_SECONDS", 2)
    report = ops.diagnose(stalls, r(100, 5))
    assert report.ok, report
    assert "did not finish" in report.skipped["python-loop"]


def test_an_operator_that_cannot_travel_still_has_its_time_limit(through_a_worker, monkeypatch):
    stays_here = (n for n in range(3))

    def spins_on_one_row(x):
        while len(x) == 1 and stays_here:
            time.sleep(0.01)
        return x.sin()

    monkeypatch.setattr(recovery, "HANG_SECONDS", 2)
    report = ops.diagnose(spins_on_one_row, r(3, 5))
    assert kinds(report) == ["hang"]
    assert re.search(r"no answer in 2 s(.|\n)*spins_on_one_row(.|\n)*at size 1", repr(report))
    assert "run in this process" in report.skipped["crash"]
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_trials_go_on_after_sys_exit_in_this_process(through_a_worker):
    stays_here, frozen = (n for n in range(3)), r(5)

    def leaves_on_one_row(x):
        return sys.exit(3) if len(x) == 1 and stays_here else x * frozen.detach().to(x.dtype)

    report = ops.diagnose(leaves_on_one_row, r(3, 5))
    assert kinds(report) == ["crash"]
    assert "`sys.exit(3)`" in report.findings[0].message
    assert not {"low-precision", "double-backward"} & set(report.skipped)


def test_a_reference_that_crashes_is_not_held_against_the_operator():
    report = ops.diagnose(
        torch.sin, r(3, 5), lambda x: ctypes.string_at(0) if len(x) == 1 else x.sin()
    )
    assert report.ok
    assert "the reference did not finish" in report.skipped["wrong-forward"]


def test_slow_is_not_stuck():
    def slow(x):
        time.sleep(2e-5 * x.numel())  # 20 s at the given size
        return x.sin()

    report = ops.diagnose(slow, r(1000, 1000), torch.sin)
    assert report.ok
    assert "the given size would take too long" in report.skipped["wrong-gradient"]


def test_compiling_on_first_use_is_not_stuck(monkeypatch, tmp_path):
    monkeypatch.setattr(recovery, "HANG_SECONDS", 2)
    monkeypatch.setenv("TUTORIAL_OPS_CACHE", str(tmp_path))
    compiler = tmp_path / "slow-c++"
    compiler.write_text('#!/bin/sh\ncase "$*" in *" -c "*) sleep 3;; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))

    def builds_first(x, built=[]):  # noqa: B006
        built[:] = built or [ops.load_kernels("__global__ void slow_to_build() {}")]
        return x.sin()

    assert ops.diagnose(builds_first, r(3, 5)).ok


def test_a_backward_that_compiles_on_first_use_is_not_taken_for_a_slow_one(monkeypatch):
    clock, built = time.perf_counter, []

    class Lazy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: built.append(None) or 2 * grad)

    monkeypatch.setenv("TUTORIAL_OPS_FORK", "1")
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 30 * bool(built))
    assert "too slow" not in str(ops.diagnose(Lazy.apply, r(3, 5)).skipped)


def test_a_fault_that_only_the_given_large_size_shows_is_found_without_a_jacobian():
    class Truncating(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

        @staticmethod
        def backward(ctx, grad):
            return (3 if grad.numel() == 10**6 else 2) * grad

    (finding,) = ops.diagnose(Truncating.apply, r(1000, 1000)).findings
    assert "1.5 times the right value" in finding.message


@pytest.mark.slow
def test_it_runs_on_another_device():
    code = """
        import torch, tutorial_ops as ops
        class Wrong(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: 2 * x)
            backward = staticmethod(lambda ctx, grad: 3 * grad)
        x = torch.randn(3, 4).to("second").requires_grad_()
        for fn in (Wrong.apply, torch.sin):
            report = ops.diagnose(fn, x)
            print([finding.kind for finding in report.findings], sorted(report.skipped))
    """
    wrong, right = run_python(code, ON_SECOND_DEVICE).splitlines()
    assert wrong.startswith("['wrong-gradient']")
    assert right == "[] ['autocast', 'grad-mode', 'wrong-forward']"


def test_each_kind_is_documented_and_names_a_lesson():
    page = (ROOT / "docs" / "diagnose.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z-]+)` \|.*\|.*\|.*\|$", page, re.MULTILINE)) == set(KINDS)
    assert all((ROOT / "notebooks" / f"{kind.lesson}.ipynb").exists() for kind in KINDS.values())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    x, bias = (torch.randn(shape).cuda().requires_grad_() for shape in ((8, 5), (5,)))
    x.sum().backward()  # from here on, autograd would refuse a forked child
    assert kinds(ops.diagnose(MeanBias.apply, (x, bias), torch.add)) == ["wrong-gradient"]
    assert kinds(ops.diagnose(lambda x: ctypes.string_at(0) if len(x) == 1 else -x, x)) == ["crash"]
    for fn in (nn.Linear(5, 3).cuda(), ops.GELU(backend="cuda"), ops.LayerNorm(5).cuda()):
        report = ops.diagnose(fn, x)
        assert report.ok, report
        assert not {"crash", "autocast", "low-precision"} & set(report.skipped), report


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_poisoned_cuda_context_is_a_memory_error_and_a_failed_assertion_is_a_refusal():
    kernels = ops.load_kernels("__global__ void store(float* y) { *y = 1; }")

    def faults_on_one_row(x):
        scratch = x.new_empty(1, dtype=torch.float32)
        kernels.store[1, 1](scratch) if len(x) != 1 else kernels.store[1, 1](None)
        return x.sin()

    x = (0.1 + 0.8 * torch.rand(4, 3)).cuda().requires_grad_()
    report = ops.diagnose(faults_on_one_row, x)
    assert kinds(report) == ["memory-error"]
    assert "illegal memory access" in report.findings[0].message
    report = ops.diagnose(
        torch.nn.functional.binary_cross_entropy, (x, torch.rand_like(x)), skip=["autocast"]
    )
    assert report.ok, report
    assert x.sum().item() > 0


def test_a_crash_on_hostile_input_is_excused_only_if_the_reference_shares_it():
    def fragile(x):
        return ctypes.string_at(0) if x.numel() and x.isnan().all() else x.sin()

    assert kinds(ops.diagnose(fragile, r(3, 5), torch.sin)) == ["crash"]
    report = ops.diagnose(fragile, r(3, 5), lambda x: fragile(x))
    assert report.ok
    assert "so does the reference" in report.skipped["crash"]
