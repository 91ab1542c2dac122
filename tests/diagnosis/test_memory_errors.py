"""An error from the sanitizer or a GPU's runtime is a finding, and a deliberate refusal is not."""

import ctypes

import pytest
import torch

import tutorial_ops as ops
from tests.diagnosis.builtins import r
from tests.diagnosis.reading import families, kinds
from tutorial_ops.diagnosis.calling.conditions import ContextLost
from tutorial_ops.diagnosis.memory_errors import memory_error_in

ILLEGAL = "CUDA error: an illegal memory access was encountered"
SOURCE = """
__global__ void guarded(const float* x, float* y, int n) {
  int i = blockIdx.x * 32 + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
__global__ void unguarded(const float* x, float* y, int n) {
  int i = blockIdx.x * 32 + threadIdx.x;
  y[i] = 2 * x[i];
}
__global__ void racy(const float* x, float* y, int n) {
  int i = blockIdx.x * 32 + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
  if (i > 31 && i < n && y[0] != y[0]) y[i] = 0;
}
__global__ void sigmoid(const float* x, float* y, int n) {
  int i = blockIdx.x * 32 + threadIdx.x;
  if (i < n) y[i] = expf(x[i]) / (1 + expf(x[i]));
}
"""


@pytest.fixture(scope="module")
def launcher():
    kernels = ops.load_kernels(SOURCE)  # `diagnose` turns the sanitizer on

    def make(name, blocks=lambda n: (n + 31) // 32):
        def launch(x):
            y = torch.empty(x.shape)
            kernels[name][blocks(x.numel()), 32](x.float().contiguous(), y, x.numel())
            return y.to(x.dtype)

        return launch

    return make


def doubling(forward=lambda x: 2 * x, backward=lambda grad: 2 * grad):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward(x)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad)

    return Twice.apply


def failing(when, error=None):
    def twice(x):
        if when(x):
            raise error or RuntimeError(ILLEGAL)
        return 2 * x

    return twice


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [
        (RuntimeError(ILLEGAL), True),
        (RuntimeError("CUDA error: invalid argument"), True),
        (RuntimeError("Triton Error [CUDA]: misaligned address"), True),
        (RuntimeError("out of resource: shared memory, Required: 9, Hardware limit: 8"), True),
        (RuntimeError("out-of-bounds in an emulated kernel: thread (0, 0, 0) reads"), True),
        (RuntimeError("my_kernel: invalid configuration argument"), True),
        (ops.KernelError("race in k", "race"), True),
        (ExceptionGroup("two", [ValueError("x"), RuntimeError(ILLEGAL)]), True),
        (ops.KernelError("assertion in k", "assertion"), False),
        (RuntimeError("assertion in an emulated kernel: thread (0, 0, 0) failed"), False),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (RuntimeError("CUDA error: out of memory"), False),
        (RuntimeError("x must be a CUDA tensor"), False),
        (IndexError("index 7 is out of bounds for dimension 0 with size 3"), False),
        (ValueError("rows longer than 1024 would cause a CUDA error"), False),
    ],
    ids=str,
)
def test_which_errors_count(error, is_fault):
    wrapper = ValueError("unsupported")
    wrapper.__cause__ = error
    assert (memory_error_in(error) is not None) == is_fault
    assert (memory_error_in(wrapper) is not None) == is_fault


@pytest.mark.parametrize(
    ("side", "name", "size", "words"),
    [
        ("forward", "unguarded", 32, "out-of-bounds"),
        ("forward", "unguarded", 5, "x[5]"),
        ("backward", "racy", 32, "race"),
        pytest.param("backward", "unguarded", 32, "out-of-bounds", marks=pytest.mark.slow),
        pytest.param("backward", "unguarded", 5, "x[5]", marks=pytest.mark.slow),
        pytest.param("forward", "racy", 32, "race", marks=pytest.mark.slow),
    ],
)
def test_the_sanitizers_report_is_the_finding(launcher, side, name, size, words):
    fn = doubling(**{side: launcher(name)})
    report = ops.diagnose(fn, r(size), lambda x: 2 * x, skip="double-backward")
    assert kinds(report) == ["memory-error"]
    assert words in report.findings[0].message
    assert "refuses dimension" not in str(report.skipped)


