"""A gated scan could not be trained under a checkpoint: backward read ctx.saved_tensors once to
see whether it was empty, and again to use it."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

KINDS = {"grad-mode"}


def _gradients(g, x, gate):
    later = g.flip(-1).cumsum(-1).flip(-1)
    s = gate.sigmoid()
    return later * s, later * x * s * (1 - s)


class Fixed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate):
        ctx.save_for_backward(x, gate)
        return reference(x, gate)

    @staticmethod
    def backward(ctx, g):
        saved = ctx.saved_tensors
        if len(saved) == 0:
            raise RuntimeError("forward saved nothing")
        return _gradients(g, *saved)


class Broken(Fixed):
    @staticmethod
    def backward(ctx, g):
        if len(ctx.saved_tensors) == 0:
            raise RuntimeError("forward saved nothing")
        return _gradients(g, *ctx.saved_tensors)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return tuple(torch.randn(2, 3, 7, generator=rng, requires_grad=True) for _ in range(2))


def broken(x, gate):
    return Broken.apply(x, gate)


def fixed(x, gate):
    return Fixed.apply(x, gate)


def reference(x, gate):
    return (x * gate.sigmoid()).cumsum(-1)


def demonstrate():
    args = make_args()
    got = torch.autograd.grad(checkpoint(fixed, *args, use_reentrant=False).sum(), args)
    torch.testing.assert_close(got, torch.autograd.grad(reference(*args).sum(), args))
    with pytest.raises(RuntimeError, match="already unpacked"):
        checkpoint(broken, *args, use_reentrant=False).sum().backward()
