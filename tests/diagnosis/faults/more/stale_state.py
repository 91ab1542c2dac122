import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Function

from .. import case
from ..tools import randn, wide, widened


class Layer(nn.Module):
    def __init__(self, trains=True):
        super().__init__()
        self.weight = nn.Parameter(randn((4, 6), seed=1)[0].detach(), requires_grad=trains)
        self.packed = None

    def forward(self, x):
        return F.linear(x, self.weight)


@case("stale-state")
def packed_weight_survives_load_state_dict():
    """A layer kept giving the old checkpoint's results: it packed its weight on the first call."""

    class Broken(Layer):
        def forward(self, x):
            if self.packed is None:
                self.packed = self.weight.T.contiguous()
            return x @ self.packed.to(x.dtype)

    return Broken(False), Layer(False), Layer(False), (torch.randn(3, 6),)


@case("stale-state")
def weight_packed_in_the_constructor():
    """Loading a checkpoint changed nothing: the kernel read a copy that `__init__` had made."""

    class Broken(Layer):
        def __init__(self):
            super().__init__(trains=False)
            self.packed = self.weight.T.contiguous()

        def forward(self, x):
            return x @ self.packed.to(x.dtype)

    return Broken(), Layer(False), Layer(False), (torch.randn(3, 6),)


@case("stale-state")
def validation_reuses_the_first_epochs_weight():
    """The validation loss never moved: a weight that was prepared in `eval()` was never dropped."""

    class Broken(Layer):
        def forward(self, x):
            if self.training:
                return super().forward(x)
            if self.packed is None:
                self.packed = self.weight.detach().clone()
            return F.linear(x, self.packed)

    return Broken(), Layer(), Layer(), randn((3, 6))


@case("stale-state")
def backward_keeps_a_transpose_by_address():
    """Input gradients lagged behind the optimiser: backward cached the weight's transpose under its
    address."""
    transposes = {}

    def make(transposed):
        class Linear(Function):
            @staticmethod
            def forward(ctx, x, w):
                ctx.save_for_backward(x, w)
                return x @ w

            @staticmethod
            def backward(ctx, g):
                x, w = ctx.saved_tensors
                return g @ transposed(w), x.T @ g

        return widened(Linear.apply)

    def cached(w):
        return transposes.setdefault((w.data_ptr(), w.shape, w.dtype), w.T.clone())

    return make(cached), make(torch.t), widened(torch.mm), randn((3, 6), (6, 4))


def angles(length, base):
    return (torch.arange(length)[:, None] / base).cos()


@case("stale-state")
def rotary_table_ignores_its_base():
    """Two layers with different bases shared one table, which was cached by its length alone."""
    tables = {}

    def make(table):
        return lambda x, base: (wide(x) * table(len(x), base)).to(x.dtype)

    def by_length(length, base):
        return tables.setdefault(length, angles(length, base))

    by_both = functools.cache(torch.inference_mode(False)(angles))
    return make(by_length), make(by_both), make(angles), (*randn((5, 4)), 7.0)


@case("stale-state")
def segment_numbers_are_kept_by_identity():
    """Reusing one tensor for each batch's offsets kept the first batch's segments."""
    last = []

    def make(number):
        return lambda x, offsets: x * number(offsets, len(x))[:, None]

    def numbers(offsets, length):
        return (torch.arange(length)[:, None] >= offsets).sum(1)

    def cached(offsets, length):
        if not last or last[0] is not offsets:
            last[:] = offsets, numbers(offsets, length)
        return last[1]

    return (
        make(cached),
        make(numbers),
        make(numbers),
        (torch.randn(7, 3), torch.tensor([0, 2, 5, 7])),
    )
