"""A convolution's input gradient lost terms: backward loaded overlapping parts of it, added to
each, and stored them over one another."""

import torch
import triton
import triton.language as tl

KINDS = {"wrong-gradient", "memory-error"}


@triton.jit
def _backward(g, dx, length, ATOMIC: tl.constexpr, TILE: tl.constexpr):
    at = tl.arange(0, TILE)
    base = tl.program_id(0).to(tl.int64) * length
    inside, has_left = at < length, (at < length) & (at >= 2)
    d = tl.load(g + base + at, mask=inside, other=0.0)
    here, left = dx + base + at, dx + base + at - 2
    if ATOMIC:
        tl.atomic_add(here, 0.75 * d, mask=inside)
        tl.atomic_add(left, 0.25 * d, mask=has_left)
    else:
        a, b = tl.load(here, mask=inside), tl.load(left, mask=has_left)
        tl.store(here, a + 0.75 * d, mask=inside)
        tl.store(left, b + 0.25 * d, mask=has_left)


class Smooth(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, atomic):
        ctx.atomic = atomic
        return reference(x)

    @staticmethod
    def backward(ctx, g):
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative")
        g = g.to(torch.promote_types(g.dtype, torch.float32)).contiguous()
        dx, length = torch.zeros_like(g), g.shape[-1]
        if dx.numel():
            _backward[(g.numel() // length,)](
                g, dx, length, ctx.atomic, triton.next_power_of_2(length)
            )
        return dx, None


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(3, 10, generator=rng, requires_grad=True),)


def broken(x):
    return Smooth.apply(x, False)


def fixed(x):
    return Smooth.apply(x, True)


def reference(x):
    return 0.75 * x + 0.25 * torch.nn.functional.pad(x, (2, 0))[..., :-2]


def demonstrate():
    (x,) = make_args()
    bad, good, want = (torch.autograd.grad(f(x).sum(), x)[0] for f in (broken, fixed, reference))
    torch.testing.assert_close(good, want)
    assert not torch.allclose(bad, want)
