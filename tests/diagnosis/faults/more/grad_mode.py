import functools

import torch
from torch.autograd import Function

from .. import case
from ..tools import randn, wide, widened


class Scale(Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w

    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return g * w, (wide(g) * x).sum(0)


@case("grad-mode")
def statistics_are_computed_only_for_training():
    """Evaluation raised: forward used a variable that it set only if a gradient was needed."""

    class Broken(Scale):
        @staticmethod
        def forward(ctx, x, w):
            if any(ctx.needs_input_grad):
                ctx.save_for_backward(x, w)
                factor = w
            return x * factor

    return Broken.apply, Scale.apply, torch.mul, randn((3, 5), (5,))


@case("grad-mode")
def inference_path_forgets_the_bias():
    """Validation was worse than training: the shortcut for `no_grad` left out the bias."""

    def fixed(x, bias):
        return (x + bias).tanh()

    def broken(x, bias):
        return fixed(x, bias) if torch.is_grad_enabled() else x.tanh()

    return widened(broken), widened(fixed), fixed, randn((3, 5), (5,))


@case("grad-mode")
def version_is_read_in_inference_mode():
    """Serving raised: a wrapper read `_version`, which an inference tensor does not have."""

    def broken(x):
        version, y = x._version, x.sin()
        assert x._version == version
        return y

    return broken, torch.sin, torch.sin, randn((3, 5))


@case("grad-mode")
def saved_tensors_are_unpacked_twice():
    """Backward raised under a checkpoint, which hands out each saved tensor only once."""

    class Broken(Scale):
        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[1], (wide(g) * ctx.saved_tensors[0]).sum(0)

    return Broken.apply, Scale.apply, torch.mul, randn((3, 5), (5,))


@case("grad-mode")
def table_is_first_built_during_validation():
    """Training raised after a sanity check: the cached table was an inference tensor."""

    def ramp(length):
        return torch.arange(length).cos()

    def make(table):
        return lambda x: (x * table(x.shape[-1])).to(x.dtype)

    ordinary = functools.cache(torch.inference_mode(False)(ramp))
    return make(functools.cache(ramp)), make(ordinary), make(ramp), randn((3, 5))
