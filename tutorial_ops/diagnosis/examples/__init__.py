"""One input to an operator, and its incoming gradient. The modules here make others from it."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..tensors import describe, dtype_name, epsilon, is_dense, is_inexact

# From an output's position and the output to its gradient, or to None to leave it unused.
Incoming = Callable[[int, Tensor], Tensor | None]
# Makes the call in its own way, as a checkpoint does. It is given the operator as a function of
# the flat arguments, those arguments, and a Module's tensors by their positions.
Around = Callable[[Callable[..., Any], list[Any], dict[int, Tensor]], Any]


def noise(shape: torch.Size, seed: int, *, complex: bool = False) -> Tensor:
    """Standard normal numbers on the CPU, which leave the global generator alone."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.cfloat if complex else torch.float)


@functools.lru_cache(maxsize=4)
def _rounded_noise(shape: torch.Size, seed: int, complex: bool) -> Tensor:
    values = noise(shape, seed, complex=complex)
    # Few digits, so that every dtype gets the same gradient; and never near zero, which for a
    # single number would hide everything behind it.
    return values if complex else (values + 0.25 * values.sign()).bfloat16().float()


def random_incoming(position: int, output: Tensor) -> Tensor:
    values = _rounded_noise(output.shape, 1000 + position, output.is_complex())
    return values.to(output.device, output.dtype, copy=True)


def incoming_ones(position: int, output: Tensor) -> Tensor:
    return torch.ones_like(output)


@dataclass(frozen=True, eq=False)
class Example:
    """The leaves of the arguments, then a Module's parameters and buffers, in one flat list.

    The tensors here are never handed to an operator, only copies of them.
    """

    values: tuple[Any, ...]
    names: tuple[str, ...]
    arguments: int  # how many of the values are arguments
    wanted: tuple[int, ...]  # the positions of those that require a gradient
    note: str = ""  # what sets this example apart from the given one
    incoming: Incoming = random_incoming
    autocast: torch.dtype | None = None
    pinned: frozenset[int] = frozenset()  # values of which the reference has its own, fixed copy
    free: tuple[int, ...] = ()  # arguments whose values may be changed, though they get no gradient
    layout: str = ""  # the kind of fault that it is if this fails and its dense twin does not
    around: Around | None = None

    @property
    def varied(self) -> tuple[int, ...]:
        """The positions of the tensors that may be given other values."""
        return tuple(sorted({*self.wanted, *self.free}))

    def tensors(self) -> Iterator[tuple[int, Tensor]]:
        return ((i, value) for i, value in enumerate(self.values) if is_dense(value))

    def tensor_arguments(self) -> list[tuple[int, Tensor]]:
        return [(i, tensor) for i, tensor in self.tensors() if i < self.arguments]

    @property
    def elements(self) -> int:
        return sum(tensor.numel() for _, tensor in self.tensors())

    @property
    def device(self) -> torch.device:
        return self.values[self.wanted[0]].device if self.wanted else next(self.tensors())[1].device

    @property
    def dtype(self) -> torch.dtype:
        """The coarsest type that the computation is asked to use."""
        dtypes = [value.dtype for value in self.values if is_inexact(value)]
        return self.autocast or max(dtypes, key=epsilon, default=torch.int64).to_real()

    def but(
        self, note: str = "", changes: Mapping[int, Any] | None = None, **fields: Any
    ) -> "Example":
        values = tuple((changes or {}).get(i, value) for i, value in enumerate(self.values))
        notes = ", ".join(filter(None, (self.note, note)))
        return replace(self, values=values, note=notes, **fields)

    def cast(self, dtype: torch.dtype) -> "Example":
        def convert(tensor: Tensor) -> Tensor:
            wide = torch.promote_types(dtype, torch.cfloat)
            return tensor.to(wide if tensor.is_complex() else dtype)

        changes = {i: convert(tensor) for i, tensor in self.tensors() if is_inexact(tensor)}
        return self.but(changes=changes, autocast=None)

    def shapes(self) -> dict[str, torch.Size]:
        return {self.names[i]: tensor.shape for i, tensor in self.tensors()}

    def __str__(self) -> str:
        shown = self.tensor_arguments() or list(self.tensors())
        listed = ", ".join(f"`{self.names[i]}` {describe(tensor)}" for i, tensor in shown[:6])
        autocast = f"autocast to {dtype_name(self.autocast)}" if self.autocast else ""
        lead = ", ".join(filter(None, (autocast, self.note)))
        return (f"{lead}: " if lead else "") + listed + ", ..." * (len(shown) > 6)
