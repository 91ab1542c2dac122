"""`torch.ops.tutorial_ops.attention` as a tracer sees it: its schema, and its fake kernel."""

from torch import Tensor

from tutorial_ops.operators.launching import accumulator

TENSORS = ("Tensor query", "Tensor key", "Tensor value", "Tensor? attn_mask")
OPTIONS = ("bool is_causal", "float scale", "bool need_weights")
OUTPUTS = ("Tensor output", "Tensor? weights")
SAVED = ("Tensor statistics",)
KEEPS_LAYOUT = False


def fake(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    need_weights: bool,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Empty tensors with the shapes, dtypes and strides of the kernels' results."""
    rows = query.shape[:-1]
    weights = query.new_empty((*rows, key.shape[-2])) if need_weights else None
    return query.new_empty((*rows, value.shape[-1])), weights, accumulator(query, *rows, 2)
