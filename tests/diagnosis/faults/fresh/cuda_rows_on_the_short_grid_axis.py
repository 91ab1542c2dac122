"""A kernel that finds each group's scale failed to launch on long prompts: rows went on the grid's
y axis, which ends at 65,535."""

import pytest
import torch

import tutorial_ops as ops

KINDS = {"memory-error"}

_kernels = ops.load_kernels("""
__global__ void scales(const float* x, float* y, int64_t groups, bool rows_on_x) {
  const int64_t row = rows_on_x ? blockIdx.x : blockIdx.y;
  for (int64_t g = threadIdx.x; g < groups; g += blockDim.x) {
    float top = 0;
    for (int k = 0; k < 4; ++k) top = fmaxf(top, fabsf(x[(row * groups + g) * 4 + k]));
    y[row * groups + g] = top / 127;
  }
}
""")


def _run(x, rows_on_x):
    if x.dim() != 2 or x.shape[1] % 4:
        raise ValueError("expected a matrix whose width is a multiple of 4")
    y = x.new_empty(len(x), x.shape[1] // 4)
    if y.numel():
        grid = (len(x), 1) if rows_on_x else (1, len(x))
        _kernels.scales[grid, min(y.shape[1], 128)](x.contiguous(), y, y.shape[1], rows_on_x)
    return y


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(5, 8, generator=rng),)


def broken(x):
    return _run(x, False)


def fixed(x):
    return _run(x, True)


def reference(x):
    return x.unflatten(1, (x.shape[1] // 4, 4)).abs().amax(-1) / 127


def demonstrate():
    torch.testing.assert_close(broken(*make_args()), reference(*make_args()))
    x = torch.randn(65536, 4)
    torch.testing.assert_close(fixed(x), reference(x))
    with pytest.raises((ValueError, RuntimeError), match="65"):
        broken(x)
