"""Watch what an answer hands to ATen's kernels."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from ....diagnosis.tracing import OperatorCalls
from ...trial import Operator, Trial, Wrong, explaining, finished, fresh
from .functions import comes_from_function

BACKWARD = "native_layer_norm_backward"


class KernelCalls(OperatorCalls):
    """Notes the arguments, by name, of each call of one operator, and runs it on dense copies.

    So a fault of layout is seen whether or not this version's kernel would suffer from it.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.arguments: list[dict[str, Any]] = []

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func.overloadpacket.__name__ == self.name:
            names = (argument.name for argument in func._schema.arguments)
            self.arguments.append({**dict(zip(names, args, strict=False)), **kwargs})
            args = tree_map_only(Tensor, lambda tensor: tensor.contiguous(), args)
        return func(*args, **kwargs)


def run_forward(operator: Operator, inputs: Mapping[str, Any]) -> Tensor:
    y = finished(operator(*map(fresh, inputs.values())))
    if not isinstance(y, Tensor):
        raise Wrong(f"`forward` should return `y` alone, and returned a {type(y).__name__}.")
    if not y.requires_grad:
        raise Wrong("The output has no graph, so the layers before it would get no gradient.")
    return y


def backward_calls(
    name: str, operator: Operator, inputs: Mapping[str, Any], trial: Trial
) -> list[dict[str, Any]]:
    """The arguments of each call of the kernel `name` in a backward pass, which has to make one."""
    y = run_forward(operator, inputs)
    if not comes_from_function(y):
        raise Wrong("The output does not come from your Function, so its `backward` is not used.")
    grad = trial.randn(*y.shape, dtype=y.dtype, requires_grad=False)
    with KernelCalls(name) as calls:
        y.backward(grad)
    if not calls.arguments:
        raise Wrong(
            f"Backward never calls ATen's kernel, `aten.{name}`. In this exercise, call that "
            "kernel instead of writing the formula yourself."
        )
    return calls.arguments


def each_frozen(inputs: Mapping[str, Any], trial: Trial) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name of each tensor, and `inputs` with that one needing no gradient."""
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            trial.trying(f"`{name}` frozen")
            yield name, {**inputs, name: value.detach()}


def explaining_none() -> Any:
    """For a backward pass in which some gradient is not needed."""
    cause = (
        "{evidence}\nA gradient that the mask leaves out comes back as None, "
        "so test for that before you use it."
    )
    return explaining({"NoneType": cause}, (AttributeError, TypeError))


def require_mask(
    operator: Operator, reference: Operator, inputs: Mapping[str, Any], trial: Trial
) -> None:
    """With any one tensor frozen, the kernel must be asked only for the other two gradients."""
    for frozen, some in each_frozen(inputs, trial):
        needs = [name != frozen for name in ("x", "weight", "bias")]
        with explaining_none():
            calls = backward_calls(BACKWARD, operator, some, trial)
        masks = (call["output_mask"] for call in calls)
        if (asked := [any(flags) for flags in zip(*masks, strict=True)]) != needs:
            raise Wrong(
                f"`output_mask` is {asked}, and autograd needs {needs}. The kernel computes "
                "what the mask asks for, and `ctx.needs_input_grad` says what is needed."
            )
        trial.compare(operator, reference, some, situation=f"`{frozen}` frozen")
