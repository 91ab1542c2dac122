"""A rotary kernel faulted past half a million tokens: program_id is an int32, and so was its
product with the stride between rows."""

import torch
import triton
import triton.language as tl

KINDS = {"index-overflow"}


@triton.jit
def _quarter_turn(x, y, half, stride, WIDE: tl.constexpr, TILE: tl.constexpr):
    token = tl.program_id(0)
    if WIDE:
        token = token.to(tl.int64)
    at = tl.arange(0, TILE)
    x += token * stride
    y += token * 2 * half
    tl.store(y + at, -tl.load(x + half + at, mask=at < half), mask=at < half)
    tl.store(y + half + at, tl.load(x + at, mask=at < half), mask=at < half)


def _run(x, wide):
    if x.dim() != 2 or x.shape[1] % 2:
        raise ValueError("expected a matrix of even width")
    if x.stride(1) != 1:
        x = x.contiguous()
    y, half = x.new_empty(x.shape), x.shape[1] // 2
    if y.numel():
        _quarter_turn[(len(x),)](x, y, half, x.stride(0), wide, triton.next_power_of_2(half))
    return y


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(5, 8, generator=rng),)


def broken(x):
    return _run(x, False)


def fixed(x):
    return _run(x, True)


def reference(x):
    first, second = x.tensor_split(2, -1)
    return torch.cat([-second, first], -1)


def demonstrate():
    # The pages are never touched, and the wrapped address still lands in this allocation.
    storage = torch.empty(2**32 + 8, dtype=torch.int8)
    x = storage.as_strided((3, 8), (2**30, 1), 2**31)
    storage[:8], x[:] = 9, 1
    assert torch.equal(fixed(x), reference(x))
    assert (broken(x)[2].abs() == 9).all()
