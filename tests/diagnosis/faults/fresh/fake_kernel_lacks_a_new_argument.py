"""An operator gained an optional bias, and compiling a call that used it raised a TypeError: the
fake kernel still had the old signature."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

KINDS = {"bad-registration"}


def _register(name, fake):
    @torch.library.custom_op(f"fresh::{name}", mutates_args=())
    def op(x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return reference(x, bias).contiguous()

    op.register_fake(fake)
    return op


_broken = _register("biased_broken", lambda x: x.new_empty(x.shape))
_fixed = _register("biased_fixed", lambda x, bias=None: x.new_empty(x.shape))


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(3, 8, generator=rng), torch.randn(8, generator=rng)


def broken(x, bias):
    return _broken(x, bias)


def fixed(x, bias):
    return _fixed(x, bias)


def reference(x, bias):
    return torch.nn.functional.silu(x if bias is None else x + bias.to(x.dtype).expand_as(x))


def demonstrate():
    with FakeTensorMode():
        args = torch.empty(3, 8), torch.empty(8)
        assert fixed(*args).shape == (3, 8)
        with pytest.raises(TypeError):
            broken(*args)
