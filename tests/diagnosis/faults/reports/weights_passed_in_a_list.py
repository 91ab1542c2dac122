"""Tables handed to a Function inside a list never got gradients: apply only tracks tensors that
are arguments themselves."""

import torch

KINDS = {"broken-graph"}


def reference(rows, tables):
    return torch.cat([t[rows] for t in tables], -1)


def _gradients(ctx, g):
    (rows,) = ctx.saved_tensors
    parts = g.split([s[1] for s in ctx.shapes], -1)
    return [
        g.new_zeros(s).index_put((rows,), p, accumulate=True)
        for s, p in zip(ctx.shapes, parts, strict=True)
    ]


class Fixed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, *tables):
        ctx.save_for_backward(rows)
        ctx.shapes = [t.shape for t in tables]
        return reference(rows, tables)

    @staticmethod
    def backward(ctx, g):
        return None, *_gradients(ctx, g)


class Broken(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, tables):
        return Fixed.forward(ctx, rows, *tables)

    @staticmethod
    def backward(ctx, g):
        return None, _gradients(ctx, g)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.tensor([4, 0, 2, 4]), [
        torch.randn(6, n, generator=rng, requires_grad=True) for n in (3, 5)
    ]


def broken(rows, tables):
    return Broken.apply(rows, tables)


def fixed(rows, tables):
    return Fixed.apply(rows, *tables)
