"""Caches, `eval()` and special tokens raise no false alarm, and the trials leave nothing behind."""

from types import SimpleNamespace

import torch
from torch import nn

from tests.diagnosis.builtins import r
from tests.diagnosis.reading import assert_ok, kinds
from tutorial_ops import diagnose
from tutorial_ops.diagnosis.calling.conditions import evaluating
from tutorial_ops.diagnosis.kernels.extensions import sanitizing_extensions
from tutorial_ops.diagnosis.kernels.launches import Launches
from tutorial_ops.diagnosis.kinds import KINDS
from tutorial_ops.toolchain import inline


def only(*wanted):
    return set(KINDS) - set(wanted)


def test_a_table_that_is_made_along_with_the_kernel_is_no_fault():
    made = SimpleNamespace(kernel=None, table=None)

    def scaled(x):
        if made.kernel is None:
            made.kernel, made.table = torch.mul, torch.tensor(2.0)
        return made.kernel(x, made.table.sqrt())

    report = diagnose(scaled, r(3, 5), skip=only("grad-mode", "stale-state"))
    assert_ok(report)
    assert "`made.table` could not be emptied" in report.skipped["stale-state"]


def test_a_size_that_the_trial_of_a_cache_made_up_is_no_memory_error():
    tables = {}

    def first_columns(x, count):
        if count > x.shape[-1]:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return x[:, :count] * tables.setdefault("scale", torch.tensor(2.0))

    assert_ok(diagnose(first_columns, (r(3, 5), 5), skip=only("stale-state", "memory-error")))


def test_the_trials_leave_nothing_in_a_cache_of_this_process(through_a_worker):
    stays_here, kept = (n for n in range(3)), {}

    def by_the_first_peak(x):
        return stays_here and x / kept.setdefault("peak", x.detach().abs().max())

    report = diagnose(by_the_first_peak, r(3, 5), skip=only("stale-state", "crash"))
    assert kinds(report) == ["stale-state"]
    assert "run in this process" in report.skipped["crash"]
    assert not kept


def test_a_function_that_the_operator_kept_is_the_usual_one_afterwards(monkeypatch):
    module, skipped = SimpleNamespace(launch=[1].copy), []
    extension = SimpleNamespace(name="on_a_gpu", with_cuda=True, sanitize=False)
    loaded = SimpleNamespace(path="none", module=module, extension=extension, emulated=False)
    monkeypatch.setattr(inline, "loaded", {loaded.path: loaded})
    with sanitizing_extensions(Launches(lambda kind, reason: skipped.append(kind))) as divert:
        divert()
        kept = module.launch
        kept()
    assert kept() == [1]
    assert skipped == ["memory-error"]


class Layer(nn.Module):
    def __init__(self, function, in_evaluation=1.0):
        super().__init__()
        self.function, self.in_evaluation = function, in_evaluation

    def forward(self, x):
        return self.function(x) * (1.0 if self.training else self.in_evaluation)


def test_other_noise_than_the_references_is_no_fault_after_eval():
    ours = Layer(lambda x: x + torch.rand_like(x) / 100)
    theirs = Layer(lambda x: x + torch.rand_like(x).flip(0) / 100)
    assert_ok(diagnose(ours, r(3, 5), theirs, skip=only("wrong-forward")))


def test_a_wrong_scale_after_eval_is_found():
    report = diagnose(Layer(torch.sin, 0.5), r(3, 5), Layer(torch.sin), skip=only("wrong-forward"))
    assert kinds(report) == ["wrong-forward"]
    assert "`eval()`" in report.findings[0].tried


def test_a_module_in_evaluation_is_not_told_to_train():
    class Merging(nn.Module):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    with evaluating(module := Merging().eval()):
        pass
    assert module.merged


def test_the_first_of_a_hundred_rows_is_no_ignored_token():
    def negative_is_padding(table, rows):
        return table[rows.clamp(min=0)] * (rows >= 0).unsqueeze(-1)

    args = r(100, 4), torch.tensor([5, 2, 6])
    report = diagnose(negative_is_padding, args, lambda t, i: t[i], skip=only("wrong-forward"))
    assert_ok(report)
