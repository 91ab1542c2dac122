"""A function of a matrix had the right gradient and a wrong tangent: its jvp rule treated a product
of matrices as if the factors commuted."""

import torch

KINDS = {"wrong-transform"}


class Fixed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(a):
        return a @ a.mT

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, g):
        (a,) = ctx.saved_tensors
        return (g + g.mT).to(a.dtype) @ a

    @staticmethod
    def jvp(ctx, t):
        (a,) = ctx.saved_tensors
        return t @ a.mT + a @ t.mT


class Broken(Fixed):
    @staticmethod
    def jvp(ctx, t):
        (a,) = ctx.saved_tensors
        return 2 * t @ a.mT


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(4, 6, generator=rng, requires_grad=True),)


def broken(a):
    return Broken.apply(a)


def fixed(a):
    return Fixed.apply(a)


def reference(a):
    return a @ a.mT


def demonstrate():
    a = make_args()[0].detach()
    bad, good, want = (torch.func.jvp(f, (a,), (a.cos(),))[1] for f in (broken, fixed, reference))
    torch.testing.assert_close(good, want)
    assert not torch.allclose(bad, want)
