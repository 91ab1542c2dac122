"""Check an operator that an answer registers with `torch.library`.

A registered operator cannot be sent to another process. So an answer is a function that registers
one under the name that it is given, and each check calls it afresh.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from ....diagnosis.advice import in_brief
from ....diagnosis.tensors import dtype_name
from ....diagnosis.tracing import OperatorCalls
from ...trial import Operator, Trial, Wrong, as_tuple, explaining, finished, fresh
from .devices import fault_on_gpu

Call = tuple[Any, tuple[Any, ...]]  # an operator and its arguments

# A kernel under any of these dispatch keys serves CUDA tensors.
_GPU_KEYS = ("CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")

_numbers = itertools.count()


def unused_name() -> str:
    return f"exercise_{next(_numbers)}::operator"


def plain_function(answer: Any, trial: Trial) -> Operator:
    registered = (torch.library.CustomOpDef, torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    if isinstance(answer, registered):
        raise Wrong("Hand `check` the outer function itself, and not the operator.")
    return trial.function(answer)


def define(answer: Any, trial: Trial) -> Any:
    """The operator that `answer` registers."""
    name = unused_name()
    finished(plain_function(answer, trial)(name))
    namespace, _, operator = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), operator, None)
    if packet is None:
        raise Wrong(
            "No operator was registered under the name that the function was given. Pass `name` "
            "to `torch.library.custom_op`."
        )
    _require_gpu_kernel(packet.default)
    return packet.default


def _require_gpu_kernel(operator: Any) -> None:
    if not any(map(operator.has_kernel_for_dispatch_key, _GPU_KEYS)):
        raise Wrong(
            "An operator of yours has no kernel for CUDA tensors, so it would raise on a GPU. "
            "Leave out `device_types`. Then `custom_op` uses your kernel on every device."
        )


def _body(operator: Any, device: torch.device) -> Operator:
    """The operator's kernel for `device`. A mode that is active stays so inside it."""
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, device.type.upper()))
    return functools.partial(operator.redispatch, keys)


class Calls(OperatorCalls):
    """`registered` has the calls of operators that are not PyTorch's own, and `names` the rest.

    It also hears what the body of a registered operator calls.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self._device = torch.device(device)
        self.registered: list[Call] = []

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func.namespace in ("aten", "prim", "prims", "profiler"):
            return func(*args, **kwargs)
        _require_gpu_kernel(func)
        self.names.pop()  # which may well be "gelu"
        self.registered.append((func, args))
        with self:
            return _body(func, self._device)(*args, **kwargs)


def backward_calls(y: Tensor, inputs: Sequence[Tensor], grad: Tensor) -> Calls:
    """What the backward pass of `y` calls."""
    cause = "The operator has no backward yet. Use `register_autograd`."
    missing = {"no autograd formula|autograd kernel was not": cause}
    with explaining(missing, (RuntimeError, UserWarning)), warnings.catch_warnings():
        # Without `custom_op`, a missing formula only warns.
        warnings.filterwarnings("error", "(?s).*autograd kernel was not")
        with Calls(y.device) as calls:
            torch.autograd.grad(y, inputs, grad)
    return calls


def require_any_device(operator: Operator, args: Sequence[Tensor], trial: Trial) -> None:
    """Refuse what would mix up its devices on a GPU, inside the operators' bodies or around them.

    `args` are on the CPU, and require a gradient.
    """
    with Calls() as calls:
        operator(*map(fresh, args)).sum().backward()
    runs = [(operator, list(map(fresh, args)))]
    for called, given in calls.registered:
        runs.append((_body(called, args[0].device), tree_map_only(Tensor, Tensor.detach, given)))
    for run, given in runs:
        if fault := fault_on_gpu(run, given, trial.device):
            raise Wrong(fault)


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
                f"The fake kernel of {whose} raises {in_brief(error)}\nIt cannot read the values "
                "of its arguments, only their shapes, strides, dtypes and devices."
            ) from None
        raise


def _fake_devices(operator: Operator, args: Sequence[Any]) -> list[torch.device]:
    """Where the results lie when the compiler asks. A `meta` argument hides `device="meta"`."""
    with FakeTensorMode() as mode:
        results = operator(*tree_map_only(Tensor, lambda t: mode.from_tensor(t), args))
    return [result.device for result in as_tuple(results)]


def require_true_fake(
    operator: Operator,
    args: Sequence[Any],
    whose: str,
    names: Sequence[str] = (),
    shape_advice: Callable[[Tensor, Tensor], str] = lambda fake, real: "",
) -> None:
    """Raise `Wrong` unless the fake kernel describes what the real one returns for `args`."""
    args = tree_map_only(Tensor, Tensor.detach, args)
    reals, fakes = as_tuple(operator(*args)), _run_fake(operator, args, whose)
    if len(fakes) != len(reals):
        raise Wrong(
            f"The real kernel of {whose} has {len(reals)} results, and the fake one {len(fakes)}."
        )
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
    if _fake_devices(operator, args) != [real.device for real in reals]:
        raise Wrong(
            f"The fake kernel of {whose} puts a result on the `meta` device. The compiler's fake "
            "tensors report a real device, and the results must report the same one. Use "
            "`x.new_empty`."
        )


def require_one_graph(function: Operator, calls: Sequence[Sequence[Tensor]]) -> None:
    """Raise `Wrong` if tensors that differ only in their sizes need a compilation each."""
    torch.compiler.reset()
    # Unlike Dynamo alone, this backend traces backward too.
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    compiled(*calls[0])
    cause = (
        "A new size needs a new compilation. So a fake kernel or a `backward` pins a size, which "
        "means that it turns the size into a fixed number. `len`, `int` and an `if` on a size can "
        "do that. Arithmetic on `x.shape` does not."
    )
    with explaining({"fail_on_recompile": cause}), torch.compiler.set_stance("fail_on_recompile"):
        for args in calls[1:]:
            compiled(*args)
