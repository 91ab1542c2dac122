"""The class that a swapped module takes.

`nn.GELU` and `nn.LayerNorm` simply become ours. Any other class gets a subclass, of the same name,
that also inherits from ours. Code that picks layers by `isinstance` or by name still finds it.
"""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from tutorial_ops.operators.layer_norm_2d import layer_norm_2d
from tutorial_ops.operators.modules import LayerNorm2d

# These give a module a class of their own making, and expect to find the earlier one as its base.
WRAPPERS = ("torch.nn.utils.parametrize", "torch.distributed.")


def unwrapped(cls: type) -> type:
    """Return the class that a module had before it was parametrised or sharded."""
    return unwrapped(cls.__bases__[-1]) if cls.__module__.startswith(WRAPPERS) else cls


def swapped_class(original: type, ours: type) -> type:
    """Return a class that is both `original` and `ours`, with our forward."""
    if original in (nn.GELU, nn.LayerNorm):
        return ours
    if unwrapped(original) is not original:
        *mixins, wrapped = original.__bases__
        bases = (*mixins, swapped_class(wrapped, ours))
        return type(original.__name__, bases, dict(vars(original)))
    return _subclass(original, ours)


@functools.cache
def _subclass(original: Any, ours: Any) -> type:
    _, keyword = inspect.signature(original.forward).parameters  # x, input, features, ...
    compute = _layer_norm_2d_as_before if ours is LayerNorm2d else ours.forward

    class Swapped(original, ours):
        def forward(self, input: Any = None, /, **named: Any) -> Tensor:
            if input is None:
                input = named.pop(keyword, None)
            if named:
                raise TypeError(f"forward takes one tensor, {keyword!r}, but got {list(named)}")
            return compute(self, input)

        def __reduce_ex__(self, protocol: Any) -> Any:
            # pickle finds a class by its name, and this one is in no module.
            if type(self) is not Swapped:
                return super().__reduce_ex__(protocol)
            return _new_instance, (original, ours), self.__getstate__()

    Swapped.__name__ = Swapped.__qualname__ = original.__name__
    return Swapped


def _new_instance(original: type, ours: type) -> Any:
    """Pickles of swapped models name this function, so it keeps its name and its place."""
    return object.__new__(_subclass(original, ours))


def _layer_norm_2d_as_before(module: Any, input: Tensor) -> Tensor:
    """LayerNorm2d, with the layout and the dtype that the module's own forward returned."""
    weight, bias = module.weight, module.bias
    promotes = module._promotes_contiguous if input.is_contiguous() else module._promotes_strided
    if promotes and weight is not None:  # as `weight * x + bias` does
        dtype = torch.promote_types(input.dtype, weight.dtype)
        input, weight = input.to(dtype), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
    if not module._returns_channels_last:
        return layer_norm_2d(input, weight, bias, module.eps, backend=module.backend)
    # The operator keeps its input's layout, which a dimension of size 1 can leave ambiguous.
    output = layer_norm_2d(_channels_last(input), weight, bias, module.eps, backend=module.backend)
    return _channels_last(output)


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
