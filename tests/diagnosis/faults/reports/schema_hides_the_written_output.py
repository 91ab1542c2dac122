"""A matrix-vector kernel filled a buffer that its schema called read-only. Eager mode was right,
and the compiler dropped the call as having no effect."""

import torch

KINDS = {"bad-registration"}

_library = torch.library.Library("reports_gemv", "DEF")
_library.define("broken(Tensor m, Tensor v, Tensor out) -> ()")
_library.define("fixed(Tensor m, Tensor v, Tensor(a!) out) -> ()")


def _kernel(m, v, out):
    out.copy_(m @ v)


for _name in ("broken", "fixed"):
    _library.impl(_name, _kernel, "CPU")
    torch.library.register_fake(f"reports_gemv::{_name}", lambda m, v, out: None, lib=_library)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(5, 8, generator=rng), torch.randn(8, generator=rng)


def broken(m, v):
    out = m.new_zeros(m.shape[0])
    torch.ops.reports_gemv.broken(m, v, out)
    return out


def fixed(m, v):
    out = m.new_zeros(m.shape[0])
    torch.ops.reports_gemv.fixed(m, v, out)
    return out


def reference(m, v):
    return m @ v
