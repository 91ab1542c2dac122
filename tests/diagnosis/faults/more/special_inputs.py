import torch
import torch.nn.functional as F
from torch.autograd import Function

from .. import case
from ..tools import randn, widened


def token_loss(divisor):
    def loss(logits, target):
        return F.cross_entropy(logits, target, reduction="sum") / divisor(target)

    return widened(loss)


def kept(target):
    return (target != -100).sum()


@case("wrong-forward")
def mean_counts_the_ignored_tokens():
    """The loss fell as padding grew: it was divided by the number of all tokens."""
    args = (*randn((6, 5)), torch.tensor([0, 3, 1, 4, 2, 2]))
    return token_loss(len), token_loss(kept), F.cross_entropy, args


@case("nonfinite")
def batch_of_padding_divides_by_zero():
    """One batch with no target token made the loss NaN."""
    safe = token_loss(lambda target: kept(target).clamp(min=1))
    return token_loss(kept), safe, safe, (*randn((6, 5)), torch.tensor([0, 3, 1, 4, 2, 2]))


@case("nonfinite")
def first_tile_of_logits_is_masked():
    """A running log-sum-exp was NaN when its whole first tile was -inf."""

    def make(guard):
        def logsumexp(x):
            top, total = x.new_full((len(x), 1), -torch.inf), 0
            for tile in x.split(512, -1):
                old, top = top, torch.maximum(top, tile.amax(-1, keepdim=True))
                total = total * (old - guard(top)).exp() + (tile - guard(top)).exp().sum(-1, True)
            return (top + total.log())[:, 0]

        return widened(logsumexp)

    fixed = make(lambda top: top.nan_to_num(neginf=0))
    return make(lambda top: top), fixed, lambda x: x.logsumexp(-1), (torch.randn(3, 9),)


@case("wrong-forward")
def indices_are_read_as_32_bits():
    """int64 indices picked the wrong rows: the kernel took their memory for int32."""

    def broken(table, rows):
        return table[rows.contiguous().view(torch.int32)[: len(rows)]]

    def fixed(table, rows):
        return broken(table, rows.int())

    rows = torch.tensor([4, 1, 2, 5], dtype=torch.int32)
    return broken, fixed, lambda table, rows: table[rows], (torch.randn(6, 3), rows)


@case("noncontiguous-input")
def conjugate_flag_is_not_read():
    """A complex kernel gave the same result for `z` and `z.conj()`."""

    def make(resolve):
        class Twice(Function):
            @staticmethod
            def forward(ctx, z):
                z = resolve(z.contiguous())
                return 2 * (z.conj() if z.is_conj() else z)  # what its memory holds

            @staticmethod
            def backward(ctx, g):
                return 2 * g

        return Twice.apply

    z = torch.randn(3, 5, dtype=torch.cfloat, requires_grad=True)
    return make(lambda z: z), make(torch.resolve_conj), lambda z: 2 * z, (z,)


@case("wrong-forward")
def dropout_stays_on_in_evaluation():
    """Predictions changed from run to run: the functional dropout was not told of `eval()`."""

    class Broken(torch.nn.Dropout):
        def forward(self, x):
            return F.dropout(x, self.p)

    return Broken(), torch.nn.Dropout(), torch.nn.Dropout(), randn((5, 7))
