"""A cache writer faulted for one head size: it checked that the source row was aligned before
copying four elements at a time, and never checked the destination."""

import pytest
import torch

import tutorial_ops as ops

KINDS = {"memory-error"}

_SOURCE = """
#include <cstdint>

__global__ void reverse_rows(const float* x, float* y, int64_t width, bool check_both) {
  const float* from = x + blockIdx.x * width;
  float* to = y + (gridDim.x - 1 - blockIdx.x) * width;
  const bool aligned = uintptr_t(from) % 16 == 0 && (!check_both || uintptr_t(to) % 16 == 0);
  const int64_t packs = aligned ? width / 4 : 0;
  for (int64_t i = threadIdx.x; i < packs; i += blockDim.x)
    reinterpret_cast<float4*>(to)[i] = reinterpret_cast<const float4*>(from)[i];
  for (int64_t i = 4 * packs + threadIdx.x; i < width; i += blockDim.x) to[i] = from[i];
}
"""
_kernels = ops.load_kernels(_SOURCE)


def _run(x, check_both, kernels=_kernels):
    y = x.new_empty(x.shape)
    if y.numel():
        kernels.reverse_rows[len(x), 32](x.contiguous(), y, x[0].numel(), check_both)
    return y


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(6, 16, generator=rng),)


def broken(x):
    return _run(x, False)


def fixed(x):
    return _run(x, True)


def reference(x):
    return x.flip(0)


def demonstrate():
    x, checked = torch.randn(6, 46), ops.load_kernels(_SOURCE, sanitize=True)
    torch.testing.assert_close(_run(x, True, checked), reference(x))
    with pytest.raises(ops.KernelError, match="align"):
        _run(x, False, checked)
