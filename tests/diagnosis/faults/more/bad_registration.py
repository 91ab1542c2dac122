import itertools

import torch

from .. import case
from ..tools import randn

_LIBRARY = torch.library.Library("registered_faults", "DEF")
_NUMBERS = itertools.count()


def register(kernel, fake=None, backward=None):
    name = f"op{next(_NUMBERS)}"
    _LIBRARY.define(f"{name}(Tensor x) -> Tensor")
    _LIBRARY.impl(name, kernel, "CPU")
    op = getattr(torch.ops.registered_faults, name).default
    if fake:
        torch.library.register_fake(op, fake, lib=_LIBRARY)
    if backward:
        torch.library.register_autograd(op, backward, lib=_LIBRARY)
    return op


@case("bad-registration")
def kernel_uses_its_input_as_scratch():
    """Compiled results differed from eager ones: the schema did not declare a write."""
    broken, fixed = register(lambda x: x.mul_(2) + 1), register(lambda x: 2 * x + 1)
    return broken, fixed, lambda x: 2 * x + 1, (torch.randn(3, 5),)


@case("bad-registration")
def fake_statistics_follow_the_input_type():
    """A compiled half-precision model misread float32 maxima, which the fake kernel called half."""

    def kernel(x):
        return x.float().amax(-1).contiguous()

    broken = register(kernel, lambda x: x.new_empty(x.shape[:-1]))
    fixed = register(kernel, lambda x: x.new_empty(x.shape[:-1], dtype=torch.float32))
    return broken, fixed, kernel, (torch.randn(3, 5),)


@case("bad-registration")
def fake_rounds_an_odd_length_down():
    """Compiled code lost the last element at odd lengths."""

    def kernel(x):
        return x[..., ::2].clone(memory_format=torch.contiguous_format)

    def fake(extra):
        return lambda x: x.new_empty(*x.shape[:-1], (x.shape[-1] + extra) // 2)

    return register(kernel, fake(0)), register(kernel, fake(1)), kernel, (torch.randn(3, 6),)


@case("bad-registration")
def contiguous_input_is_handed_back():
    """A compiled graph overwrote a live tensor: the operator returned its input when it could."""
    return (
        register(torch.Tensor.contiguous),
        register(torch.clone),
        torch.clone,
        (torch.randn(3, 5),),
    )


@case("bad-registration")
def operator_has_no_autograd_kernel():
    """The layers before an operator never trained, and PyTorch only warned."""

    def kernel(x):
        return 2 * x.detach()

    fixed = register(kernel, torch.empty_like, lambda ctx, g: 2 * g)
    return register(kernel, torch.empty_like), fixed, lambda x: 2 * x, randn((3, 5))


@case("bad-registration")
def backward_cannot_be_traced():
    """Only forward compiled: backward read the values of its gradient in Python."""

    def make(backward):
        return register(lambda x: 2 * x, torch.empty_like, backward)

    broken = make(lambda ctx, g: 2 * g if g.any() else g)
    return broken, make(lambda ctx, g: 2 * g), lambda x: 2 * x, randn((3, 5))
