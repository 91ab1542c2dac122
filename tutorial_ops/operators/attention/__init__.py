"""Scaled dot-product attention: softmax(q·kᵀ·scale + mask)·v.

Every backend gets `query`, `key` and `value` with the same batch dimensions, and a mask with as
many dimensions as they have, any of which may be 1. It returns the output, and the weights or None.
"""

import math
from typing import Any

import torch
from torch import Tensor

from tutorial_ops.operators.attention import aten, composed, cuda, function, signature
from tutorial_ops.operators.attention.arguments import prepare_mask, prepare_tensors
from tutorial_ops.operators.checks import as_float, check_flag
from tutorial_ops.operators.dispatch import Arguments, Operator


def _prepare(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    need_weights: bool,
) -> Arguments:
    check_flag("is_causal", is_causal)
    check_flag("need_weights", need_weights)
    if scale is not None:
        scale = as_float("scale", scale)
    query, key, value = prepare_tensors(query, key, value)
    if attn_mask is not None:
        attn_mask = prepare_mask(attn_mask, query, key)
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1] or 1)
    return (query, key, value, attn_mask), (is_causal, scale, need_weights)


def _auto(*arguments: Any) -> str:
    # PyTorch's call does not return its weights, so with it they would be computed twice.
    need_weights = arguments[-1]
    return "composed" if need_weights else "aten"


OPERATOR = Operator(
    "attention",
    {"composed": composed, "function": function, "aten": aten, "cuda": cuda},
    prepare=_prepare,
    signature=signature,
    auto=_auto,
    all_batched=True,
    outputs=2,
)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    need_weights: bool = False,
    backend: str = "auto",
) -> Any:
    """Attend to `key` and `value`, as `torch.nn.functional.scaled_dot_product_attention` does.

    `query` is (..., L, E), `key` (..., S, E) and `value` (..., S, Ev), and their batch dimensions
    broadcast. The result is the output, (..., L, Ev). With `need_weights` it is a pair of the
    output and the weights, (..., L, S), and gradients flow through both.

    `attn_mask` broadcasts to (..., L, S). A boolean mask is True where a query may see a key, and a
    float mask is added to the scores. With `is_causal`, query i sees no key after key i. A query
    that sees no key at all gives zeros. `scale` is 1/√E unless given. `backend` is "auto" or one of
    `backends("attention")`.
    """
    OPERATOR.check_backend(backend)
    tensors, options = _prepare(query, key, value, attn_mask, is_causal, scale, need_weights)
    if not query.is_cpu and backend in ("auto", "aten") and tensors[0].dtype == torch.float32:
        # PyTorch composes a call that broadcasts. Expanded, the tensors would be given to a GPU's
        # fused kernel instead, which in float32 is less accurate.
        broadcasts = not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]
        backend = "composed" if broadcasts else backend
    output, weights = OPERATOR.run(backend, tensors, options)
    return (output, weights) if need_weights else output
