"""LayerNorm on the vectorised, threaded kernels in cpu.cpp."""

import math
from pathlib import Path

import torch
from torch import Tensor

from tutorial_ops.operators import cpu_kernels
from tutorial_ops.operators.cpu_kernels import parameter
from tutorial_ops.operators.launching import dense

SOURCE = Path(__file__).with_name("cpu.cpp")

missing = cpu_kernels.missing


def forward(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, shape: tuple[int, ...], eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return y, and the mean and rstd = 1 / √(variance + eps) of each row.

    input, y: (..., *shape).  weight, bias: shape.  mean, rstd: (...).
    """
    x, batch, size = dense(input), input.shape[: -len(shape)], math.prod(shape)
    rows = x.numel() // max(size, 1)
    w, b = parameter(weight, 1, shape, x), parameter(bias, 0, shape, x)
    y, mean, rstd = torch.empty_like(x), w.new_empty(batch), w.new_empty(batch)
    cpu_kernels.run(SOURCE, "forward", (x, w, b, y, mean, rstd), rows, size, eps)
    return y, mean, rstd


def backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    shape: tuple[int, ...],
    eps: float,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    """Return dx, dweight and dbias, which one sweep over the rows computes together."""
    dy, x, w = dense(grad), dense(input), parameter(weight, 1, shape, input)
    dx, dw, db = torch.empty_like(x), torch.empty_like(w), torch.empty_like(w)
    tensors = dy, x, w, dense(mean), dense(rstd), dx, dw, db
    cpu_kernels.run(SOURCE, "backward", tensors, mean.numel(), w.numel())
    return dx if needs[0] else None, dw if needs[1] else None, db if needs[2] else None


def wins(input: Tensor, size: int) -> bool:
    """Whether the kernels beat PyTorch's, which are fused and vectorised too, on rows of `size`."""
    if input.dtype == torch.float64 or size > 2**13:  # a longer row does not stay in the cache
        return False
    return input.numel() >= (2**20 if input.dtype == torch.float32 else 2**19)
