"""A compiled model went wrong in bfloat16: the kernel's result has its input's dtype, and the fake
kernel always named the dtype that it was first written for."""

import torch
from torch._subclasses import FakeTensorMode

KINDS = {"bad-registration"}


def _register(name, dtype_of):
    @torch.library.custom_op(f"fresh::{name}", mutates_args=())
    def op(x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        return reference(x, codes)

    op.register_fake(lambda x, codes: x.new_empty(*x.shape[:-1], len(codes), dtype=dtype_of(x)))
    return op


_broken = _register("quantised_broken", lambda x: torch.float32)
_fixed = _register("quantised_fixed", lambda x: x.dtype)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(3, 8, generator=rng), torch.randint(
        -8, 8, (5, 8), generator=rng, dtype=torch.int8
    )


def broken(x, codes):
    return _broken(x, codes)


def fixed(x, codes):
    return _fixed(x, codes)


def reference(x, codes):
    return x @ (codes.to(x.dtype) / 8).T


def demonstrate():
    with FakeTensorMode():
        x, codes = torch.empty(3, 8, dtype=torch.bfloat16), torch.empty(5, 8, dtype=torch.int8)
        assert fixed(x, codes).dtype == torch.bfloat16
        assert broken(x, codes).dtype == torch.float32
