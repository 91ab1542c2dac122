"""LayerNorm over the last dimensions of a tensor."""

import math
from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from tutorial_ops.operators.checks import ArgumentError, as_float, check_tensor
from tutorial_ops.operators.choosing import LARGE, kernels_can_take, runs_eagerly_on_cpu
from tutorial_ops.operators.dispatch import Arguments, Operator
from tutorial_ops.operators.layer_norm import (
    aten,
    composed,
    cpp,
    cuda,
    function,
    public,
    signature,
    triton,
)
from tutorial_ops.operators.layer_norm.arguments import as_shape, prepare_tensors


def _prepare(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: int | Sequence[int],
    eps: float,
) -> Arguments:
    check_tensor("input", input)
    shape = as_shape(normalized_shape)
    if input.shape[-len(shape) :] != shape:
        raise ArgumentError(
            f"input has shape {tuple(input.shape)}, which does not end in normalized_shape {shape}"
        )
    return prepare_tensors(input, weight, bias, shape), (shape, as_float("eps", eps))


def _auto(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, shape: tuple[int, ...], eps: float
) -> str | ModuleType:
    if not runs_eagerly_on_cpu(input):
        return "aten"
    wins = input.numel() >= LARGE and cpp.wins(input, math.prod(shape))
    if wins and kernels_can_take(cpp.SOURCE, input, weight, bias):
        return "cpp"
    return public if public.is_usable() else "aten"


OPERATOR = Operator(
    "layer_norm",
    {
        "composed": composed,
        "function": function,
        "aten": aten,
        "cpp": cpp,
        "cuda": cuda,
        "triton": triton,
    },
    prepare=_prepare,
    signature=signature,
    auto=_auto,
)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    backend: str = "auto",
) -> Tensor:
    """Normalise over the last dimensions, as `torch.nn.functional.layer_norm` does.

    `input` is (..., *normalized_shape), and `weight` and `bias` are `normalized_shape` or None.
    The result is contiguous. `backend` is "auto" or one of `backends("layer_norm")`.
    """
    return OPERATOR.run(backend, *_prepare(input, weight, bias, normalized_shape, eps)).contiguous()
