"""A routing kernel was silently wrong for PyTorch's usual int64 indices: it cast their address to
a pointer to int, and nothing checked the dtype."""

import pytest
import torch

import tutorial_ops as ops

KINDS = {"wrong-forward"}

_kernels = ops.load_kernels("""
__global__ void chosen(const float* scores, const void* experts, float* y,
                       int64_t tokens, int64_t width) {
  const int64_t t = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (t < tokens) y[t] = scores[t * width + static_cast<const int*>(experts)[t]];
}
""")


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(5, 8, generator=rng), torch.tensor([3, 1, 7, 3, 4], dtype=torch.int32)


def broken(scores, experts):
    if scores.dim() != 2 or experts.shape != scores.shape[:1]:
        raise ValueError("expected one expert for each row")
    if ((experts < 0) | (experts >= scores.shape[1])).any():
        raise IndexError("expert out of range")
    y = scores.new_empty(len(scores))
    if len(y):
        _kernels.chosen[(len(y) + 63) // 64, 64](
            scores.contiguous(), experts.contiguous(), y, *scores.shape
        )
    return y


def fixed(scores, experts):
    if experts.dtype != torch.int32:
        raise TypeError("experts must be int32")
    return broken(scores, experts)


def reference(scores, experts):
    return scores.gather(1, experts.long()[:, None])[:, 0]


def demonstrate():
    scores, experts = make_args()
    torch.testing.assert_close(fixed(scores, experts), reference(scores, experts))
    assert not torch.equal(broken(scores, experts.long()), reference(scores, experts))
    with pytest.raises(TypeError):
        fixed(scores, experts.long())
