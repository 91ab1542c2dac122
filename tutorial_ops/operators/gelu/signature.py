"""`torch.ops.tutorial_ops.gelu` as a tracer sees it: its schema, and its fake kernel."""

import torch
from torch import Tensor

TENSORS = ("Tensor input",)
OPTIONS = ("str approximate",)
OUTPUTS = ("Tensor output",)
SAVED = ()
KEEPS_LAYOUT = True  # the input's gradient is laid out like the output, and not row by row


def fake(input: Tensor, approximate: str) -> tuple[Tensor]:
    """Empty tensors with the shapes, dtypes and strides of the kernels' results."""
    return (torch.empty_like(input),)
