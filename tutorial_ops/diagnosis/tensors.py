"""Copies, distances and descriptions of tensors."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

import torch
from torch import Tensor

HALF_TYPES = (torch.float16, torch.bfloat16)
# The addresses of the huge storages that a probe has made for one call.
NEVER_COPIED: set[int] = set()


def is_dense(value: Any) -> TypeGuard[Tensor]:
    """An ordinary tensor. Sparse, nested and quantised ones are passed on and never varied."""
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized)
    )


def is_inexact(value: Any) -> TypeGuard[Tensor]:
    return is_dense(value) and (value.is_floating_point() or value.is_complex())


def copy_of(tensor: Tensor) -> Tensor:
    """The same values, strides and offset as `tensor`, in memory of its own and with no graph."""
    source = tensor.detach()
    if NEVER_COPIED and tensor.untyped_storage().data_ptr() in NEVER_COPIED:
        return source
    if not tensor.numel() or (tensor.is_contiguous() and not tensor.storage_offset()):
        return source.clone()
    # Also copy what a reader that ignores the strides would reach, so that its result repeats.
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    held = tensor.untyped_storage().nbytes() // tensor.element_size()
    skipped = tensor.storage_offset() // 4096 * 4096  # whole pages, so the alignment stays
    end = min(held, tensor.storage_offset() + max(span, tensor.numel()))
    memory = source.as_strided((end - skipped,), (1,), skipped).clone()
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - skipped).data


def nodes_behind(outputs: Iterable[Tensor]) -> Iterator[Any]:
    """Every node of the graph behind `outputs`, once."""
    seen, waiting = set(), [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [previous for previous, _ in node.next_functions]
            yield node


def leaves_behind(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The tensors in which a backward pass from `outputs` would leave a gradient."""
    return [node.variable for node in nodes_behind(outputs) if hasattr(node, "variable")]


def exact(tensor: Tensor) -> Tensor:
    """The values of `tensor` in float64 on the CPU, where they are compared. Not always a copy."""
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.double()


def size(tensor: Tensor) -> float:
    """The 2-norm of the finite elements."""
    values = exact(tensor)
    norm = values.norm()
    return float(norm if norm.isfinite() else values.nan_to_num(0, 0, 0).norm())


def distance(actual: Tensor, expected: Tensor) -> float:
    """‖actual − expected‖ where `expected` is finite: infinite if `actual` is not finite there."""
    if actual.shape != expected.shape:
        return torch.inf
    actual, expected = exact(actual), exact(expected)
    gap = (actual - expected).norm()
    if not gap.isfinite():
        gap = (actual - expected)[expected.isfinite()].norm()
    return float(gap.nan_to_num(torch.inf, torch.inf))


def identical(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool(
        torch.isclose(exact(one), exact(other), rtol=0, atol=0, equal_nan=True).all()
    )


def all_finite(tensor: Tensor) -> bool:
    # One pass settles the usual case. A sum can also overflow, so the other needs a closer look.
    values = tensor.detach() if is_dense(tensor) else exact(tensor)
    return bool(values.sum().isfinite() or values.isfinite().all())


def epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe(tensor: Tensor) -> str:
    """Such as "float32 (3, 5)", with the strides where they are not the usual ones."""
    strides = "" if tensor.is_contiguous() else f" with strides {tensor.stride()}"
    return f"{dtype_name(tensor.dtype)} {tuple(tensor.shape)}{strides}"


def percent(fraction: float) -> str:
    if fraction > 100:
        return "over 10,000%"
    if fraction < 1e-5:
        return f"{fraction:.0e} of its size"
    return f"{100 * fraction:,.0f}%" if fraction >= 0.1 else f"{100 * fraction:.2g}%"
