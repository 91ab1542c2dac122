"""The compiled kernels as PyTorch operators, in `torch.ops.tutorial_ops`.

Each operator becomes two, which take the name of a compiled backend last:

    name(*tensors, *options, backend) -> (*outputs, *saved)
    name_backward(*grads, *tensors, *saved, *options, needs, backend) -> a gradient for each tensor

Every rule is written once, for all of them. The rules go straight into a `Library`, one for each
dispatch key, because the shortcuts fall short: `register_autograd` drops the tangents of forward
mode without a word, and `register_autocast` casts to one fixed dtype.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tutorial_ops.operators.autograd import Call, transform_is_active
from tutorial_ops.operators.checks import ArgumentError, check_choice, check_device
from tutorial_ops.operators.dispatch import Operator
from tutorial_ops.operators.precision import without_autocast
from tutorial_ops.operators.tracing import NAMESPACE, Dispatched, registered
from tutorial_ops.operators.transforms import Transformable, composed_gradients


def register(operators: Sequence[Operator]) -> None:
    """Define the operators and their rules. Nothing is compiled until one is called."""
    # The definitions last as long as their Library, and PyTorch refuses to make one twice. Kept
    # outside this package, the Library can be found and replaced if the package is imported again.
    namespace = vars(getattr(torch.ops, NAMESPACE))
    if "_library" in namespace:
        namespace["_library"]._destroy()
    library = namespace["_library"] = torch.library.Library(NAMESPACE, "FRAGMENT")
    for operator in operators:
        for rules in (Forward(operator), Backward(operator)):
            _define(library, rules)


def _define(library: torch.library.Library, rules: "Forward | Backward") -> None:
    library.define(rules.name + rules.schema, tags=torch.Tag.pt2_compliant_tag)
    torch.library.register_fake(f"{NAMESPACE}::{rules.name}", rules.fake, lib=library)
    for key, rule in (
        ("CompositeExplicitAutograd", rules.kernel),  # on every device
        ("Autograd", rules.autograd),
        # This key comes before all of torch.func, so one rule serves vmap, grad, jvp and any
        # nesting of them.
        ("FuncTorchDynamicLayerFrontMode", rules.autograd),
        ("AutocastCPU", rules.autocast),
        ("AutocastCUDA", rules.autocast),
    ):
        # Where a compiled function runs eagerly, torch.compile would try to trace the rule itself.
        library.impl(rules.name, torch._disable_dynamo(functools.partial(rule)), key)


class Forward:
    """The rules of an operator. Each takes (*tensors, *options, backend)."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.name = operator, operator.name
        signature = operator.signature
        arguments = [*signature.TENSORS, *signature.OPTIONS, "str backend"]
        self.schema = _schema(arguments, [*signature.OUTPUTS, *signature.SAVED])

    def kernel(self, *arguments: Any) -> Any:
        call, tensors = _checked(self.operator, arguments)
        return _packed(call.forward(tensors))

    def fake(self, *arguments: Any) -> Any:
        call, tensors = _checked(self.operator, arguments)
        return _packed(self.operator.signature.fake(*tensors, *call.options))

    def autograd(self, *arguments: Any) -> Any:
        count = len(self.operator.signature.TENSORS)
        *options, backend = arguments[count:]
        call = Call(self.operator, Dispatched(self.name, backend), tuple(options))
        function = Transformable if transform_is_active() else _Registered
        return _packed(function.apply(call, *arguments[:count]))

    def autocast(self, *arguments: Any) -> Any:
        tensors, options = self.operator.prepare(*arguments[:-1])  # casts as PyTorch's would
        with without_autocast(tensors[0]):
            return registered(self.name)(*tensors, *options, arguments[-1])


