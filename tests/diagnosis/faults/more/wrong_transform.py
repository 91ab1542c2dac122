import torch
from torch.autograd import Function

from .. import case
from ..tools import randn, wide


class Product(Function):
    @staticmethod
    def forward(a, b):
        return a * b

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return g * b, g * a

    @staticmethod
    def jvp(ctx, da, db):
        a, b = ctx.saved_tensors
        return da * b + a * db

    @staticmethod
    def vmap(info, in_dims, *args):
        pairs = zip(args, in_dims, strict=True)
        return Product.apply(*(t if d is None else t.movedim(d, 0) for t, d in pairs)), 0


@case("wrong-transform")
def tangent_of_the_second_factor_is_dropped():
    """`jacfwd` disagreed with `jacrev`: `jvp` had one of the product rule's two terms."""

    class Broken(Product):
        @staticmethod
        def jvp(ctx, da, db):
            return da * ctx.saved_tensors[1]

    return Broken.apply, Product.apply, torch.mul, randn((3, 5), (3, 5))


@case("wrong-transform")
def batch_is_assumed_to_come_first():
    """`vmap(in_dims=-1)` scrambled the result: the rule never looked at `in_dims`."""

    class Broken(Product):
        @staticmethod
        def vmap(info, in_dims, a, b):
            return Product.apply(a, b), 0

    return Broken.apply, Product.apply, torch.mul, randn((3, 5), (3, 5))


@case("wrong-transform")
def running_sum_crosses_the_samples():
    """Per-sample results were mixed: the rule kept `dim=0`, which had become the batch."""

    def make(shift):
        class Sum(Function):
            @staticmethod
            def forward(x, dim):
                return wide(x).cumsum(dim).to(x.dtype)

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.dim = inputs[1]

            @staticmethod
            def backward(ctx, g):
                return wide(g).flip(ctx.dim).cumsum(ctx.dim).flip(ctx.dim), None

            @staticmethod
            def vmap(info, in_dims, x, dim):
                return Sum.apply(x.movedim(in_dims[0], 0), dim + shift), 0

        return lambda x: Sum.apply(x, 0)

    return make(0), make(1), lambda x: x.cumsum(0), randn((3, 5))
