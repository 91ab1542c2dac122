"""A bridge to NumPy silently lost a conjugation: conj() only sets a flag on the tensor, and the
bridge read its memory."""

import ctypes

import numpy as np
import torch

KINDS = {"wrong-forward", "noncontiguous-input"}


def _running_sum(z):
    if z.dtype not in (torch.cfloat, torch.cdouble):
        raise TypeError("expected a complex tensor")
    dense = z.contiguous()
    raw = ctypes.string_at(dense.data_ptr(), dense.nbytes)
    values = np.frombuffer(raw, f"c{z.itemsize}").reshape(z.shape)
    return torch.from_numpy(values.cumsum(-1, dtype=np.complex128)).to(z.dtype)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(3, 7, dtype=torch.cfloat, generator=rng),)


def broken(z):
    return _running_sum(z)


def fixed(z):
    return _running_sum(z.resolve_conj().resolve_neg())


def reference(z):
    return z.cumsum(-1)


def demonstrate():
    (z,) = make_args()
    torch.testing.assert_close(broken(z), reference(z))
    torch.testing.assert_close(fixed(z.conj()), reference(z.conj()))
    assert not torch.allclose(broken(z.conj()), reference(z.conj()))
