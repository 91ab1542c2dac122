import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....diagnosis.tensors import dtype_name
from ...checkers.python.registered import (
    Calls,
    backward_calls,
    define,
    require_any_device,
    require_one_graph,
    require_true_fake,
)
from ...checkers.python.suspects import with_gradient_of
from ...trial import TRACE_SECONDS, Operator, Trial, Wrong, explaining
from ..gelu import COMPOSED

STUB = """\
def define_bias_gelu(name):
    return ...
"""

SOLUTION = """\
def define_bias_gelu(name):
    @torch.library.custom_op(name, mutates_args=())
    def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
        if bias.dtype != x.dtype:  # the fake kernel promises the dtype of `x`
            raise TypeError("x and bias must have the same dtype")
        return launch("gelu", x + bias)

    @torch.library.custom_op(name + "_backward", mutates_args=())
    def gradient(grad: Tensor, x: Tensor, bias: Tensor) -> Tensor:
        return launch("gelu_backward", grad, x + bias)

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    def backward(ctx, grad):
        x, bias = ctx.saved_tensors
        grad_x = gradient(grad, x, bias)
        return grad_x, grad_x.sum_to_size(bias.shape)

    bias_gelu.register_fake(lambda x, bias: x.new_empty(x.shape))
    gradient.register_fake(lambda grad, x, bias: x.new_empty(x.shape))
    bias_gelu.register_autograd(backward, setup_context=setup_context)
    return bias_gelu
"""


def _bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def _slope_at_x(x: Tensor, bias: Tensor) -> Tensor:
    """The right values, with the gradient of a backward that leaves out the bias."""
    return with_gradient_of(_bias_gelu(x, bias), F.gelu(x + (bias - bias.detach())))


def _require_kernels(operator: Operator, x: Tensor, bias: Tensor) -> None:
    with Calls() as calls:
        torch.autograd.grad(operator(x, bias).sum(), (x, bias))
    if shortcuts := sorted({name.rstrip("_") for name in calls.names} & set(COMPOSED)):
        raise Wrong(
            f"This calls PyTorch's own `{shortcuts[0]}`, which needs no registering. Use `launch` "
            "in both passes."
        )


def _require_true_fakes(operator: Operator, x: Tensor, bias: Tensor) -> None:
    y = operator(x, bias)
    calls = backward_calls(y, (x, bias), torch.ones_like(y))
    require_true_fake(operator, (x, bias), "the forward operator")
    for called, args in calls.registered:
        require_true_fake(called, args, "the backward operator")


def _require_traceable_backward(operator: Operator, x: Tensor, bias: Tensor) -> None:
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: operator(*args), backend="aot_eager", fullgraph=True)
    cause = (
        "Backward is traced too, on fake tensors, and your backward asks for a tensor's "
        "address. Put the launch inside a second operator."
    )
    # That failure also warns, at length.
    with explaining({"data pointer": cause}), warnings.catch_warnings(action="ignore"):
        gradients = torch.autograd.grad(compiled(x, bias).sum(), (x, bias))
    expected = torch.autograd.grad(_bias_gelu(x, bias).sum(), (x, bias))
    if not all(torch.allclose(*pair, atol=1e-4) for pair in zip(gradients, expected, strict=True)):
        raise Wrong(
            "The gradients are right in eager mode and wrong when compiled. Does an operator "
            "write to an argument without saying so in `mutates_args`?"
        )


# Two faults that show only when `x` has the shape of `bias`.
_WITH_A_VECTOR = {
    r"index 1 - got \[\]": (
        "When `x` is a vector there are no rows to add up, and your sum leaves one number "
        "for the whole bias. `sum_to_size(bias.shape)` serves every shape."
    ),
    "may not alias": (
        "When `x` is a vector its gradient is also the bias's, and an operator may not "
        "return one tensor twice. Take the sum in `backward`, outside the operator."
    ),
}


def verify(answer: Any, trial: Trial) -> None:
    operator = define(answer, trial)
    for dtype, shape in ((torch.float64, (3, 7, 2)), (torch.float32, (7, 5))):
        x = trial.randn(*shape, dtype=dtype, device="cpu").mT
        bias = trial.randn(7, dtype=dtype, device="cpu")
        trial.trying(f"a transposed {dtype_name(dtype)} `x` of shape {tuple(x.shape)}")
        _require_true_fakes(operator, x, bias)

    suspects = {"Backward takes GELU's slope at `x`. Forward took GELU of `x + bias`.": _slope_at_x}
    trial.trying("an `x` of shape (7,)")
    vector = trial.randn(7, device="cpu")
    with explaining(_WITH_A_VECTOR):
        torch.autograd.grad(operator(vector, bias).sum(), (vector, bias))
    for sizes in ((5, 7), (2, 3, 11), (13,)):
        inputs = trial.draw({"x": sizes, "bias": sizes[-1:]}, device="cpu")
        trial.compare(lambda *args: operator(*args), _bias_gelu, inputs, suspects=suspects)

    _require_kernels(operator, x, bias)
    require_any_device(operator, (x, bias), trial)

    trial.trying("`torch.compile`")
    _require_traceable_backward(operator, x.detach().requires_grad_(), bias)
    batches = [[trial.randn(rows, 7, device="cpu"), bias] for rows in (3, 5, 9)]
    trial.trying("`dynamic=True`")
    require_one_graph(lambda *args: operator(*args), batches)


NAME = "library-bias-gelu"
HINTS = (
    "You need two operators, a fake kernel for each, and one `register_autograd`. The body of "
    "an operator is not traced, so it can call `launch`.",
    "To get the gradient of `x`, run the backward kernel on `grad` and `x + bias`. The bias was "
    "broadcast, so its gradient is the gradient of `x` summed over the rows.",
    "Save both inputs in `setup_context`. In `backward`, call your second operator and return "
    "`grad_x, grad_x.sum_to_size(bias.shape)`.",
)
PRAISE = "Both gradients are right, both passes compile, and the fake kernels match."
SECONDS = TRACE_SECONDS
