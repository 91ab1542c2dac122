"""LayerNorm over the channels of an image batch."""

from types import ModuleType

from torch import Tensor

from tutorial_ops.operators.checks import ArgumentError, as_float, check_tensor
from tutorial_ops.operators.choosing import LARGE, kernels_can_take, runs_eagerly_on_cpu
from tutorial_ops.operators.dispatch import Arguments, Operator
from tutorial_ops.operators.layer_norm.arguments import prepare_tensors
from tutorial_ops.operators.layer_norm_2d import (
    aten,
    composed,
    cpp,
    cuda,
    function,
    public,
    signature,
)
from tutorial_ops.operators.layer_norm_2d.layout import in_format_of, is_channels_last


def _prepare(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Arguments:
    check_tensor("input", input)
    if input.dim() != 4:
        raise ArgumentError(f"input must have shape (N, C, H, W), not {tuple(input.shape)}")
    return prepare_tensors(input, weight, bias, (input.shape[1],)), (as_float("eps", eps),)


def _auto(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> str | ModuleType:
    if not runs_eagerly_on_cpu(input):
        return "aten"
    if input.numel() >= LARGE and cpp.wins(input):
        source = cpp.rows.SOURCE if is_channels_last(input) else cpp.SOURCE
        if kernels_can_take(source, input, weight, bias):
            return "cpp"
    return public if public.rows.is_usable() else "aten"


OPERATOR = Operator(
    "layer_norm_2d",
    {"composed": composed, "function": function, "aten": aten, "cpp": cpp, "cuda": cuda},
    prepare=_prepare,
    signature=signature,
    auto=_auto,
    any_batch_shape=False,
)


def layer_norm_2d(
    input: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-6,
    *,
    backend: str = "auto",
) -> Tensor:
    """Normalise each pixel over its channels.

    `input` is (N, C, H, W), and `weight` and `bias` are (C,) or None. The result is channels-last
    if the input is, and contiguous otherwise. `backend` is "auto" or one of
    `backends("layer_norm_2d")`.
    """
    return in_format_of(input, OPERATOR.run(backend, *_prepare(input, weight, bias, eps)))
