"""What people do next with an operator: the advice for each fault, and what is no fault."""

import json

import pytest
import torch
from torch.autograd import Function

from tests.diagnosis.builtins import r
from tests.diagnosis.faults import all_cases
from tests.diagnosis.faults.more.bad_registration import register
from tests.diagnosis.reading import assert_ok, kinds
from tools.lessons import ROOT
from tutorial_ops import diagnose
from tutorial_ops.diagnosis.kinds import ADVICE, KINDS


def only(*wanted):
    return set(KINDS) - set(wanted)


def test_each_section_is_a_heading_of_its_lesson():
    for advice in (a for a in (*KINDS.values(), *ADVICE.values()) if a.section):
        cells = json.loads((ROOT / "notebooks" / f"{advice.lesson}.ipynb").read_bytes())["cells"]
        lines = (line for c in cells if c["cell_type"] == "markdown" for line in c["source"])
        assert advice.section in {line.strip("# \n") for line in lines if line.startswith("#")}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("weights_passed_in_a_list", "`apply(x, *weights)`"),
        ("complex_product_without_conjugates", "`.mH`"),
        ("packed_weight_survives_load_state_dict", "`self.packed`"),
        ("table_is_first_built_during_validation", "`torch.inference_mode(False)`"),
    ],
)
def test_the_report_says_what_to_change(name, words):
    expected, build = all_cases()[name]
    broken, _, reference, args = build()
    finding = diagnose(broken, args, reference, skip=only(*expected)).findings[0]
    assert words in finding.message + finding.fix


def test_a_cache_that_only_data_defeats_is_told_from_one_that_never_refreshes():
    kept = {}

    def by_version(x):
        if kept.get("x") is not x or kept["version"] != x._version:
            kept.update(x=x, version=x._version, peak=x.abs().max())
        return x / kept["peak"]

    (finding,) = diagnose(by_version, torch.randn(3, 5), skip=only("stale-state")).findings
    assert "through `.data`" in finding.tried


def test_a_view_that_pytorch_made_unasked_is_only_mentioned():
    class Repeat(Function):
        forward = staticmethod(lambda ctx, x: x.repeat_interleave(2, -1))
        backward = staticmethod(lambda ctx, g: g[..., ::2] + g[..., 1::2])

    report = diagnose(Repeat, r(3, 5), skip=only("view-output"))
    assert_ok(report)
    assert "`repeat_interleave`" in report.skipped["view-output"]


def test_a_lost_tangent_is_a_fault_where_a_residual_path_hides_it():
    double = register(lambda x: 2 * x, torch.empty_like, lambda ctx, g: 2 * g)
    skip = only("wrong-transform")
    report = diagnose(double, r(3, 5), skip=skip)
    assert report.ok and "zeros" in report.skipped["wrong-transform"]
    assert kinds(diagnose(lambda x: x + double(x), r(3, 5), skip=skip)) == ["wrong-transform"]
