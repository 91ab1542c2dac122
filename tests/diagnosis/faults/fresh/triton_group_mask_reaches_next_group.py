"""A group norm was right only for group sizes that are powers of two: its mask ended at the last
channel, so a tile's padding read and wrote the next group."""

import torch
import triton
import triton.language as tl

KINDS = {"wrong-forward", "memory-error"}


@triton.jit
def _centre(x, y, channels, size, OWN: tl.constexpr, TILE: tl.constexpr):
    within = tl.arange(0, TILE)
    channel = tl.program_id(1) * size + within
    mask = within < size if OWN else channel < channels
    at = tl.program_id(0).to(tl.int64) * channels + channel
    v = tl.load(x + at, mask=mask, other=0.0)
    tl.store(y + at, v - tl.sum(v, 0) / size, mask=mask)


def _run(x, groups, own):
    if x.dim() != 2 or x.shape[1] % groups:
        raise ValueError("expected a matrix whose channels divide into the groups")
    dense = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    y, size = torch.empty_like(dense), x.shape[1] // groups
    if y.numel():
        _centre[(len(x), groups)](dense, y, x.shape[1], size, own, triton.next_power_of_2(size))
    return y.to(x.dtype)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(3, 16, generator=rng), 4


def broken(x, groups):
    return _run(x, groups, False)


def fixed(x, groups):
    return _run(x, groups, True)


def reference(x, groups):
    grouped = x.unflatten(1, (groups, x.shape[1] // groups))
    return (grouped - grouped.mean(-1, keepdim=True)).flatten(1)


def demonstrate():
    torch.testing.assert_close(broken(*make_args()), reference(*make_args()))
    x = torch.randn(3, 12)
    torch.testing.assert_close(fixed(x, 4), reference(x, 4))
    assert not torch.allclose(broken(x, 4), reference(x, 4))
