"""Each step of decoding got the first step's positions: the table of angles was cached by its
length, and the offset was no part of the key."""

import torch

KINDS = {"stale-state"}

_tables = {}


def _waves(x, offset):
    length, width = x.shape[-2:]
    with torch.inference_mode(False):
        positions = torch.arange(offset, offset + length).double()
        return (positions[:, None] * 0.5 ** torch.arange(width).double()).cos().to(x.dtype)


def _cached(x, offset, key):
    if key not in _tables:
        _tables[key] = _waves(x, offset)
    return x * _tables[key]


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(2, 5, 8, generator=rng, requires_grad=True), 0


def broken(x, offset):
    return _cached(x, offset, (x.shape[-2:], x.dtype))


def fixed(x, offset):
    return _cached(x, offset, (x.shape[-2:], x.dtype, offset))


def reference(x, offset):
    return x * _waves(x, offset)


def demonstrate():
    x, _ = make_args()
    for offset in (0, 5):
        torch.testing.assert_close(fixed(x, offset), reference(x, offset))
    assert torch.equal(broken(x, 0), broken(x, 5))
