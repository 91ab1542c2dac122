"""What this lesson's checks have in common.

A registered operator cannot be sent to another process. So an answer is a function that registers
one under the name that it is given, and each check calls it afresh, on CPU tensors.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ....diagnosis.tensors import dtype_name
from ...trial import Operator, Trial, Unfinished, Wrong, as_tuple

SECONDS = 90  # a new process imports the tracer, and may build the lesson's kernels

# PyTorch's own calls, one of which any GELU but the lesson's kernels would make.
COMPOSED = ("gelu", "gelu_backward", "erf", "erfc", "special_ndtr", "tanh", "exp")

_numbers = itertools.count()


def unused_name() -> str:
    return f"exercise_{next(_numbers)}::operator"


def constant(trial: Trial, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return trial.randn(*shape, dtype=dtype, requires_grad=False, device="cpu")


def plain_function(answer: Any, trial: Trial) -> Operator:
    registered = (torch.library.CustomOpDef, torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    if isinstance(answer, registered):
        raise Wrong("Hand `check` the outer function itself, and not the operator.")
    return trial.function(answer)


def define(answer: Any, trial: Trial) -> Any:
    """The operator that `answer` registers."""
    name = unused_name()
    if plain_function(answer, trial)(name) is ...:
        raise Unfinished("It returns `...`, which marks a gap for you to fill.")
    namespace, _, operator = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), operator, None)
    if packet is None:
        raise Wrong(
            "No operator was registered under the name that the function was given. Pass `name` "
            "to `torch.library.custom_op`."
        )
    return packet.default


class CustomCalls(TorchDispatchMode):
    """Keeps each call of an operator that is not PyTorch's own, with its arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Sequence[Any]]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace not in ("aten", "prim", "prims"):
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def compile_and_record(function: Operator, **options: Any) -> tuple[Operator, list[Any]]:
    """`function` compiled without a break, and a list that gathers its graphs."""
    graphs: list[Any] = []

    def record(graph: Any, example_inputs: Any) -> Any:
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    return torch.compile(function, backend=record, fullgraph=True, **options), graphs


def _on_meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _run_fake(operator: Operator, args: Sequence[Any], whose: str) -> tuple[Any, ...]:
    try:
        return as_tuple(operator(*tree_map_only(Tensor, _on_meta, args)))
    except (RuntimeError, ValueError) as error:
        if "no fake impl" in str(error):
            raise Wrong(f"There is no fake kernel for {whose}. Use `register_fake`.") from None
        if "meta" in str(error).lower():
            raise Wrong(
                f"The fake kernel of {whose} needs the values of its arguments, which have none. "
                "It may look only at their shapes, strides, dtypes and devices."
            ) from None
        raise


def require_true_fake(
    operator: Operator,
    args: Sequence[Any],
    whose: str,
    names: Sequence[str] = (),
    shape_advice: Callable[[Tensor, Tensor], str] = lambda fake, real: "",
) -> None:
    """Raise `Wrong` unless the fake kernel describes what the real one returns for `args`."""
    with torch.no_grad():
        reals, fakes = as_tuple(operator(*args)), _run_fake(operator, args, whose)
    for position, (real, fake) in enumerate(zip(reals, fakes, strict=True)):
        name = f"`{names[position]}`" if names else "the result"
        says = f"The fake kernel of {whose} gives {name}"
        if fake is None:
            raise Wrong(f"{says} as None. Is a `return` missing?")
        if fake.shape != real.shape:
            raise Wrong(
                f"{says} the shape {tuple(fake.shape)}, and the real one {tuple(real.shape)}."
                + shape_advice(fake, real)
            )
        if fake.dtype != real.dtype:
            raise Wrong(
                f"{says} the dtype {dtype_name(fake.dtype)}, and the real one "
                f"{dtype_name(real.dtype)}."
            )
        if not fake.is_meta:
            raise Wrong(
                f"{says} a device of its own, the {fake.device.type.upper()}. `x.new_empty` "
                "follows the device of `x`."
            )
        sizes = zip(real.shape, real.stride(), fake.stride(), strict=True)
        if any(size > 1 and stride != promised for size, stride, promised in sizes):
            raise Wrong(
                f"{says} the strides {fake.stride()}, and the real one {real.stride()}. "
                "`empty_like` copies the strides of a transposed tensor, and `new_empty` does not."
            )


def require_one_graph(function: Operator, calls: Sequence[Sequence[Tensor]]) -> None:
    """Raise `Wrong` if tensors that differ only in their sizes need a compilation each."""
    compiled, graphs = compile_and_record(function, dynamic=True)
    for args in calls:
        compiled(*args)
    if len(graphs) > 1:
        raise Wrong(
            f"{len(calls)} sizes needed {len(graphs)} compilations, so the fake kernel pins a "
            "size down. `len`, `int` and an `if` do that. Arithmetic on `x.shape` does not."
        )
