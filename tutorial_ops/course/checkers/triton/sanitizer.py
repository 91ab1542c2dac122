"""Run a Triton kernel in the interpreter, and look at each address before it is used.

By itself, the interpreter follows any pointer, sets masked elements to 0, and runs the
programs in order, which hides their races. Importing this file imports Triton.
"""

import inspect
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton.runtime import interpreter

from ....diagnosis.kernels.triton.interpreter_patches import run_interpreted
from ....toolchain import KernelError
from .precision import refusing_low_precision

# Unused elements on each side of a tensor, so that a stray address is still nearest to its own.
_MOAT = 1 << 16


class Accesses(NamedTuple):
    written: dict[str, Tensor]  # for each output, which of its elements were stored to
    loads: dict[str, int]  # for each tensor, how many elements were loaded, repeats included
    # By line of the kernel: the elements loaded from each tensor, and the multiply-adds of "dot".
    by_line: dict[str, Counter[int]]
    poisoned: bool  # whether any load had a masked lane and no `other`


class _Buffer:
    """A copy of a tensor, with the program that has stored to each of its elements."""

    def __init__(self, name: str, tensor: Tensor, writable: bool) -> None:
        self.name, self.writable = name, writable
        layout = tensor.shape, tensor.stride()
        self.span = 1 + sum((n - 1) * step for n, step in zip(*layout, strict=True))
        memory = torch.empty(self.span + 2 * _MOAT, dtype=tensor.dtype)
        self.tensor = memory.as_strided(*layout, _MOAT)
        self.offsets = torch.arange(self.span).as_strided(*layout)
        memory[_MOAT + self.offsets] = tensor.detach()
        self.is_element = np.zeros(self.span, dtype=bool)
        self.is_element[self.offsets.numpy()] = True
        self.writer = np.full(self.span, -1)
        self.lane = np.full(self.span, -1)  # that stored it, unless a barrier has come since

    def offsets_of(self, addresses: np.ndarray) -> np.ndarray:
        return (addresses.astype(np.int64) - self.tensor.data_ptr()) // self.tensor.element_size()

    def distance(self, addresses: np.ndarray) -> int:
        offsets = self.offsets_of(addresses)
        return int(np.maximum(-offsets, offsets - self.span + 1).min())


