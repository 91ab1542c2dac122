import torch
import torch.nn.functional as F
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from .. import case
from ..tools import randn, wide, widened


@case("nonfinite")
def mish_backward_divides_infinities():
    """Mish gave NaN gradients for large activations: its sigmoid was exp(x) / (1 + exp(x))."""

    def make(sigmoid):
        class Mish(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return F.mish(x)

            @staticmethod
            @once_differentiable
            def backward(ctx, g):
                x = wide(ctx.saved_tensors[0])
                t = F.softplus(x).tanh()
                return g * (t + x * (1 - t * t) * sigmoid(x))

        return Mish.apply

    return make(lambda x: x.exp() / (1 + x.exp())), make(torch.sigmoid), F.mish, randn((4, 5))


@case("nonfinite")
def axis_angle_divides_by_a_zero_angle():
    """The identity rotation turned into a NaN quaternion: sin(θ/2) / θ had no limit at zero."""

    def make(ratio):
        def to_quaternion(v):
            angle = torch.linalg.vector_norm(v, dim=-1, keepdim=True)
            return torch.cat([(angle / 2).cos(), v * ratio(angle)], -1)

        return to_quaternion

    reference = make(lambda angle: torch.sinc(angle / (2 * torch.pi)) / 2)

    def series_near_zero(v):
        square = v.square().sum(-1, keepdim=True)
        small = square < 1e-6
        angle = square.masked_fill(small, 1).sqrt()
        ratio = torch.where(small, 0.5 - square / 48, (angle / 2).sin() / angle)
        return torch.cat([torch.where(small, 1 - square / 8, (angle / 2).cos()), v * ratio], -1)

    broken = make(lambda angle: (angle / 2).sin() / angle)
    return widened(broken), widened(series_near_zero), reference, randn((5, 3))


@case("nonfinite")
def where_hides_an_overflowing_branch():
    """ELU's values were fine and its gradients NaN: torch.where multiplies the unused exp(x) by
    zero, and it had overflowed."""

    def broken(x):
        return torch.where(x > 0, x, x.expm1())

    def fixed(x):
        # Not `clamp`, whose slope at the bound is 1 in torch 2.13 and 0 in 2.16.
        return torch.where(x > 0, x, x.masked_fill(x > 0, 0).expm1())

    return widened(broken), widened(fixed), F.elu, randn((2, 3, 4))


@case("nonfinite")
def distillation_takes_log_of_zero_targets():
    """The divergence was NaN once a target probability was exactly zero: 0 * log 0."""

    def reference(logits, target):
        return F.kl_div(logits.log_softmax(-1), target, reduction="none").sum(-1)

    def broken(logits, target):
        return (target * (target.log() - logits.log_softmax(-1))).sum(-1)

    logits, teacher = randn((3, 6), (3, 6))
    return widened(broken), widened(reference), reference, (logits, teacher.detach().softmax(-1))
