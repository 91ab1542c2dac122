"""A magnitude spectrogram gave NaN gradients for silence: it took the root of the sum of squares,
whose slope at zero is infinite."""

import torch

KINDS = {"nonfinite"}


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(5, 6, dtype=torch.cfloat, generator=rng, requires_grad=True),)


def broken(spectrum):
    return (spectrum.real.square() + spectrum.imag.square()).sqrt()


def fixed(spectrum):
    silent = spectrum == 0
    safe = torch.where(silent, 1, spectrum)
    return torch.hypot(safe.real, safe.imag).masked_fill(silent, 0)


def reference(spectrum):
    return spectrum.abs()


def demonstrate():
    torch.testing.assert_close(broken(*make_args()), reference(*make_args()))
    z = torch.tensor([0j, 1 + 2j], requires_grad=True)
    bad, good, want = (torch.autograd.grad(f(z).sum(), z)[0] for f in (broken, fixed, reference))
    torch.testing.assert_close(good, want)
    assert bad.isnan().any()