class _Memory:
    """Stands between the interpreter's loads and stores and the buffers."""

    def __init__(self, kernel: Any, buffers: Collection[_Buffer], poison: float) -> None:
        self.function, self.buffers, self.poison, self.poisoned = kernel.fn, buffers, poison, False
        self.by_line: dict[str, Counter[int]] = defaultdict(Counter)
        self.programs: dict[tuple[int, ...], int] = {}
        self.builder = interpreter.interpreter_builder
        self._load, self._store = self.builder.create_masked_load, self.builder.create_masked_store
        self._atomic, self._swap = self.builder.create_atomic_rmw, self.builder.create_atomic_cas
        self._dot = self.builder.create_dot

    def _count(self, what: str, amount: int) -> None:
        """The work of a helper goes to the line of the kernel that called it."""
        frame = inspect.currentframe()
        while frame and not (
            frame.f_code.co_name == self.function.__name__
            and frame.f_globals is self.function.__globals__
        ):
            frame = frame.f_back
        self.by_line[what][frame.f_lineno if frame else 0] += amount

    def _visit(self, pointers: Any, mask: Any, verb: str, values: Any = None) -> None:
        active = np.broadcast_to(mask, pointers.data.shape).astype(bool)
        addresses, lanes = pointers.data[active], np.flatnonzero(active)
        if not addresses.size:
            return
        buffer = min(self.buffers, key=lambda buffer: buffer.distance(addresses))
        offsets, place = buffer.offsets_of(addresses), tuple(self.builder.grid_idx)

        def access(wrong: np.ndarray) -> str:
            program = place if any(place[1:]) else place[0]
            return f"Program {program} {verb} `{buffer.name} + {offsets[wrong][0]}`"

        if (outside := (offsets < 0) | (offsets >= buffer.span)).any():
            message = f"{access(outside)}, and {buffer.name} spans {buffer.span} elements."
            raise KernelError(message, "out-of-bounds")
        if (in_gap := ~buffer.is_element[offsets]).any():
            shape, strides = tuple(buffer.tensor.shape), buffer.tensor.stride()
            message = (
                f"{access(in_gap)}, which no element of shape {shape} and strides {strides} has."
            )
            raise KernelError(message, "between-elements")
        if verb != "loads from" and not buffer.writable:
            raise KernelError(f"{access(~outside)}, which is an input.", "read-only")
        me, writers = self.programs.setdefault(place, len(self.programs)), buffer.writer[offsets]
        if (taken := (writers >= 0) & (writers != me)).any():
            if verb == "stores to":
                raise KernelError(f"{access(taken)}, and so does another program.", "race")
            raise KernelError(f"{access(taken)}, which another program stores to.", "no-order")
        if verb != "stores to" and buffer.writable and (unset := writers < 0).any():
            raise KernelError(f"{access(unset)}, where nothing has been stored yet.", "unset")
        if verb == "loads from":
            self._count(buffer.name, len(offsets))
            if (moved := (buffer.lane[offsets] >= 0) & (buffer.lane[offsets] != lanes)).any():
                raise KernelError(f"{access(moved)}, which another element stored.", "no-barrier")
        elif verb == "stores to":
            values = np.broadcast_to(values, active.shape)[active]
            _, first, group = np.unique(offsets, return_index=True, return_inverse=True)
            if (clash := ~np.isclose(values, values[first][group], 0, 0, equal_nan=True)).any():
                message = f"{access(clash)} from several lanes, which hold different values."
                raise KernelError(message, "lanes-collide")
            buffer.writer[offsets], buffer.lane[offsets] = me, lanes

    def load(self, pointers: Any, mask: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        self._visit(pointers, mask.data, "loads from")
        loaded = self._load(pointers, mask, other, *args, **kwargs)
        if other is None and loaded.data.dtype.kind == "f":
            self.poisoned |= not mask.data.all()
            loaded.data = np.where(mask.data, loaded.data, self.poison).astype(loaded.data.dtype)
        return loaded

    def store(self, pointers: Any, value: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        self._visit(pointers, mask.data, "stores to", value.data)
        return self._store(pointers, value, mask, *args, **kwargs)

    def atomic(self, operation: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        verb = "stores to" if operation.name == "XCHG" else "uses an atomic on"
        self._visit(pointers, mask.data, verb, value.data)
        return self._atomic(operation, pointers, value, mask, *args)

    def compare_and_swap(self, pointers: Any, *args: Any) -> Any:
        self._visit(pointers, True, "uses an atomic on")
        return self._swap(pointers, *args)

    def dot(self, a: Any, b: Any, *args: Any) -> Any:
        self._count("dot", a.data.size * b.data.shape[-1])
        return self._dot(a, b, *args)

    def barrier(self) -> None:
        for buffer in self.buffers:
            buffer.lane[:] = -1


def run_sanitized(
    kernel: Any,
    grid: tuple[int, ...],
    arguments: Mapping[str, Any],
    outputs: Collection[str],
    *,
    poison: float = math.nan,
) -> Accesses:
    """Launch `kernel[grid](**arguments)` on CPU tensors, of which it may change only `outputs`.

    Those count as unset until it stores to them. A masked load that has no `other` gives `poison`.
    A fault raises `KernelError`, with the line, and changes no tensor.
    """
    buffers = {
        name: _Buffer(name, value, name in outputs)
        for name, value in arguments.items()
        if isinstance(value, Tensor)
    }
    copies = {name: buffer.tensor for name, buffer in buffers.items()}
    with refusing_low_precision():
        memory = _Memory(kernel, buffers.values(), poison)
        run_interpreted(
            kernel,
            grid,
            {**arguments, **copies},
            create_masked_load=memory.load,
            create_masked_store=memory.store,
            create_atomic_rmw=memory.atomic,
            create_atomic_cas=memory.compare_and_swap,
            create_barrier=memory.barrier,
            create_dot=memory.dot,
        )
    written = {}
    for name in outputs:
        arguments[name].copy_(copies[name])
        written[name] = torch.from_numpy(buffers[name].writer >= 0)[buffers[name].offsets]
    loads = {name: memory.by_line[name].total() for name in buffers}
    return Accesses(written, loads, memory.by_line, memory.poisoned)