def test_a_grid_that_rounds_down_is_a_failed_launch(launcher):
    report = ops.diagnose(launcher("guarded", lambda n: n // 32), torch.randn(64))
    assert kinds(report)[0] == "memory-error"


def test_a_sound_kernel_is_ok_and_the_report_says_what_it_cannot_see(launcher):
    report = ops.diagnose(launcher("guarded"), torch.randn(3, 5), lambda x: 2 * x)
    assert report.ok, report
    assert "no sanitizer" not in report.skipped["memory-error"]
    assert "empty input" in report.skipped["memory-error"]


def test_a_nan_from_a_kernel_is_not_blamed_on_an_operator(launcher):
    def sigmoid(x):
        return launcher("sigmoid")(x).view(-1).clone() * 1

    (finding,) = ops.diagnose(sigmoid, torch.randn(16), torch.sigmoid).findings
    assert finding.kind == "nonfinite"
    assert "comes from" not in finding.message
    assert "look in the kernel" in finding.message


def test_an_overflow_is_blamed_on_its_operator_and_not_on_an_empty_tensor():
    def sigmoid(x):
        y = torch.empty_like(x)
        y[:] = x.exp() / (1 + x.exp())
        return y

    (finding,) = ops.diagnose(sigmoid, r(16), torch.sigmoid).findings
    assert "comes from `exp`" in finding.message


@pytest.mark.parametrize(
    "fn",
    [
        failing(lambda x: x.dtype == torch.float16),
        failing(lambda x: torch.is_autocast_enabled("cpu")),
        failing(lambda x: x.isnan().any()),
        doubling(backward=failing(lambda grad: torch.is_grad_enabled())),
    ],
    ids=["half", "autocast", "hostile", "second order"],
)
def test_any_probe_reports_it(fn):
    assert kinds(ops.diagnose(fn, r(5))) == ["memory-error"]


def test_one_that_only_a_layout_causes_is_folded_under_that():
    report = ops.diagnose(failing(lambda x: not x.is_contiguous()), r(3, 5))
    assert families(report) == [["noncontiguous-input", "memory-error"]]


def test_the_references_is_only_mentioned():
    report = ops.diagnose(doubling(), r(5), failing(lambda x: len(x) == 1))
    assert report.ok
    assert "the reference has one" in report.skipped["memory-error"]


def test_an_error_that_the_caller_is_handling_is_not_the_operators():
    try:
        raise RuntimeError(ILLEGAL)
    except RuntimeError:
        report = ops.diagnose(failing(lambda x: len(x) == 1, ValueError("too short")), r(5))
    assert report.ok, report


def test_a_lost_gpu_context_is_a_memory_error():
    def poisons(x):
        if len(x) == 1:
            raise ContextLost(ILLEGAL)
        return 2 * x

    report = ops.diagnose(poisons, r(5))
    assert kinds(report) == ["memory-error"]
    assert "illegal memory access" in report.findings[0].message


def through_an_address(keep):
    """As a C++ kernel does, it reads a tensor's memory through a pointer that owns nothing."""

    def twice(x):
        dense = x.float().contiguous()
        address, y = dense.data_ptr(), torch.zeros(x.shape)
        if not keep:
            del dense
        ctypes.memmove(y.data_ptr(), address, y.nbytes)
        return 2 * y.to(x.dtype)

    return twice


def test_a_freed_copy_inside_a_registered_operator_is_found_too():
    twice = torch.library.custom_op(
        "freed::twice", through_an_address(False), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    report = ops.diagnose(twice, torch.randn(4, 6), lambda x: 2 * x, skip="bad-registration")
    assert "freed memory: a tensor that `contiguous" in report.findings[0].message


def test_a_pointer_into_a_freed_copy_is_named_as_that():
    args = torch.randn(4, 6), lambda x: 2 * x
    finding = ops.diagnose(through_an_address(keep=False), *args).findings[0]
    assert finding.kind == "memory-error"
    assert "freed memory: a tensor that `contiguous()`" in finding.message
    report = ops.diagnose(through_an_address(keep=True), *args)
    assert report.ok, report
    assert "no sanitizer watched" in report.skipped["memory-error"]
