"""The two-layer perceptron, Linear → activation → Linear, as one operator."""

from types import ModuleType

import torch
from torch import Tensor

from tutorial_ops.operators.checks import (
    ArgumentError,
    DtypeError,
    check_choice,
    check_parameter,
    check_tensor,
)
from tutorial_ops.operators.choosing import LARGE, kernels_can_take, runs_eagerly_on_cpu
from tutorial_ops.operators.dispatch import Arguments, Operator
from tutorial_ops.operators.mlp import composed, cpp, cuda, function, public, signature
from tutorial_ops.operators.precision import autocast_for_matmul

ACTIVATIONS = ("relu", "gelu", "gelu_tanh")
FEWEST_ROWS = 256  # with fewer, reading the weights takes nearly all of the time


def _prepare(
    input: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor, b2: Tensor | None, activation: str
) -> Arguments:
    check_tensor("input", input)
    check_choice("activation", activation, ACTIVATIONS)
    if input.dim() == 0:
        raise ArgumentError("input must have shape (..., in_features), not ()")
    input = autocast_for_matmul(input)
    w1 = _weight("w1", w1, input, input.shape[-1])
    hidden = w1.shape[0]
    b1 = _bias("b1", b1, input, hidden)
    w2 = _weight("w2", w2, input, hidden)
    b2 = _bias("b2", b2, input, w2.shape[0])
    return (input, w1, b1, w2, b2), (activation,)


def _auto(
    input: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor, b2: Tensor | None, activation: str
) -> str | ModuleType:
    # With ReLU there is little to fuse, and PyTorch too saves only one hidden-sized tensor.
    if activation != "relu" and runs_eagerly_on_cpu(input):
        rows = input.shape[:-1].numel()
        if rows < FEWEST_ROWS or rows * w1.shape[0] < LARGE:
            return public if activation == "gelu_tanh" else "composed"
        wins = activation == "gelu_tanh" or input.dtype != torch.float64
        if wins and kernels_can_take(cpp.SOURCE, input, w1, b1, w2, b2):
            return "cpp"
    # Both run PyTorch's kernels. Recomputing the activation costs a little time, but less than the
    # composed version's guard against overflow in the tanh form.
    return "function" if activation == "gelu_tanh" else "composed"


OPERATOR = Operator(
    "fused_mlp",
    {"composed": composed, "function": function, "cpp": cpp, "cuda": cuda},
    prepare=_prepare,
    signature=signature,
    auto=_auto,
)


def fused_mlp(
    input: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    activation: str = "relu",
    *,
    backend: str = "auto",
) -> Tensor:
    """Compute `linear(activation(linear(input, w1, b1)), w2, b2)`.

    `input` is (..., in), `w1` (hidden, in) and `w2` (out, hidden), as `nn.Linear` keeps them.
    `b1` is (hidden,) or None, and `b2` (out,) or None. `activation` is "relu", "gelu" or
    "gelu_tanh". `backend` is "auto" or one of `backends("fused_mlp")`.
    """
    return OPERATOR.run(backend, *_prepare(input, w1, b1, w2, b2, activation))


def _weight(name: str, weight: Tensor, input: Tensor, columns: int) -> Tensor:
    weight = _parameter(name, weight, input)
    if weight.dim() != 2 or weight.shape[1] != columns:
        raise ArgumentError(
            f"{name} must be a matrix with {columns} columns, one for each feature that it "
            f"receives, but has shape {tuple(weight.shape)}"
        )
    return weight


def _bias(name: str, bias: Tensor | None, input: Tensor, size: int) -> Tensor | None:
    if bias is None:
        return None
    bias = _parameter(name, bias, input)
    if bias.shape == (size,):
        return bias
    # F.linear broadcasts these. Autograd undoes the views, so no backend has to know.
    if bias.shape in ((1, size), (), (1,), (1, 1)):
        return bias.reshape(bias.numel()).expand(size)
    raise ArgumentError(f"{name} must have shape ({size},), not {tuple(bias.shape)}")


def _parameter(name: str, parameter: Tensor, input: Tensor) -> Tensor:
    """Return a checked parameter, cast as autocast would cast it for `F.linear`."""
    check_parameter(name, parameter, input)
    if parameter.dtype is input.dtype:
        return parameter
    parameter = autocast_for_matmul(parameter)
    if parameter.dtype != input.dtype:
        raise DtypeError(f"{name} is {parameter.dtype}, but input is {input.dtype}")
    return parameter
