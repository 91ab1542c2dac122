"""An expert layer tripped a size assertion once compiled, in the one model whose input is padded:
the kernel had begun to return the weight's width, and the fake kernel still gave the input's."""

import torch
from torch._subclasses import FakeTensorMode

KINDS = {"bad-registration"}


def _register(name, fake):
    @torch.library.custom_op(f"fresh::{name}", mutates_args=())
    def op(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return reference(x, weight)

    op.register_fake(fake)
    return op


_broken = _register("expert_broken", lambda x, weight: x.new_empty(x.shape))
_fixed = _register("expert_fixed", lambda x, weight: x.new_empty(*x.shape[:-1], len(weight)))


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(3, 8, generator=rng), torch.randn(8, 8, generator=rng)


def broken(x, weight):
    return _broken(x, weight)


def fixed(x, weight):
    return _fixed(x, weight)


def reference(x, weight):
    return x.relu() @ weight.T


def demonstrate():
    with FakeTensorMode():
        args = torch.empty(3, 8), torch.empty(6, 8)
        assert fixed(*args).shape == reference(*args).shape != broken(*args).shape
