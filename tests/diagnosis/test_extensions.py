"""`diagnose` runs an extension's CUDA kernels under the sanitizer, however it was loaded."""

import functools

import pytest
import torch

import tutorial_ops as ops
from tests.diagnosis.reading import assert_ok, kinds
from tutorial_ops.toolchain import compilers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not compilers.why_emulate(), reason="on a GPU it is run as it was loaded"),
]

SOURCE = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

__global__ void scale(const float* x, float* y, int64_t n, int64_t spare, float factor) {
  const int64_t i = int64_t(blockIdx.x) * 32 + threadIdx.x;
  const float value = i < n + spare ? x[i] : 0;
  if (i < n + spare) y[i < n ? i : n] = factor * value;
}

static float factor = 2;
void set_factor(double value) { factor = value; }

at::Tensor scaled(const at::Tensor& x, int64_t spare) {
  TORCH_CHECK(x.scalar_type() == at::kFloat, "x must be float32");
  const at::Tensor dense = x.contiguous();
  at::Tensor y = at::empty(x.sizes(), x.options());
  if (const int64_t n = x.numel())
    scale<<<(n + 31) / 32, 32>>>(dense.data_ptr<float>(), y.data_ptr<float>(), n, spare, factor);
  return y;
}

TORCH_LIBRARY(diagnosed, m) { m.def("scaled(Tensor x, int spare) -> Tensor"); }
TORCH_LIBRARY_IMPL(diagnosed, CUDA, m) { m.impl("scaled", scaled); }
"""
DECLARATIONS = """
#include <ATen/core/Tensor.h>
void set_factor(double value);
at::Tensor scaled(const at::Tensor& x, int64_t spare);
"""


@pytest.fixture(scope="module")
def extension():
    functions = ["scaled", "set_factor"]
    return ops.load_inline(
        "diagnosed", DECLARATIONS, SOURCE, functions=functions, no_implicit_headers=True
    )


WAYS = {
    "module": lambda extension: lambda x, spare: extension.scaled(x, spare),
    "function": lambda extension: extension.scaled,
    "partial": lambda extension: functools.partial(extension.scaled),
    "operator": lambda extension: torch.ops.diagnosed.scaled,
    "overload": lambda extension: torch.ops.diagnosed.scaled.default,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_small_overrun_is_found_at_its_line(extension, way):
    report = ops.diagnose(WAYS[way](extension), (torch.randn(5), 1), lambda x, spare: 2 * x)
    assert kinds(report) == ["memory-error"]
    assert "const float value = i < n + spare ? x[i] : 0;" in report.findings[0].message


@pytest.mark.parametrize("way", ["function", "operator"])
def test_a_sound_one_is_ok(extension, way):
    args = (torch.randn(3, 5), 0), lambda x, spare: 2 * x
    report = ops.diagnose(WAYS[way](extension), *args, skip="bad-registration")
    assert_ok(report)
    assert "memory-error" not in report.skipped


def test_what_the_usual_build_remembers_is_not_lost(extension):
    extension.set_factor(3)
    try:
        report = ops.diagnose(extension.scaled, (torch.randn(5), 0), lambda x, spare: 3 * x)
    finally:
        extension.set_factor(2)
    assert_ok(report)
    assert "other results under the sanitizer" in report.skipped["memory-error"]
