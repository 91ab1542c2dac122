"""Run a Triton kernel in the interpreter, and look at each address before it is used.

Left alone, the interpreter follows any pointer, and gives masked lanes a helpful 0. This works in
a process that compiles its kernels too, so a kernel can be tried here before it goes to a GPU.
Importing this file imports Triton.
"""

import contextlib
import functools
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter

from ...diagnosis.locations import locate
from ...toolchain import KernelError
from .mending import mend_loops

# Unused elements on each side of a tensor, so that a stray address is still nearest to its own.
_MOAT = 1 << 16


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

    def offsets_of(self, addresses: np.ndarray) -> np.ndarray:
        return (addresses.astype(np.int64) - self.tensor.data_ptr()) // self.tensor.element_size()

    def distance(self, addresses: np.ndarray) -> int:
        offsets = self.offsets_of(addresses)
        return int(np.maximum(-offsets, offsets - self.span + 1).min())


class _Memory:
    """Stands between the interpreter's loads and stores and the buffers."""

    def __init__(self, buffers: Collection[_Buffer], poison: bool) -> None:
        self.buffers, self.poison = buffers, poison
        self.programs: dict[tuple[int, ...], int] = {}
        self.builder = interpreter.interpreter_builder
        self._load, self._store = self.builder.create_masked_load, self.builder.create_masked_store
        self._atomic = self.builder.create_atomic_rmw

    def _visit(self, pointers: Any, mask: Any, verb: str) -> None:
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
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
        if verb == "loads from":
            return
        if not buffer.writable:
            raise KernelError(f"{access(~outside)}, which is an input.", "read-only")
        me, writers = self.programs.setdefault(place, len(self.programs)), buffer.writer[offsets]
        if verb == "stores to" and (taken := (writers >= 0) & (writers != me)).any():
            raise KernelError(f"{access(taken)}, and so does another program.", "race")
        buffer.writer[offsets] = me

    def load(self, pointers: Any, mask: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        self._visit(pointers, mask, "loads from")
        loaded = self._load(pointers, mask, other, *args, **kwargs)
        if self.poison and other is None and loaded.data.dtype.kind == "f":
            loaded.data = np.where(mask.data, loaded.data, np.nan).astype(loaded.data.dtype)
        return loaded

    def store(self, pointers: Any, value: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        self._visit(pointers, mask, "stores to")
        return self._store(pointers, value, mask, *args, **kwargs)

    def atomic(self, operation: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        self._visit(pointers, mask, "updates")
        return self._atomic(operation, pointers, value, mask, *args)


def _truth(block: Any) -> bool:
    """The interpreter calls every block true, and relies on that itself. A kernel may not."""
    if block.handle.data.size == 1:
        return bool(block.handle.data.item())
    # By file, since the interpreter lends its own `__name__` to globals that have none.
    if Path(sys._getframe(1).f_code.co_filename).is_relative_to(Path(triton.__file__).parent):
        return True
    raise KernelError("A whole block is used as one True or False.", "block-as-condition")


@contextlib.contextmanager
def _interpreting(memory: _Memory) -> Iterator[None]:
    mend_loops()
    patch_language, scopes = interpreter._patch_lang, {}

    def patch_and_remember(function: Any) -> Any:
        if (namespace := id(function.__globals__)) not in scopes:
            scopes[namespace] = patch_language(function)
            scopes[namespace].set_attr(tl.tensor, "__bool__", _truth)
        return mock.Mock()  # so that we alone undo the patches, and in the right order

    def call(helper: Any, *args: Any, **kwargs: Any) -> Any:
        return interpreter.InterpretedFunction(helper.fn)(*args, **kwargs)

    def as_method(helper: Any, block: Any, owner: type) -> Any:
        """`x.sum(0)` finds `tl.sum` on the class, and only the compiler would pass it `x`."""
        return helper if block is None else functools.partial(helper, block)

    with (
        mock.patch.object(interpreter, "_patch_lang", patch_and_remember),
        mock.patch.object(triton.JITFunction, "__call__", call),
        mock.patch.object(triton.JITFunction, "__get__", as_method, create=True),
        mock.patch.multiple(
            memory.builder,
            create_masked_load=memory.load,
            create_masked_store=memory.store,
            create_atomic_rmw=memory.atomic,
        ),
        np.errstate(all="ignore"),  # a GPU overflows without a warning
    ):
        try:
            yield
        finally:
            # The interpreter leaves some of its patches behind, and they would break the compiler.
            for scope in reversed(scopes.values()):
                scope.restore()


def _unwrapped(error: BaseException) -> KernelError:
    """The interpreter wraps an error once for each function that it passes through."""
    where = locate(error)
    while isinstance(error, interpreter.InterpreterError) and error.__cause__:
        error = error.__cause__
        where = locate(error) or where
    if isinstance(error, KernelError):
        message, kind = str(error), error.kind
    else:
        message = f"{type(error).__name__}: {error}"
        kind = "dtype" if "Expected dtype" in message else "raised"
    return KernelError(f"{message}\nThat is at {where}" if where else message, kind)


def run_sanitized(
    kernel: Any,
    grid: tuple[int, ...],
    arguments: Mapping[str, Any],
    outputs: Collection[str],
    *,
    poison: bool = True,
) -> dict[str, Tensor]:
    """Launch `kernel[grid](**arguments)` on CPU tensors, of which it may change only `outputs`.

    Returns, for each of those, which elements were stored to. With `poison`, a masked load that has
    no `other` gives NaN. A fault raises `KernelError`, with the line, and changes no tensor.
    """
    buffers = {
        name: _Buffer(name, value, name in outputs)
        for name, value in arguments.items()
        if isinstance(value, Tensor)
    }
    copies = {name: buffer.tensor for name, buffer in buffers.items()}
    try:
        with _interpreting(_Memory(buffers.values(), poison)):
            interpreter.InterpretedFunction(kernel.fn)[grid](**{**arguments, **copies})
    except interpreter.InterpreterError as wrapped:
        raise _unwrapped(wrapped) from None
    for name in outputs:
        arguments[name].copy_(copies[name])
    return {
        name: torch.from_numpy(buffers[name].writer >= 0)[buffers[name].offsets] for name in outputs
    }
