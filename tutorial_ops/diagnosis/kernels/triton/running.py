"""One launch of a Triton kernel in the interpreter, as near to a GPU's as it can be made."""

import contextlib
import dataclasses
import functools
import inspect
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton
import triton.language as tl
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime import interpreter, jit

from ....isolation.locations import quote
from ....toolchain import KernelError
from ..launches import Launches
from .accesses import Accesses
from .bfloat16 import true_bfloat16
from .interpreter_patches import run_interpreted, scalar

_BUILDER = interpreter.interpreter_builder
_NOT_THE_KERNEL = str(Path(triton.__file__).parent), str(Path(__file__).parent)
_MOST_PROGRAMS = 2**31 - 1, 65535, 65535
_PULSE_SECONDS, _MOST_SECONDS = 1.0, 30.0
_SIGNS = {np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.left_shift: "<<"}


def _place() -> tuple[str, int, str]:
    """The file, line and function that the kernel has come to."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_KERNEL):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


class _Operations:
    """Stand in for the interpreter's own, for one launch."""

    def __init__(self, accesses: Accesses, launches: Launches, programs: int) -> None:
        self._accesses, self._launches, self._programs = accesses, launches, programs
        self._begun = self._pulsed = time.monotonic()
        self._done = 0
        self._first_offsets: dict[tuple[str, int, str], set[int]] = {}
        names = ["set_grid_idx", "create_load", "create_masked_load", "create_masked_store"]
        names += ["create_atomic_rmw", "create_atomic_cas"]
        names += ["create_addptr"] * (programs > 1 and not launches.narrow_offset)
        if accesses.has_huge_tensor or launches.traces_nan:
            names += ["binary_op", "unary_op", "create_int_cast"]
        self._usual = {name: getattr(_BUILDER, name) for name in names}

    def by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._usual}

    def set_grid_idx(self, x: int, y: int, z: int) -> None:
        if (now := time.monotonic()) - self._pulsed > _PULSE_SECONDS and self._done:
            if (now - self._begun) / self._done * self._programs > _MOST_SECONDS:
                what = f"{self._programs:,} programs would take too long in Triton's interpreter."
                raise KernelError(what, "interrupted")
            self._pulsed = now
            self._launches.pulse()
        self._done += 1
        self._accesses.begin((x, y, z))
        self._usual["set_grid_idx"](x, y, z)

    def create_load(self, pointers: Any, cache: Any, eviction: Any, is_volatile: bool) -> Any:
        self._accesses.may_be_ordered |= bool(is_volatile)  # as in a loop that waits for a flag
        return self._usual["create_load"](pointers, cache, eviction, is_volatile)

    def create_masked_load(
        self, pointers: Any, mask: Any, other: Any, *args: Any, **kw: Any
    ) -> Any:
        real = self._accesses.check(pointers, mask.data, "loads from")
        loaded = self._usual["create_masked_load"](real, mask, other, *args, **kw)
        if other is None and loaded.data.dtype.kind == "f" and not mask.data.all():
            self._launches.loads_without_other[line := quote(*_place())] = None
            if line == self._launches.filler[0]:
                filler = loaded.data.dtype.type(self._launches.filler[1])
                loaded.data = np.where(mask.data, loaded.data, filler)
        return loaded

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        def load(real: Any) -> Any:
            return self._usual["create_masked_load"](real, mask, None, None, None, False).data

        real = self._accesses.check(pointers, mask.data, "stores to", value.data, load)
        return self._usual["create_masked_store"](real, value, mask, *args)

    def create_atomic_rmw(self, kind: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        real = self._accesses.check(pointers, mask.data, "uses an atomic on")
        self._accesses.may_be_ordered = True
        return self._usual["create_atomic_rmw"](kind, real, value, mask, *args)

    def create_atomic_cas(self, pointers: Any, *args: Any) -> Any:
        self._accesses.may_be_ordered = True
        real = self._accesses.check(pointers, True, "uses an atomic on")
        return self._usual["create_atomic_cas"](real, *args)

    def create_addptr(self, pointers: Any, offsets: Any) -> Any:
        if offsets.data.itemsize <= 4 and self._done <= 2:
            seen, first = self._first_offsets.setdefault(_place(), set()), int(offsets.data.flat[0])
            if self._done == 1:
                seen.add(first)
            elif seen and first > 1 and first not in seen and not self._launches.narrow_offset:
                self._launches.narrow_offset = quote(*_place())
        return self._usual["create_addptr"](pointers, offsets)

    def _note_wrap(self, what: str, wrapped: int) -> None:
        self._launches.wrapped_in_first_program = self._done == 1
        self._accesses.wrap = f"In 32 bits, {what} gives {wrapped:,}, at {quote(*_place())}"

    def _note_nan(self, result: Any, form: str, *operands: np.ndarray) -> None:
        if self._launches.first_nan or not self._launches.traces_nan:
            return
        made = np.isnan(result.data) & ~np.any([np.isnan(x) for x in operands], axis=0)
        if made.any():
            what = form.format(*(f"{x[made][0]:g}" for x in operands))
            self._launches.first_nan = f"`{what}`, at {quote(*_place())}"

    def binary_op(self, lhs: Any, rhs: Any, op: Any) -> Any:
        result = self._usual["binary_op"](lhs, rhs, op)
        if op not in _SIGNS:
            return result
        a, b = np.broadcast_arrays(lhs.data, rhs.data)
        if result.data.dtype.kind == "f":
            self._note_nan(result, f"{{}} {_SIGNS[op]} {{}}", a, b)
        elif (
            result.data.itemsize == 4 and (wrong := op(a.astype(np.int64), b) != result.data).any()
        ):
            self._note_wrap(f"{a[wrong][0]:,} {_SIGNS[op]} {b[wrong][0]:,}", result.data[wrong][0])
        return result

    def unary_op(self, x: Any, op: Any) -> Any:
        result = self._usual["unary_op"](x, op)
        self._note_nan(result, f"{op.__name__}({{}})", x.data)
        return result

    def create_int_cast(self, source: Any, *args: Any) -> Any:
        result = self._usual["create_int_cast"](source, *args)
        if result.data.itemsize == 4 and (wrong := source.data != result.data).any():
            self._note_wrap(f"{source.data[wrong][0]:,}", result.data[wrong][0])
        return result


def _as_passed(name: str, value: Any, annotation: str, accesses: Accesses) -> Any:
    """`value` as the compiler would pass it. The interpreter alone ignores an annotation's type."""
    if "constexpr" in annotation:
        return value
    if isinstance(value, Tensor | jit.TensorWrapper):
        address = accesses.pointer_to(name, getattr(value, "base", value))
        return scalar(address, tl.str_to_ty(jit.mangle_type(value), None))
    if isinstance(value, tuple):
        parts = [_as_passed(f"{name}[{i}]", part, "", accesses) for i, part in enumerate(value)]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if isinstance(value, bool):
        return scalar(value, tl.int1)
    if isinstance(value, int | float) and annotation in ("i64", "u64", "fp64"):
        return scalar(value, tl.str_to_ty(annotation, None))
    return value


@functools.cache
def _signature(function: Any) -> tuple[inspect.Signature, dict[str, str]]:
    annotations = {name: jit._normalize_ty(kind) for name, kind in function.__annotations__.items()}
    return inspect.signature(function), annotations


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    """The interpreter's own lines and calls of PyTorch are no part of the operator."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        with _disable_current_modes():
            yield
    finally:
        sys.settrace(tracer)


def run_checked(
    kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any], launches: Launches
) -> None:
    """Launch `kernel[grid](*args, **kwargs)`. A fault raises `KernelError`, with the line."""
    name, (signature, annotations) = kernel.fn.__name__, _signature(kernel.fn)
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    bound.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    grid = tuple(map(int, grid(dict(bound.arguments)) if callable(grid) else grid))
    for axis, (size, most) in enumerate(zip(grid, _MOST_PROGRAMS, strict=False)):
        if size > most:
            what = f"axis {axis} of the grid has {size:,} programs, and can have at most {most:,}"
            raise KernelError(f"A GPU would refuse to launch {name}: {what}.", "launch")
    launches.checked.add("Triton")
    accesses = Accesses(name, grid)
    # A kernel's assertions are how it refuses an input. An overflow may be meant, as in a hash.
    options = dataclasses.replace(_BUILDER.options, debug=True, sanitize_overflow=False)
    with _unwatched(), true_bfloat16():
        passed = {
            key: _as_passed(key, value, annotations.get(key, ""), accesses)
            for key, value in bound.arguments.items()
        }
        operations = _Operations(accesses, launches, math.prod(grid)).by_name()
        run_interpreted(kernel, grid, passed, options=options, **operations)
