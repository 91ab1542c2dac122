"""An RMSNorm was wrong for a transposed input: the pass that sums the squares used the stride
between columns, and the pass that scales them did not."""

import torch
import triton
import triton.language as tl

KINDS = {"noncontiguous-input"}


@triton.jit
def _norm(x, y, width, row_stride, column_stride, STRIDED: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, TILE).to(tl.int64)
    inside = columns < width
    x += row * row_stride
    v = tl.load(x + columns * column_stride, mask=inside, other=0.0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(v * v, 0) / width + 1e-5)
    v = tl.load(x + (columns * column_stride if STRIDED else columns), mask=inside).to(tl.float32)
    tl.store(y + row * width + columns, v * scale, mask=inside)


def _run(x, strided):
    rows = x.flatten(0, -2)
    y, width = x.new_empty(x.shape), x.shape[-1]
    if y.numel():
        _norm[(len(rows),)](rows, y, width, *rows.stride(), strided, triton.next_power_of_2(width))
    return y


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(4, 12, generator=rng),)


def broken(x):
    return _run(x, False)


def fixed(x):
    return _run(x, True)


def reference(x):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-5)


def demonstrate():
    (x,) = make_args()
    torch.testing.assert_close(broken(x), reference(x))
    torch.testing.assert_close(fixed(x.T), reference(x.T))
    assert not torch.allclose(broken(x.T), reference(x.T))
