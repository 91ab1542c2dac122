"""GELU: x·Φ(x), where Φ is the standard normal distribution function or its tanh approximation."""

from types import ModuleType

import torch
from torch import Tensor

from tutorial_ops.operators.checks import check_choice, check_tensor
from tutorial_ops.operators.choosing import LARGE, kernels_can_take, runs_eagerly_on_cpu
from tutorial_ops.operators.dispatch import Arguments, Operator
from tutorial_ops.operators.gelu import (
    aten,
    composed,
    cpp,
    cuda,
    function,
    public,
    signature,
    triton,
)

APPROXIMATIONS = ("none", "tanh")


def _prepare(input: Tensor, approximate: str) -> Arguments:
    check_tensor("input", input)
    check_choice("approximate", approximate, APPROXIMATIONS)
    return (input,), (approximate,)


def _auto(input: Tensor, approximate: str) -> str | ModuleType:
    if not runs_eagerly_on_cpu(input):
        return "aten"
    # In float64 the exact form has no shortcut, and PyTorch's is the faster.
    wins = input.numel() >= LARGE and (approximate == "tanh" or input.dtype != torch.float64)
    return "cpp" if wins and kernels_can_take(cpp.SOURCE, input) else public


OPERATOR = Operator(
    "gelu",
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


def gelu(input: Tensor, approximate: str = "none", *, backend: str = "auto") -> Tensor:
    """Apply GELU to each element, as `torch.nn.functional.gelu` does.

    `approximate` is "none" or "tanh". `backend` is "auto" or one of `backends("gelu")`.
    """
    return OPERATOR.run(backend, *_prepare(input, approximate))
