"""Looking up the last rows of a very large table read outside it: the offset was computed in 64
bits, and then kept in an int."""

import torch

import tutorial_ops as ops

KINDS = {"index-overflow"}

_kernels = ops.load_kernels("""
#include <cstdint>

template <typename T, typename Offset>
__global__ void gather(const T* table, const int64_t* rows, T* y, int64_t width, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const Offset at = rows[i / width] * width + i % width;
  y[i] = table[at];
}
""")


def _run(table, rows, kernel):
    if ((rows < 0) | (rows >= len(table))).any():
        raise IndexError("row out of range")
    y = table.new_empty(*rows.shape, table.shape[1])
    if n := y.numel():
        _kernels[kernel][(n + 127) // 128, 128](
            table.contiguous(), rows.contiguous(), y, table.shape[1], n
        )
    return y


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(7, 8, generator=rng), torch.tensor([5, 2, 6])


def broken(table, rows):
    return _run(table, rows, "gather<float, int>")


def fixed(table, rows):
    return _run(table, rows, "gather<float, int64_t>")


def reference(table, rows):
    return table[rows]


def demonstrate():
    # The pages are never touched, and the wrapped address still lands in this allocation.
    storage = torch.empty(2**32 + 1024, dtype=torch.uint8)
    table, rows = storage[2**31 :].view(-1, 1024), torch.tensor([2**21])
    storage[:1024], table[-1] = 9, 1
    assert (_run(table, rows, "gather<uint8_t, int64_t>") == 1).all()
    assert (_run(table, rows, "gather<uint8_t, int>") == 9).all()
