"""A norm read the wrong rows of queries cut from a fused projection: it took one stride between
rows, as if tokens and heads could be flattened into one axis."""

import torch

import tutorial_ops as ops

KINDS = {"noncontiguous-input"}

_kernels = ops.load_kernels("""
__global__ void rms_norm(const float* x, float* y, int64_t rows, int64_t width, int64_t stride) {
  const int64_t r = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (r >= rows) return;
  double squares = 0;
  for (int64_t c = 0; c < width; ++c) squares += double(x[r * stride + c]) * x[r * stride + c];
  const double scale = 1 / sqrt(squares / width + 1e-5);
  for (int64_t c = 0; c < width; ++c) y[r * width + c] = x[r * stride + c] * scale;
}
""")


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(3, 2, 8, generator=rng),)


def broken(x):
    if x.stride(-1) != 1:
        x = x.contiguous()
    y = x.new_empty(x.shape)
    if y.numel():
        rows = y.numel() // x.shape[-1]
        _kernels.rms_norm[(rows + 31) // 32, 32](x, y, rows, x.shape[-1], x.stride(-2))
    return y


def fixed(x):
    return broken(x.flatten(0, -2)).view(x.shape)


def reference(x):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-5)


def demonstrate():
    torch.testing.assert_close(broken(*make_args()), reference(*make_args()))
    q = torch.randn(3, 6, 8)[:, :2]
    torch.testing.assert_close(fixed(q), reference(q))
    assert not torch.allclose(broken(q), reference(q))
