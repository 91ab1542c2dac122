"""A LayerNorm was right only for widths that are powers of two: the tile's padding was loaded as
zero, and became minus the mean once that was subtracted."""

import torch
import triton
import triton.language as tl

KINDS = {"wrong-forward"}


@triton.jit
def _norm(x, y, width, MASKED: tl.constexpr, TILE: tl.constexpr):
    columns = tl.arange(0, TILE)
    at = tl.program_id(0).to(tl.int64) * width + columns
    v = tl.load(x + at, mask=columns < width, other=0.0)
    centred = v - tl.sum(v, 0) / width
    if MASKED:
        centred = tl.where(columns < width, centred, 0.0)
    tl.store(
        y + at, centred / tl.sqrt(tl.sum(centred * centred, 0) / width + 1e-5), mask=columns < width
    )


def _run(x, masked):
    dense = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    y, width = torch.empty_like(dense), x.shape[-1]
    if y.numel():
        _norm[(y.numel() // width,)](dense, y, width, masked, triton.next_power_of_2(width))
    return y.to(x.dtype)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(4, 16, generator=rng),)


def broken(x):
    return _run(x, False)


def fixed(x):
    return _run(x, True)


def reference(x):
    return torch.nn.functional.layer_norm(x, x.shape[-1:])


def demonstrate():
    torch.testing.assert_close(broken(*make_args()), reference(*make_args()))
    x = torch.randn(3, 17) + 1
    torch.testing.assert_close(fixed(x), reference(x))
    assert not torch.allclose(broken(x), reference(x), atol=1e-2)
