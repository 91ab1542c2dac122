"""`torch.ops.tutorial_ops.fused_mlp` as a tracer sees it: its schema, and its fake kernel."""

from torch import Tensor

TENSORS = ("Tensor input", "Tensor w1", "Tensor? b1", "Tensor w2", "Tensor? b2")
OPTIONS = ("str activation",)
OUTPUTS = ("Tensor output",)
SAVED = ("Tensor hidden",)
KEEPS_LAYOUT = False


def fake(
    input: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor, b2: Tensor | None, activation: str
) -> tuple[Tensor, Tensor]:
    """Empty tensors with the shapes, dtypes and strides of the kernels' results."""
    batch = input.shape[:-1]
    return input.new_empty((*batch, w2.shape[0])), input.new_empty((*batch, w1.shape[0]))
