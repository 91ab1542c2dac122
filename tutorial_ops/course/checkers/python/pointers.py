"""Stand between a ctypes wrapper and the attention library, and stop a bad pointer unread."""

import contextlib
import itertools
import math
import operator
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ...cases.attention import attention_library, runs_on_gpu
from ...trial import Wrong

_POINTERS = {
    "attention_forward": ("q", "k", "v", "context", "by_key"),
    "attention_backward": ("q", "k", "v", "weights", "grad_context", "dq", "dk", "dv"),
}
_SQUARE = {"by_key", "weights"}
_OUTPUTS = {"context", "by_key", "dq", "dk", "dv"}


@dataclass(frozen=True)
class _Taken:
    """A tensor whose address was taken. Nothing here keeps its memory alive."""

    storage: weakref.ref[torch.UntypedStorage]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dense: bool
    dtype: torch.dtype
    device: torch.device

    def memory(self) -> Tensor:
        """What a kernel would read."""
        empty = torch.empty(0, dtype=self.dtype, device=self.device)
        return empty.set_(self.storage(), self.offset, (math.prod(self.shape),))  # type: ignore


class _Addresses:
    """Which tensor each address came from.

    Their memory is held from `data_ptr` until the next call of the library. So no address is used
    twice, and what dies on being let go had no other owner, whatever the allocator's habits.
    """

    def __init__(self) -> None:
        self._taken: dict[int, _Taken] = {}
        self._held: list[torch.UntypedStorage] = []

    def record(self, address: int, tensor: Tensor) -> None:
        self._held.append(tensor.untyped_storage())
        self._taken[address] = _Taken(
            weakref.ref(self._held[-1]),
            tuple(tensor.shape),
            tensor.stride(),
            int(tensor.storage_offset()),
            tensor.is_contiguous(),
            tensor.dtype,
            tensor.device,
        )

    def resolve(self, addresses: dict[str, int]) -> dict[str, _Taken]:
        self._held.clear()
        for name, address in addresses.items():
            if address not in self._taken:
                raise Wrong(f"The pointer `{name}` is not the `data_ptr()` of a tensor.")
        found = {name: self._taken[address] for name, address in addresses.items()}
        if dead := [f"`{name}`" for name, taken in found.items() if taken.storage() is None]:
            raise Wrong(
                f"The memory behind {', '.join(dead)} was freed before the kernel was called. An "
                "address is only an integer: keep each copy in a variable or a list until the "
                "call has returned."
            )
        return found


def _merges_dimensions(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether `given` is `shape`, perhaps with neighbours joined, as in (B * H, S, D)."""
    ours, theirs = ({1, *itertools.accumulate(sizes, operator.mul)} for sizes in (shape, given))
    return theirs <= ours and math.prod(given) == math.prod(shape)


def _require_fit(name: str, taken: _Taken, sizes: tuple[int, ...]) -> None:
    B, H, S, _ = sizes
    shape, axes = ((B, H, S, S), "(B, H, S, S)") if name in _SQUARE else (sizes, "(B, H, S, D)")
    device = "cuda" if runs_on_gpu() else "cpu"
    if taken.dtype != torch.float32 or taken.device.type != device:
        raise Wrong(
            f"The kernel takes `{name}` as float32 on {device}, and it is {taken.dtype} on "
            f"{taken.device}."
        )
    if not _merges_dimensions(taken.shape, shape):
        raise Wrong(f"The kernel takes `{name}` as {axes} = {shape}, and gets a {taken.shape}.")
    if taken.dense:
        return
    if name in _OUTPUTS:
        raise Wrong(
            f"The kernel writes `{name}` as if it were dense, and it has strides {taken.strides}. "
            "`empty_like` copies the strides of its argument."
        )
    raise Wrong(
        f"The kernel reads `{name}` as if it were dense, and it has strides {taken.strides}. The "
        "kernel gets only the address and not the strides, so pass it a contiguous copy."
    )


def _require_permuted(taken: _Taken, unpermuted: Tensor) -> None:
    if torch.equal(taken.memory().cpu(), unpermuted.cpu().flatten()):
        raise Wrong(
            "`grad_context` has the right shape, but its numbers are still in the order of "
            "(B, S, H, D). `view` and `reshape` only relabel the dimensions, and keep the numbers "
            "in the same order. Use `permute` to change the order."
        )


@contextlib.contextmanager
def watched_library(unpermuted: Tensor | None = None) -> Iterator[None]:
    """Inside the block, a call of the library raises `Wrong` unless every pointer is sound.

    `unpermuted` is a gradient that must not reach the kernel in its present order. The block has
    to call the backward kernel.
    """
    library, addresses, called = attention_library(), _Addresses(), set()
    data_ptr = Tensor.data_ptr

    def recording(tensor: Tensor) -> int:
        addresses.record(address := data_ptr(tensor), tensor)
        return address

    def guarded(function: str) -> Any:
        launch, names = getattr(library, function), _POINTERS[function]

        def call(*args: Any) -> int:
            values = [getattr(a, "value", a) for a in args]  # such as a `ctypes.c_void_p`
            pointers, sizes = values[: len(names)], tuple(values[len(names) : -1])
            if len(sizes) != 4 or not all(isinstance(n, int) for n in values[:-1]):
                raise Wrong(
                    f"`{function}` takes the addresses of {', '.join(names)}, then the integers "
                    "B, H, S and D, and then a stream."
                )
            found = addresses.resolve(dict(zip(names, pointers, strict=True)))
            for name, address in zip(names, pointers, strict=True):
                _require_fit(name, found[name], sizes)
                if name in _OUTPUTS and pointers.count(address) > 1:
                    raise Wrong(f"The output `{name}` shares its memory with another argument.")
            if unpermuted is not None and "grad_context" in found:
                _require_permuted(found["grad_context"], unpermuted)
            called.add(function)
            return launch(*args)

        return call

    with (
        mock.patch.object(Tensor, "data_ptr", recording),
        mock.patch.multiple(library, **{function: guarded(function) for function in _POINTERS}),
    ):
        yield
    if "attention_backward" not in called:
        raise Wrong("This never calls `library.attention_backward`, which should do the work.")
