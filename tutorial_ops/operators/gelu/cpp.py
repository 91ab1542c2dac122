"""GELU on the vectorised, threaded kernels in cpu.cpp."""

from pathlib import Path

import torch
from torch import Tensor

from tutorial_ops.operators import cpu_kernels
from tutorial_ops.operators.launching import laid_out_like

SOURCE = Path(__file__).with_name("cpu.cpp")

missing = cpu_kernels.missing


def forward(input: Tensor, approximate: str) -> tuple[Tensor]:
    """y = x·Φ(x), for `input` of any shape and strides."""
    y = torch.empty_like(input)  # dense, in the input's order: channels-last is kept
    cpu_kernels.run(SOURCE, f"forward_{approximate}", (laid_out_like(y, input), y), y.numel())
    return (y,)


def backward(
    grad: Tensor, input: Tensor, approximate: str, needs: tuple[bool, ...]
) -> tuple[Tensor]:
    """dx = dy·(Φ(x) + x·Φ′(x)). `grad`, `input` and the result have the same shape."""
    dx = torch.empty_like(input)
    # The kernel pairs elements by their place in memory, so every tensor needs the same layout.
    dy, x = laid_out_like(dx, grad), laid_out_like(dx, input)
    cpu_kernels.run(SOURCE, f"backward_{approximate}", (dy, x, dx), dx.numel())
    return (dx,)
