from typing import Any

import torch
from torch import Tensor

from ...checkers.python.aten_calls import backward_calls
from ...trial import Trial, Wrong

STUB = """\
class NativeSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim):
        y = aten._softmax(x, dim, False)
        ctx.save_for_backward(...)
        ctx.dim = dim
        return y

    @staticmethod
    def backward(ctx, grad):
        (saved,) = ctx.saved_tensors
        return ..., None
"""

SOLUTION = STUB.replace("(...)", "(y)").replace(
    "...", "aten._softmax_backward_data(grad, saved, ctx.dim, saved.dtype)"
)


def examine_call(softmax: Any, x: Tensor, dim: int, trial: Trial) -> None:
    trial.trying(f"`x` of shape {tuple(x.shape)}, and `dim` = {dim}")
    call = backward_calls("_softmax_backward_data", softmax, {"x": x, "dim": dim}, trial)[0]

    def holds(name: str, values: Tensor) -> bool:
        given = call[name]
        return given.shape == x.shape and torch.allclose(given.cpu().double(), values.double())

    values = x.detach().cpu()
    if holds("output", values):
        raise Wrong(
            "The kernel was handed the input, `x`, but its schema calls that argument `output`. "
            "The derivative of softmax is computed from the result of softmax, so save `y`."
        )
    if holds("grad_output", values.softmax(dim)):
        raise Wrong("The first two arguments are swapped: the incoming gradient comes first.")
    if call["output"].shape == x.shape and call["dim"] % x.dim() != dim % x.dim():
        raise Wrong(f"Forward worked along dimension {dim}, and backward along {call['dim']}.")
    if call["input_dtype"] != x.dtype:
        raise Wrong(
            f"`input_dtype` is {call['input_dtype']}, but the input was {x.dtype}. The CPU's "
            "kernel accepts that, but CUDA's raises an error. Take the dtype from the saved "
            "tensor."
        )


def verify(answer: Any, trial: Trial) -> None:
    softmax = trial.autograd_function(answer)
    for shape, dim, dtype in (((5, 7), -1, torch.float32), ((3, 5, 7), 1, torch.float64)):
        x = trial.randn(*shape, dtype=dtype)
        examine_call(softmax, x, dim, trial)
        trial.compare(softmax, torch.softmax, {"x": x, "dim": dim})


NAME = "native-softmax"
HINTS = (
    "Run `torch.softmax(x, -1).sum().backward()` inside `with Trace() as trace:`, and look at "
    "`trace.calls` for an operator with `backward` in its name.",
    "Print `aten._softmax_backward_data.default._schema`, and read the names of the arguments. "
    "Which tensor from the forward pass does it want?",
    "The operator takes the incoming gradient, the *output* of softmax, the dimension and the "
    "dtype of the input. Here the input and the output have the same dtype.",
)
PRAISE = "You found the kernel that autograd uses, and gave it what its schema asks for."
