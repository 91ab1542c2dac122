import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....diagnosis.tracing import OperatorCalls
from ...exercise import Exercise
from ...trial import Operator, Trial, Wrong
from .shared import (
    COMPOSED,
    SECONDS,
    CustomCalls,
    constant,
    define,
    require_one_graph,
    require_true_fake,
)

STUB = """\
def define_bias_gelu(name):
    return ...
"""

SOLUTION = """\
def define_bias_gelu(name):
    @torch.library.custom_op(name, mutates_args=())
    def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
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
    without = F.gelu(x + (bias - bias.detach()))
    return _bias_gelu(x, bias).detach() + (without - without.detach())


class _CallsInside(OperatorCalls):
    """Also hears what the body of a custom operator calls."""

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func.namespace == "aten":
            return func(*args, **kwargs)
        self.names.pop()  # which may well be "gelu"
        with self:
            return func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)


def _require_kernels(operator: Operator, x: Tensor, bias: Tensor) -> None:
    with _CallsInside() as calls:
        torch.autograd.grad(operator(x, bias).sum(), (x, bias))
    if shortcuts := sorted(set(calls.names) & set(COMPOSED)):
        raise Wrong(
            f"This calls PyTorch's own `{shortcuts[0]}`, which needs no registering. Use `launch` "
            "in both passes."
        )


def _calls_of_backward(operator: Operator, x: Tensor, bias: Tensor) -> list[Any]:
    y = operator(x, bias)
    try:
        with CustomCalls() as backward, warnings.catch_warnings():
            warnings.simplefilter("error")  # without `custom_op`, a missing formula only warns
            torch.autograd.grad(y, (x, bias), torch.ones_like(y))
    except (RuntimeError, UserWarning) as error:
        if "no autograd formula" in str(error) or "autograd kernel was not" in str(error):
            raise Wrong("The operator has no backward yet. Use `register_autograd`.") from None
        raise
    except AttributeError as error:
        if "_OpNamespace" in str(error):
            raise Wrong(
                "The check runs in another process, which lacks the notebook's operators. "
                "Register all that you need inside the function."
            ) from None
        raise
    return backward.calls


def _require_traceable_backward(operator: Operator, x: Tensor, bias: Tensor) -> None:
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: operator(*args), backend="aot_eager", fullgraph=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the failure below also warns, at length
        try:
            gradients = torch.autograd.grad(compiled(x, bias).sum(), (x, bias))
        except RuntimeError as error:
            if "data pointer" not in str(error):
                raise
            raise Wrong(
                "Backward is traced too, and it takes the address of a fake tensor. Put the "
                "launch inside an operator of its own."
            ) from None
    expected = torch.autograd.grad(_bias_gelu(x, bias).sum(), (x, bias))
    if not all(torch.allclose(*pair, atol=1e-4) for pair in zip(gradients, expected, strict=True)):
        raise Wrong(
            "The gradients are right in eager mode and wrong when compiled. Does an operator "
            "write to an argument without saying so in `mutates_args`?"
        )


def _require_one_dimension(operator: Operator, x: Tensor, bias: Tensor) -> None:
    """Names the two faults that show only when `x` has the shape of `bias`."""
    try:
        torch.autograd.grad(operator(x, bias).sum(), (x, bias))
    except RuntimeError as error:
        if "index 1 - got []" in str(error):
            raise Wrong(
                "When `x` is a vector there are no rows to add up, and your sum leaves one number "
                "for the whole bias. `sum_to_size(bias.shape)` serves every shape."
            ) from None
        if "may not alias" in str(error):
            raise Wrong(
                "When `x` is a vector its gradient is also the bias's, and an operator may not "
                "return one tensor twice. Take the sum in `backward`, outside the operator."
            ) from None
        raise


def verify(answer: Any, trial: Trial) -> None:
    operator = define(answer, trial)
    x, bias = trial.randn(7, 5, device="cpu").T, trial.randn(7, device="cpu")
    trial.trying("a transposed `x` of shape (5, 7)")
    calls = _calls_of_backward(operator, x, bias)
    require_true_fake(operator, (x, bias), "the forward operator")
    for called, args in calls:
        require_true_fake(called, args, "the backward operator")

    suspects = {"Backward takes GELU's slope at `x`. Forward took GELU of `x + bias`.": _slope_at_x}
    trial.trying("an `x` of shape (7,)")
    _require_one_dimension(operator, trial.randn(7, device="cpu"), bias)
    for shape in ((5, 7), (2, 3, 11), (13,)):
        inputs = {"x": trial.randn(*shape, device="cpu")}
        inputs["bias"] = trial.randn(shape[-1], device="cpu")
        trial.compare(lambda *args: operator(*args), _bias_gelu, inputs, suspects=suspects)

    _require_kernels(operator, x, bias)

    trial.trying("`torch.compile`")
    _require_traceable_backward(operator, x.detach().requires_grad_(), bias)
    batches = [[constant(trial, rows, 7), bias.detach()] for rows in (3, 5, 9)]
    require_one_graph(lambda *args: operator(*args), batches)


EXERCISE = Exercise(
    name="library-bias-gelu",
    stub=STUB,
    solution=SOLUTION,
    hints=(
        "You need two operators, a fake kernel for each, and one `register_autograd`. Inside an "
        "operator anything goes, `launch` included.",
        "The gradient of `x` is the backward kernel's result for `grad` and `x + bias`. The bias "
        "was broadcast, so its gradient is a sum of that.",
        "Save both inputs in `setup_context`. In `backward`, call your second operator and return "
        "`grad_x, grad_x.sum_to_size(bias.shape)`.",
    ),
    verify=verify,
    praise="Both gradients are right, and both passes trace, with fake kernels that are true.",
    seconds=SECONDS,
)