class Backward:
    """Those of its backward. Each takes (*grads, *tensors, *saved, *options, needs, backend)."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.name = operator, f"{operator.name}_backward"
        signature = operator.signature
        self.grads = [f"Tensor? grad_{name}" for name in _names(signature.OUTPUTS)]
        given = [*signature.TENSORS, *signature.SAVED, *signature.OPTIONS]
        needs = f"bool[{len(signature.TENSORS)}] needs"
        results = [f"Tensor? grad_{name}" for name in _names(signature.TENSORS)]
        self.schema = _schema([*self.grads, *given, needs, "str backend"], results)

    def kernel(self, *arguments: Any) -> Any:
        call, grads, tensors, saved, needs = self._checked(arguments)
        with without_autocast(tensors[0]):
            found = call.backend.backward(*grads, *tensors, *saved, *call.options, needs)
        # In eager mode autograd would cast a gradient. A compiled graph trusts the fake kernel.
        return _for_each_needed(needs, lambda i: found[i].to(tensors[i].dtype))

    def fake(self, *arguments: Any) -> Any:
        call, _, tensors, _, needs = self._checked(arguments)

        def empty(i: int) -> Tensor:
            if i == 0 and self.operator.signature.KEEPS_LAYOUT:
                return self.operator.signature.fake(*tensors, *call.options)[0]
            return tensors[i].new_empty(tensors[i].shape)

        return _for_each_needed(needs, empty)

    def autograd(self, *arguments: Any) -> Any:
        recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)  # type: ignore[attr-defined]
        if not (recorded or transform_is_active()):
            with torch._C._AutoDispatchBelowAutograd():
                return registered(self.name)(*arguments)
        call, grads, tensors, _, needs = self._checked(arguments)
        return _packed(composed_gradients(call, grads, tensors, needs))

    def autocast(self, *arguments: Any) -> Any:
        with without_autocast(arguments[len(self.grads)]):  # forward has settled the dtypes
            return registered(self.name)(*arguments)

    def _checked(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Sort the arguments, and require what forward returned. The kernels check nothing."""
        signature, rest = self.operator.signature, iter(arguments)
        grads, given, saved, options = (
            [next(rest) for _ in group]
            for group in (self.grads, signature.TENSORS, signature.SAVED, signature.OPTIONS)
        )
        needs, backend = rest
        call, tensors = _checked(self.operator, (*given, *options, backend))
        if len(needs) != len(tensors):
            raise ArgumentError(f"needs must hold {len(tensors)} bools, not {len(needs)}")
        if all(grad is None for grad in grads):
            raise ArgumentError(f"{' or '.join(_names(self.grads))} must be a Tensor, not None")

        hollow = [t if t is None else t.new_empty(t.shape, device="meta") for t in tensors]
        names = _names([*self.grads, *signature.SAVED])
        results = signature.fake(*hollow, *call.options)
        for name, t, result in zip(names, [*grads, *saved], results, strict=True):
            if t is None:
                continue
            check_device(name, t, _names(signature.TENSORS)[0], tensors[0])
            if result is None or t.shape != result.shape or t.dtype != result.dtype:
                raise ArgumentError(f"{name} must be {_describe(result)}, not {_describe(t)}")
        needs = tuple(need and t is not None for t, need in zip(tensors, needs, strict=True))
        return call, grads, tensors, saved, needs


class _Registered(torch.autograd.Function):
    """As `HandWritten`, but what it saves is among its results: a graph can keep nothing else."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor | None) -> tuple[Any, ...]:
        results = call.backend.forward(*tensors, *call.options)
        saved = results[call.operator.outputs :]
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*saved)
        ctx.save_for_backward(*tensors, *saved)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        grads, needs = grads[: ctx.call.operator.outputs], ctx.needs_input_grad[1:]
        return None, *ctx.call.backward(grads, ctx.saved_tensors, needs)


def _checked(operator: Operator, arguments: Sequence[Any]) -> tuple[Call, tuple[Any, ...]]:
    """Check (*tensors, *options, backend) as the public function does, but broadcast nothing."""
    *given, backend = arguments
    check_choice(f"backend for {operator.name}", backend, operator.compiled_backends())
    with without_autocast(given[0]):
        tensors, options = operator.prepare(*given)
    names = _names(operator.signature.TENSORS)
    for name, tensor, prepared in zip(names, given, tensors, strict=False):
        if prepared is not tensor and prepared.shape != tensor.shape:
            raise ArgumentError(
                f"{name} must have shape {tuple(prepared.shape)}, not {tuple(tensor.shape)}. "
                f"Only the function {NAMESPACE}.{operator.name} broadcasts it."
            )
    return Call(operator, operator.backends[backend], options), tensors


def _schema(arguments: Sequence[str], results: Sequence[str]) -> str:
    return f"({', '.join(arguments)}) -> ({', '.join(results)})"


def _names(declarations: Sequence[str]) -> list[str]:
    return [declaration.split()[-1] for declaration in declarations]


def _describe(tensor: Tensor | None) -> str:
    return "None" if tensor is None else f"{tensor.dtype} of shape {tuple(tensor.shape)}"


def _for_each_needed(needs: Sequence[bool], make: Callable[[int], Tensor]) -> Any:
    return _packed([make(i) if need else None for i, need in enumerate(needs)])


def _packed(results: Sequence[Any]) -> Any:
    """The dispatcher takes a single result bare, and several as a tuple."""
    return results[0] if len(results) == 1 else tuple(results)
