"""A matrix product accepted complex inputs and gave them wrong gradients: backward transposed the
other factor without conjugating it, and only real inputs had been tested."""

import torch

KINDS = {"wrong-gradient"}


class Fixed(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return g @ b.mH, a.mH @ g


class Broken(Fixed):
    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return g @ b.mT, a.mT @ g


def make_args():
    rng = torch.Generator().manual_seed(0)
    return tuple(
        torch.randn(s, dtype=torch.cfloat, generator=rng, requires_grad=True)
        for s in [(3, 5), (5, 4)]
    )


def broken(a, b):
    return Broken.apply(a, b)


def fixed(a, b):
    return Fixed.apply(a, b)


def reference(a, b):
    return a @ b
