"""CUDA kernels that multiply an index by a stride in 32 bits."""

import functools

import torch

import tutorial_ops as ops

from .. import case
from ..tools import randn

_KERNELS = """
__global__ void scale_NAME(const float* x, float* y, int pitch, int width) {
  const SIGNED row = blockIdx.x;
  for (int c = threadIdx.x; c < width; c += 32) y[row * width + c] = 2 * x[row * pitch + c];
}
__global__ void negate_NAME(const float* x, float* y, int pitch, int width) {
  const UNSIGNED row = blockIdx.x;
  for (int c = threadIdx.x; c < width; c += 32) y[row * width + c] = -x[row * pitch + c];
}
__global__ void pick_NAME(const float* table, const int* ids, float* y, int width) {
  const SIGNED id = ids[blockIdx.x], row = blockIdx.x;
  for (int c = threadIdx.x; c < width; c += 32) y[row * width + c] = table[id * width + c];
}
"""


@functools.cache
def _kernels():
    def written(name, signed, unsigned):
        return (
            _KERNELS.replace("NAME", name).replace("UNSIGNED", unsigned).replace("SIGNED", signed)
        )

    return ops.load_kernels(
        written("narrow", "int", "unsigned") + written("wide", *["int64_t"] * 2)
    )


def _on_rows(name):
    def operator(x):
        rows = x.float() if x.stride(1) == 1 else x.float().contiguous()
        y = torch.empty(x.shape)
        _kernels()[name][len(x), 32](rows, y, rows.stride(0), x.shape[1])
        return y.to(x.dtype)

    return operator


def _matrix():
    return (randn((3, 8))[0].detach(),)


@case("index-overflow")
def row_times_pitch_in_an_int():
    """The last token's logits, cut from a long batch, were read from in front of the tensor."""
    return _on_rows("scale_narrow"), _on_rows("scale_wide"), lambda x: 2 * x, _matrix()


@case("index-overflow")
def row_times_pitch_in_an_unsigned():
    """Late rows silently got the values of early ones: `blockIdx.x` is unsigned."""
    return _on_rows("negate_narrow"), _on_rows("negate_wide"), torch.neg, _matrix()


@case("index-overflow")
def token_times_width_in_an_int():
    """A lookup crashed once the table had grown past 2**31 elements."""

    def lookup(name):
        def operator(table, ids):
            if ((ids < 0) | (ids >= len(table))).any():
                raise IndexError("no such row")
            y, width = torch.empty(len(ids), table.shape[1]), table.shape[1]
            args = table.float().contiguous(), ids.int().contiguous(), y, width
            _kernels()[name][len(ids), 32](*args)
            return y.to(table.dtype)

        return operator

    args = randn((7, 8))[0].detach(), torch.tensor([5, 2, 6])
    return lookup("pick_narrow"), lookup("pick_wide"), lambda table, ids: table[ids], args
