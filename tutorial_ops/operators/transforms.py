"""The autograd Function that a backend goes through under `torch.func` and forward-mode AD.

The backend computes the value. Every derivative comes from the composed formula, which a transform
can batch and differentiate again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack

from tutorial_ops.operators.autograd import Call
from tutorial_ops.operators.precision import without_autocast


class Transformable(torch.autograd.Function):
    """Returns a tuple of the outputs and what the backend would save, which has no gradient."""

    @staticmethod
    def forward(call: Call, *tensors: Tensor | None) -> tuple[Any, ...]:
        return call.forward(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.call, *tensors = inputs
        ctx.results = len(output)
        ctx.mark_non_differentiable(*output[ctx.call.operator.outputs :])
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        grads, needs = grads[: ctx.call.operator.outputs], ctx.needs_input_grad[1:]
        return None, *composed_gradients(ctx.call, grads, ctx.saved_tensors, needs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # PyTorch runs this method with forward mode off, so an outer jvp would get zeros.
        if sum(level.key() == TransformType.Jvp for level in get_interpreter_stack() or ()) > 1:
            raise RuntimeError(
                "An autograd Function cannot give a jvp of a jvp. "
                "Use backend='auto' or 'composed', or reverse mode for one of the two."
            )
        outputs, vjp = _vjp(ctx.call, ctx.saved_tensors, [t is not None for t in tangents[1:]])
        # vjp is the linear map g -> Jᵀg, so its own vjp, at any g, is t -> Jt.
        with without_autocast(outputs[0]):
            jvp = torch.func.vjp(vjp, tuple(map(torch.zeros_like, outputs)))[1]
            found = jvp(_present(tangents))[0]
        return *found, *[None] * (ctx.results - len(found))

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], call: Call, *tensors: Any) -> tuple[Any, int]:
        dims = in_dims[1:]
        if call.operator.all_batched:
            # The mapped dimension is more of the batch, and a tensor without it is broadcast.
            def batched(t: Tensor, dim: int | None) -> Tensor:
                return t.expand(info.batch_size, *t.shape) if dim is None else t.movedim(dim, 0)

            pairs = zip(tensors, dims, strict=True)
            return Transformable.apply(
                call, *(t if t is None else batched(t, d) for t, d in pairs)
            ), 0

        if all(dim is None for dim in dims[1:]):
            # Only the input is mapped over, so the mapped dimension is more of the batch.
            input = tensors[0].movedim(dims[0], 0)
            if call.operator.any_batch_shape:
                return Transformable.apply(call, input, *tensors[1:]), 0
            results = Transformable.apply(call, input.flatten(0, 1), *tensors[1:])
            return tuple(result.unflatten(0, input.shape[:2]) for result in results), 0

        def sample(i: int) -> list[Tensor | None]:
            return [t if d is None else t.select(d, i) for t, d in zip(tensors, dims, strict=True)]

        samples = [Transformable.apply(call, *sample(i)) for i in range(info.batch_size)]
        return tuple(torch.stack(results) for results in zip(*samples, strict=True)), 0


def composed_gradients(
    call: Call, grads: Sequence[Any], tensors: Sequence[Any], needs: Sequence[bool]
) -> list[Tensor | None]:
    """Return a gradient or None for each tensor, in calls that any transform can follow."""
    outputs, vjp = _vjp(call, tensors, needs)
    pairs = zip(outputs, grads, strict=False)  # an output that was not asked for comes last
    with without_autocast(tensors[0]):
        found = iter(vjp(tuple(torch.zeros_like(y) if g is None else g for y, g in pairs)))
    return [next(found) if need else None for need in needs]


def _present(tensors: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    return tuple(t for t in tensors if t is not None)


def _vjp(
    call: Call, tensors: Sequence[Any], varied: Sequence[bool]
) -> tuple[tuple[Tensor, ...], Callable[..., tuple[Tensor, ...]]]:
    """Return the composed outputs, and their vjp with respect to the tensors marked in `varied`."""

    def function(*variables: Tensor) -> tuple[Tensor, ...]:
        fresh = iter(variables)
        pairs = zip(tensors, varied, strict=True)
        return _present(call.differentiable([next(fresh) if vary else t for t, vary in pairs]))

    result = torch.func.vjp(function, *(t for t, vary in zip(tensors, varied, strict=True) if vary))
    return result[0], result[1]
