"""`torch.ops.tutorial_ops.layer_norm_2d` as a tracer sees it: its schema, and its fake kernel."""

from torch import Tensor

from tutorial_ops.operators.launching import accumulator
from tutorial_ops.operators.layer_norm_2d.layout import is_channels_last

TENSORS = ("Tensor input", "Tensor? weight", "Tensor? bias")
OPTIONS = ("float eps",)
OUTPUTS = ("Tensor output",)
SAVED = ("Tensor mean", "Tensor rstd")
KEEPS_LAYOUT = True  # the input's gradient is laid out like the output, and not row by row


def fake(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Empty tensors with the shapes, dtypes and strides of the kernels' results."""
    N, C, H, W = input.shape
    if is_channels_last(input):
        y = input.new_empty(N, H, W, C).movedim(-1, 1)
    else:
        y = input.new_empty(N, C, H, W)
    return y, accumulator(input, N, H, W), accumulator(input, N, H, W)
