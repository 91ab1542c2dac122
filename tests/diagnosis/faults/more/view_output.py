import torch
from torch.autograd import Function

from .. import case
from ..tools import randn


def doubling(forward):
    class Double(Function):
        @staticmethod
        def backward(ctx, *grads):
            return 2 * sum(grads)

    Double.forward = staticmethod(lambda ctx, x: forward(x))
    return Double.apply


@case("view-output")
def rows_are_viewed_back_inside_forward():
    """`hidden += residual` raised after a fused layer, which gave its rows their shape again."""
    broken = doubling(lambda x: (2 * x.flatten()).view(x.shape))
    return broken, doubling(lambda x: 2 * x), lambda x: 2 * x, randn((2, 3, 5))


@case("view-output")
def two_results_share_one_buffer():
    """An in-place activation raised on either output: both were cut from one allocation."""

    def reference(x):
        return 2 * x, 2 * x

    broken = doubling(lambda x: torch.stack(reference(x)).unbind())
    return broken, doubling(reference), reference, randn((3, 5))


@case("view-output")
def reduction_on_one_rank_returns_its_input():
    """Scaling the logits in place raised on one GPU only, where the all-reduce did nothing."""

    def make(reduce):
        class Reduce(Function):
            @staticmethod
            def forward(ctx, x):
                return reduce(x)

            @staticmethod
            def backward(ctx, g):
                return g

        return Reduce.apply

    return make(lambda x: x), make(torch.clone), torch.clone, randn((3, 5))
