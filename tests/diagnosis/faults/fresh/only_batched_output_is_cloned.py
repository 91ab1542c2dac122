"""Adding an adapter's result in place raised, but only for packed sequences: the product returned
a view of its result, which it cloned for three dimensions and not for two."""

import pytest
import torch

KINDS = {"view-output"}


class Product(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, x, weight, careful):
        ctx.save_for_backward(x, weight)
        y = (x.flatten(0, -2) @ weight.T).view(*x.shape[:-1], len(weight))
        return y.clone() if careful or x.dim() == 3 else y

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, g):
        x, weight = ctx.saved_tensors
        return g @ weight, g.flatten(0, -2).T @ x.flatten(0, -2), None


def make_args():
    rng = torch.Generator().manual_seed(0)
    return tuple(torch.randn(s, generator=rng, requires_grad=True) for s in [(2, 3, 8), (5, 8)])


def broken(x, weight):
    return Product.apply(x, weight, False)


def fixed(x, weight):
    return Product.apply(x, weight, True)


def reference(x, weight):
    return x @ weight.T


def demonstrate():
    x, weight = make_args()
    broken(x, weight).add_(1)
    torch.testing.assert_close(fixed(x[0], weight).add_(1), reference(x[0], weight) + 1)
    with pytest.raises(RuntimeError, match="is a view"):
        broken(x[0], weight).add_(1)
