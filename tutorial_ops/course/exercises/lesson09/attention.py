"""Attention and its gradients in plain PyTorch, and how a fixed wrapper is compared."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...checkers.python.pointers import watched_library
from ...trial import Operator, Trial

GRADIENTS = ("dq", "dk", "dv")

# (B, H, S, D). No two sizes are equal in the first. In the second, shapes cannot tell H from S.
SHAPES = ((2, 3, 7, 5), (3, 4, 4, 6))


def scores_of(q: Tensor, k: Tensor) -> Tensor:
    return q @ k.mT / q.shape[-1] ** 0.5


def through_scores(q: Tensor, k: Tensor, grad_scores: Tensor) -> tuple[Tensor, Tensor]:
    """dq and dk."""
    scaled = grad_scores / q.shape[-1] ** 0.5
    return scaled @ k, scaled.mT @ q


def through_softmax(weights: Tensor, grad: Tensor) -> Tensor:
    return weights * (grad - (weights * grad).sum(-1, keepdim=True))


def gradients(q: Tensor, k: Tensor, v: Tensor, weights: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """dq, dk and dv, from the gradient of `weights @ v`."""
    return *through_scores(q, k, through_softmax(weights, grad @ v.mT)), weights.mT @ grad


def plain_attention(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """What the case study's wrapper returns."""
    weights = scores_of(q, k).softmax(-1)
    return (weights @ v).permute(0, 2, 1, 3), weights


def _backward_of(attention: Operator) -> Callable[..., tuple[Tensor, ...]]:
    def backward(q: Tensor, k: Tensor, v: Tensor, *incoming: Tensor) -> tuple[Tensor, ...]:
        leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
        with torch.enable_grad():
            return torch.autograd.grad(attention(*leaves)[: len(incoming)], leaves, incoming)

    return backward


def compare_wrapper(
    answer: Any,
    trial: Trial,
    *,
    use_weights: bool,
    suspects: Mapping[str, Operator] | None = None,
) -> None:
    """Compare a fixed wrapper's gradients with PyTorch's, watching its pointers.

    `suspects` take q, k, v and the incoming gradients, and return dq, dk and dv.
    """
    theirs = _backward_of(trial.autograd_function(answer))

    def watched(q: Tensor, k: Tensor, v: Tensor, *incoming: Tensor) -> tuple[Tensor, ...]:
        with watched_library(unpermuted=incoming[0]):
            return theirs(q, k, v, *incoming)

    for dense, (B, H, S, D) in zip((True, False), SHAPES, strict=True):
        inputs = {name: trial.randn(B, H, S, D, requires_grad=False) for name in "qkv"}
        incoming = {"grad_context": (B, S, H, D), "grad_weights": (B, H, S, S)}
        for name, shape in list(incoming.items())[: 1 + use_weights]:
            grad = trial.randn(*shape, requires_grad=False)
            inputs[name] = grad if dense else grad.mT.contiguous().mT
        trial.compare(
            watched, _backward_of(plain_attention), inputs, suspects=suspects, outputs=GRADIENTS
        )
