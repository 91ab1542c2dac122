"""Whether a kernel can be called by address, and the way through the dispatcher where it cannot."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

NAMESPACE = "tutorial_ops"
PLAIN = frozenset([Tensor, torch.nn.Parameter])

_KEYS = torch._C._TorchDispatchModeKey
_TRACING_MODES = (_KEYS.PROXY, _KEYS.FAKE, _KEYS.FUNCTIONAL)
_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")  # gone in torch 2.16


def can_launch_on(tensors: Iterable[Tensor | None]) -> bool:
    """Whether each has an address, and no tracer is at work that would leave the kernel out."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    if torch._C._len_torch_dispatch_stack() and any(
        map(torch._C._get_dispatch_mode, _TRACING_MODES)
    ):
        return False
    return all(tensor is None or has_memory(tensor) for tensor in tensors)


def is_exporting() -> bool:
    """On torch 2.11, the function of this name also says True under `torch.compile`."""
    return torch.compiler._is_exporting_flag if _HAS_EXPORT_FLAG else torch.compiler.is_exporting()


def has_memory(tensor: Tensor) -> bool:
    """Whether `tensor` has its values in memory of its own, as a fake or a batched one does not."""
    is_wrapper = type(tensor) not in PLAIN and tensor._python_dispatch  # type: ignore[attr-defined]
    return torch._C._has_storage(tensor) and not is_wrapper


def registered(name: str) -> Any:
    """An operator that registration.py defines."""
    return getattr(getattr(torch.ops, NAMESPACE), name).default


class Dispatched(NamedTuple):
    """Stands in for a compiled backend's module, and calls its registered operators."""

    operator: str
    backend: str

    def forward(self, *arguments: Any) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return as_tuple(registered(self.operator)(*arguments, self.backend))

    def backward(self, *arguments: Any) -> tuple[Any, ...]:
        return as_tuple(registered(f"{self.operator}_backward")(*arguments, self.backend))


def as_tuple(result: Any) -> tuple[Any, ...]:
    """The dispatcher returns a single result bare."""
    return result if isinstance(result, tuple) else (result,)
