"""`torch.ops.tutorial_ops.layer_norm` as a tracer sees it: its schema, and its fake kernel."""

from torch import Tensor

from tutorial_ops.operators.launching import accumulator

TENSORS = ("Tensor input", "Tensor? weight", "Tensor? bias")
OPTIONS = ("SymInt[] normalized_shape", "float eps")
OUTPUTS = ("Tensor output",)
SAVED = ("Tensor mean", "Tensor rstd")
KEEPS_LAYOUT = False


def fake(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, shape: tuple[int, ...], eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Empty tensors with the shapes, dtypes and strides of the kernels' results."""
    batch = input.shape[: -len(shape)]
    return input.new_empty(input.shape), accumulator(input, *batch), accumulator(input, *batch)
