"""The autograd Function that joins any backend's `forward` and `backward`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad

from tutorial_ops.operators.precision import autocast_is_on, without_autocast
from tutorial_ops.operators.tracing import Dispatched, can_launch_on

if TYPE_CHECKING:
    from tutorial_ops.operators.dispatch import Operator


class Call(NamedTuple):
    """Everything about one call of an operator but its tensors."""

    operator: "Operator"
    backend: Any  # a module, as dispatch.py describes it
    options: tuple[Any, ...]

    def forward(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """Return the backend's outputs, followed by what it wants saved."""
        if autocast_is_on(tensors[0]):  # asked first, since a small call feels even an idle `with`
            with without_autocast(tensors[0]):
                return self.forward(tensors)
        results = self.backend.forward(*tensors, *self.options)
        # Autograd forbids in-place edits of a view made inside a Function. Detached, it is no view.
        count = self.operator.outputs
        if count == 1:
            return results[0].detach(), *results[1:]
        return *(None if t is None else t.detach() for t in results[:count]), *results[count:]

    def backward(self, grads: Sequence[Any], saved: Sequence[Any], needs: Sequence[bool]) -> Any:
        """Return a gradient or None for each tensor. `saved` starts with the tensors."""
        if autocast_is_on(saved[0]):
            with without_autocast(saved[0]):
                return self.backward(grads, saved, needs)
        if all(grad is None for grad in grads):
            return [None] * len(needs)
        # Grad mode is on under create_graph=True, when this gradient will be differentiated.
        # Kernels and saved statistics carry no graph, and would pass for constants.
        if torch.is_grad_enabled() or transform_is_active() or _are_batched(grads):
            return differentiable_backward(self.differentiable, grads, saved[: len(needs)], needs)
        backend = self.backend
        # A backward pass can be traced although its forward pass was not.
        if hasattr(backend, "missing") and not can_launch_on((*grads, *saved)):
            backend = Dispatched(self.operator.name, backend.__name__.rpartition(".")[2])
        return backend.backward(*grads, *saved, *self.options, needs)

    def differentiable(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """Return the composed formula's outputs, as a tuple even if there is only one."""
        with without_autocast(tensors[0]):
            result = self.operator.backends["composed"].forward(*tensors, *self.options)
        return (result,) if self.operator.outputs == 1 else result


def torch_func_is_active() -> bool:
    return torch._C._are_functorch_transforms_active()


def transform_is_active() -> bool:
    """Whether this code runs under a `torch.func` transform or forward-mode AD."""
    return torch_func_is_active() or forward_ad._current_level >= 0


def _are_batched(grads: Sequence[Any]) -> bool:
    """`is_grads_batched=True` rests on an older vmap, for which no rule can be registered."""
    return not torch.compiler.is_dynamo_compiling() and any(
        grad is not None and is_legacy_batchedtensor(grad) for grad in grads
    )


class HandWritten(torch.autograd.Function):
    # Taking ctx here, without setup_context, lets forward save tensors that it does not return,
    # and spares `apply` an inspection of the signature on every call.
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor | None) -> Any:
        results, count = call.forward(tensors), call.operator.outputs
        if count > 1:
            # An output that the loss never used gets None, not a tensor of zeros as big as itself.
            ctx.set_materialize_grads(False)
        ctx.call = call
        ctx.save_for_backward(*tensors, *results[count:])
        return results[0] if count == 1 else results[:count]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.call.backward(grads, ctx.saved_tensors, ctx.needs_input_grad[1:])


def differentiable_backward(
    formula: Callable[..., tuple[Any, ...]],
    grads: Sequence[Any],
    tensors: Sequence[Any],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    """Compute the gradients again from the inputs, in calls that autograd can follow."""
    if torch.compiler.is_dynamo_compiling():
        # Compiled, the views below would be made anew after the formula, and get zeros.
        return torch.compiler.disable(differentiable_backward)(formula, grads, tensors, needs)
    with torch.enable_grad():
        # Fresh views keep the gradients apart when one tensor is passed twice or feeds another.
        tensors = [t.view_as(t) if need else t for t, need in zip(tensors, needs, strict=True)]
        outputs = formula(tensors)
    used = [i for i, grad in enumerate(grads) if grad is not None and outputs[i].requires_grad]
    wanted = [t for t, need in zip(tensors, needs, strict=True) if need]
    found = iter(
        torch.autograd.grad(
            [outputs[i] for i in used],
            wanted,
            [grads[i] for i in used],
            create_graph=torch.is_grad_enabled(),
            materialize_grads=True,  # zeros for a tensor that feeds only an unused output
        )
    )
    return [next(found) if need else None for need in needs]
