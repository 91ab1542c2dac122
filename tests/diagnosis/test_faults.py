"""Each broken operator gets its cause first, and its repair gets no alarm."""

from contextlib import nullcontext
from unittest import mock

import pytest

from tests.diagnosis.faults import all_cases
from tests.diagnosis.sampling import slow_except
from tools.lessons import ROOT
from tutorial_ops import diagnose
from tutorial_ops.diagnosis.kinds import KINDS
from tutorial_ops.diagnosis.running import recovery

CASES = all_cases()

# Only a reference says what forward should compute, or that a surrogate gradient is meant.
NEED_A_REFERENCE = {
    *(name for name, (kinds, _) in CASES.items() if kinds == {"wrong-forward"}),
    "distillation_takes_log_of_zero_targets",
    "fake_quantise_passes_clipped_gradients",
    "gradient_reversal_negates_in_place",
    "weight_packed_in_the_constructor",
    "batch_of_padding_divides_by_zero",
    "weights_passed_in_a_list",  # its repair adds up in half precision, as the reference does
}


ALONE = [n for n, (kinds, _) in CASES.items() if n not in NEED_A_REFERENCE and "hang" not in kinds]
# The cheapest of each kind.
QUICK = (
    "row_overruns_its_shared_buffer",
    "vector_loads_from_odd_rows",
    "row_times_pitch_in_an_int",
    "tree_reduction_never_halves_one",
    "topk_gradient_scattered_into_empty",
    "transposed_copy_is_no_copy_for_one_row",
    "gradient_reversal_negates_in_place",
    "softmax_sums_one_block_of_columns",
    "backward_lacks_slot_for_indices",
    "rotation_matrix_rebuilt_from_numbers",
    "router_balance_loss_has_no_effect",
    "fake_quantise_passes_clipped_gradients",
    "backward_ignores_input_strides",
    "row_loss_assumes_unit_gradient_stride",
    "mish_backward_divides_infinities",
    "backward_scales_its_saved_gradient",
    "output_on_ctx_makes_a_cycle",
    "cluster_means_backward_loops",
    "variance_as_difference_of_moments",
    "linear_backward_outside_autocast",
    "swish_saves_an_intermediate",
    "packed_weight_survives_load_state_dict",
    "contiguous_input_is_handed_back",
    "version_is_read_in_inference_mode",
    "reduction_on_one_rank_returns_its_input",
    "running_sum_crosses_the_samples",
)
# Without a reference, these take finite differences to find.
QUICK_ALONE = ("rmsnorm_weight_gradient_is_none", "rmsnorm_backward_divides_by_weight")


def assert_diagnosed(name, with_reference):
    kinds, build = CASES[name]
    broken, fixed, reference, args = build()
    reference = reference if with_reference else None
    with mock.patch.object(recovery, "HANG_SECONDS", 2) if "hang" in kinds else nullcontext():
        reports = [diagnose(broken, args, reference)]
    reports.append(diagnose(fixed, args, reference))
    assert reports[0].findings, reports[0]
    assert reports[0].findings[0].kind in kinds, reports[0]
    assert reports[1].ok, reports[1]
    for report in reports:
        assert "could not be finished" not in str(report.skipped)


@pytest.mark.parametrize("name", slow_except(QUICK, CASES))
def test_with_a_reference(name):
    assert_diagnosed(name, with_reference=True)


@pytest.mark.parametrize("name", slow_except(QUICK_ALONE, ALONE))
def test_without_one(name):
    assert_diagnosed(name, with_reference=False)


def test_every_kind_has_several_cases_and_a_quick_one():
    assert {min(CASES[name][0]) for name in QUICK} == set(KINDS)
    for kind in KINDS:
        assert sum(kind in kinds for kinds, _ in CASES.values()) >= 3, kind


def test_the_docs_give_the_true_counts():
    page = (ROOT / "docs" / "diagnose.md").read_text(encoding="utf-8")
    assert f"{len(KINDS)} kinds of fault" in page
    assert f"{len(CASES)} broken operators" in page
    assert f"{len(ALONE)} of them" in page
