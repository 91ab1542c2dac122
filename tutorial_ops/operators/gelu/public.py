"""GELU on PyTorch's public call, which `auto` takes on a CPU where no kernel of ours wins."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorial_ops.operators.gelu import composed
from tutorial_ops.operators.tracing import PLAIN


def forward(input: Tensor, approximate: str) -> Tensor:
    """y = x·Φ(x), for `input` of any shape."""
    # The tanh form's gradient is NaN once x² overflows. Looking costs less than guarding would.
    if approximate == "tanh" and input.requires_grad and not _is_moderate(input):
        return composed.forward(input, approximate)
    return F.gelu(input, approximate=approximate)


def _is_moderate(input: Tensor) -> bool:
    if input.dtype == torch.float16:
        return True  # it is squared in float32
    # An MLP's parameter that wraps another tensor can leave a result without values to look at.
    return type(input) in PLAIN and torch.linalg.vector_norm(input.data).item() < 1e18
