"""Training raised after an evaluation on longer sequences: the rotary layer had rebuilt its table
under inference_mode, and such a tensor cannot be saved for backward."""

import pytest
import torch

KINDS = {"grad-mode", "stale-state"}


def _table(length, width):
    angles = torch.arange(length).double()[:, None] * 0.5 ** torch.arange(width // 2).double()
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x, table):
    cos, sin = table[:, : x.shape[-2]].to(torch.promote_types(x.dtype, torch.float32))
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


class Rotary(torch.nn.Module):
    def __init__(self, careful):
        super().__init__()
        self.careful, self.table, self.key = careful, None, None

    def forward(self, x):
        if x.shape[-1] % 2:
            raise ValueError("the width must be even")
        key = (x.shape[-1], x.dtype)
        if (
            key != self.key
            or x.shape[-2] > self.table.shape[1]
            or (self.careful and self.table.is_inference())
        ):
            wide = torch.promote_types(x.dtype, torch.float32)
            self.table, self.key = _table(*x.shape[-2:]).to(wide), key
        return _rotate(x, self.table)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(2, 5, 8, generator=rng, requires_grad=True),)


broken, fixed = Rotary(False), Rotary(True)


def reference(x):
    return _rotate(x, _table(*x.shape[-2:]))


def demonstrate():
    (x,) = make_args()
    bad, good = Rotary(False), Rotary(True)
    with torch.inference_mode():
        bad(x), good(x)
    torch.testing.assert_close(good(x), reference(x))
    with pytest.raises(RuntimeError, match="Inference tensors"):
        bad(x)
