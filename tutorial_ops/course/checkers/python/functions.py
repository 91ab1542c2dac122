"""Check a function or an autograd Function: its callers, its dtypes and its backward."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from ....diagnosis.advice import explain_exception
from ....diagnosis.tensors import dtype_name, is_inexact, nodes_behind
from ....diagnosis.tracing import OperatorCalls
from ...trial import Operator, Trial, Wrong, as_tuple, both_passes, explaining

# Each pattern is looked for in the error's text, followed by the line that raised it.
_FIRST_SLIPS = {
    r"not enough values to unpack \(expected \d+, got 0\).*saved_tensors": (
        "Nothing was saved. Pass the tensors that backward needs to `ctx.save_for_backward`."
    ),
    r"values to unpack.*= *(\w+\.saved_tensors|inputs)\b": (
        "The names on the left do not match the tuple on the right. `inputs` holds every argument "
        "of `forward`. `ctx.saved_tensors` holds the tensors from the last call of "
        "`save_for_backward`."
    ),
    r"'tuple'|(not|got|type|concatenate) \(?tuple(?! of)|can't multiply sequence": (
        "`inputs` and `ctx.saved_tensors` are tuples even when they hold one tensor. `output` is a "
        "tuple if there are several outputs. Unpack them, as in `(x,) = ctx.saved_tensors`."
    ),
    r"forward\(\) (?:takes|missing)|missing a required argument|too many positional": (
        "The two styles do not mix. If the class has `setup_context`, `forward` must not take "
        "`ctx`. Otherwise, `ctx` must be the first argument of `forward`."
    ),
}


def explain_slip(error: Exception) -> str:
    """`explain_exception`, with a cause if a first Function tends to raise this error."""
    evidence = explain_exception(error)
    if isinstance(error, AttributeError | TypeError | ValueError):
        for pattern, cause in _FIRST_SLIPS.items():
            if re.search(pattern, evidence, re.DOTALL):
                return f"{evidence}\n{cause}"
    return evidence


def require_any_caller(operator: Operator, inputs: Mapping[str, Any], trial: Trial) -> None:
    """Try what any model may hand a Function: strided tensors, and some inputs frozen."""
    trial.probe("gradient layouts", operator, inputs)
    trial.probe("input layouts", operator, inputs)
    if len(inputs) > 1:
        trial.probe("frozen", operator, inputs)


def require_any_dtype(operator: Operator, inputs: Mapping[str, Any], trial: Trial) -> None:
    """Refuse an answer that has float32 built in. The task must say so."""
    advice = (
        "It works in float32, so look for a tensor that is float32 whatever the inputs are. "
        "You get such a tensor from `.float()`, from `torch.zeros(...)`, or from `torch.where` "
        "with two Python numbers."
    )
    for dtype in (torch.float64, torch.float16):
        trial.trying(f"{dtype_name(dtype)} inputs")
        args = [
            x.detach().to(dtype, copy=True).requires_grad_(x.requires_grad) if is_inexact(x) else x
            for x in inputs.values()
        ]
        with explaining({r"\b[Ff]loat(32)?\b": "{evidence}\n" + advice}):
            outputs = both_passes(operator, args)
        for y in outputs:
            if y.dtype != dtype:
                found = dtype_name(y.dtype)
                raise Wrong(f"A result is {found}, and should be {dtype_name(dtype)}. {advice}")


def require_fit_for_a_model(apply: Operator, inputs: Mapping[str, Any], trial: Trial) -> None:
    """Require tensors that are saved safely, and a right result for any caller and any dtype."""
    trial.probe("saving", apply, inputs)
    require_any_caller(apply, inputs, trial)
    require_any_dtype(apply, inputs, trial)


def comes_from_function(y: Tensor) -> bool:
    """Whether the graph behind `y` includes a Function written in Python."""
    return any(isinstance(node, BackwardCFunction) for node in nodes_behind([y]))


def returned_by_backward(apply: Operator, *args: Any) -> tuple[Any, ...]:
    """What `backward` itself returns, before autograd sums, casts or discards any of it."""
    outputs = as_tuple(apply(*args))
    with torch.no_grad():
        return as_tuple(outputs[0].grad_fn.apply(*map(torch.ones_like, outputs)))


class _NoAutograd(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            raise Wrong(
                "This asks autograd for the gradient. That gives the right numbers, but the "
                "exercise is to write the vector-Jacobian product yourself."
            )
        return func(*args, **(kwargs or {}))


def require_by_hand(apply: Operator, *args: Any) -> None:
    with _NoAutograd():
        returned_by_backward(apply, *args)


class MatrixProducts(OperatorCalls):
    """Inside `with MatrixProducts() as products`, `products.results` gets each one's result."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[Tensor] = []

    def made(self, name: str, tensor: Tensor) -> None:
        if name.rstrip("_") in ("mm", "addmm", "bmm", "baddbmm", "addbmm"):
            self.results.append(tensor)
