"""A matrix-vector kernel was wrong now and then: while one thread added up a row's partial sums,
the others went on to the next row and overwrote them."""

import pytest
import torch

import tutorial_ops as ops

KINDS = {"memory-error"}

_SOURCE = """
__global__ void product(const float* m, const float* v, float* y,
                        int64_t rows, int64_t columns, bool wait) {
  __shared__ float partial[64];
  for (int64_t r = 0; r < rows; ++r) {
    float sum = 0;
    for (int64_t c = threadIdx.x; c < columns; c += 64) sum += m[r * columns + c] * v[c];
    partial[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int t = 1; t < 64; ++t) sum += partial[t];
      y[r] = sum;
    }
    if (wait) __syncthreads();
  }
}
"""
_kernels = ops.load_kernels(_SOURCE)


def _run(m, v, wait, kernels=_kernels):
    if m.dim() != 2 or v.shape != m.shape[1:]:
        raise ValueError("expected a matrix and a vector of its width")
    y = m.new_empty(len(m))
    kernels.product[1, 64](m.contiguous(), v.contiguous(), y, *m.shape, wait)
    return y


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(5, 8, generator=rng), torch.randn(8, generator=rng)


def broken(m, v):
    return _run(m, v, False)


def fixed(m, v):
    return _run(m, v, True)


def reference(m, v):
    return m @ v


def demonstrate():
    args, checked = make_args(), ops.load_kernels(_SOURCE, sanitize=True)
    torch.testing.assert_close(_run(*args, True, checked), reference(*args))
    with pytest.raises(ops.KernelError, match="race"):
        _run(*args, False, checked)
