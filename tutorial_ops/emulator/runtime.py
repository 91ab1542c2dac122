"""Python's side of an emulated launch: lend the tensors to the runtime, run, report a fault."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tutorial_ops.emulator.faults import Extent, Fault, KernelError, describe
from tutorial_ops.emulator.recording import Recording
from tutorial_ops.emulator.trace import FindLine, Trace

_CLEARER_WHEN_SANITIZED = ("out-of-bounds", "division-by-zero", "divergent-barrier", "misaligned")


@dataclass(frozen=True)
class Pointer:
    """A pointer argument: its position and name among the parameters, and what it points to."""

    position: int
    name: str
    tensor: torch.Tensor | None
    item_size: int

    def span(self) -> tuple[int, int]:
        """The addresses of the tensor's first byte and of the byte after its last."""
        tensor = self.tensor
        if tensor is None or tensor.numel() == 0:
            return 0, 0
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()

    def storage(self) -> tuple[int, int]:
        """The same for all the memory of which the tensor is a view."""
        if self.tensor is None or self.tensor.numel() == 0:
            return 0, 0
        storage = self.tensor.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


class _Window(ctypes.Structure):
    """`emulator::Window` of src/state.h."""

    _fields_ = (
        ("home", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("base", ctypes.c_size_t),
        ("reach", ctypes.c_size_t),
        ("item_size", ctypes.c_int),
        ("marked_bytes_are_unwritten", ctypes.c_bool),
    )


class _Call(ctypes.Structure):
    """`emulator::Call` of src/state.h."""

    _fields_ = (
        ("launcher", ctypes.c_void_p),
        ("configuration", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("pointers", ctypes.c_void_p),
        ("pointer_count", ctypes.c_int),
        ("windows", ctypes.c_void_p),
        ("window_count", ctypes.c_int),
        ("sanitize", ctypes.c_bool),
        ("finds_unwritten", ctypes.c_bool),
        ("trace", ctypes.c_void_p),
    )


class Runtime:
    """The compiled runtime. It must be loaded before any library of emulated kernels."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        self._lock = threading.Lock()
        self.poses_as_gpu = ctypes.c_bool.in_dll(self.library, "emulator_poses_as_gpu")

    @contextlib.contextmanager
    def observing(
        self, allows: Callable[[int, int], bool], allocated: Callable[[int, int], None]
    ) -> Iterator[None]:
        """Watch what this thread's host code does.

        A launch first calls `allows(position, address)` for each argument, with 0 for one that
        points nowhere, and is skipped at the first False. `cudaMalloc` calls
        `allocated(address, bytes)`.
        """
        callbacks = (
            ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int, ctypes.c_size_t)(allows),
            ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(allocated),
        )
        self.library.emulator_observe(*callbacks)
        try:
            yield
        finally:
            self.library.emulator_observe(None, None)

    def run(
        self,
        kernel: str,
        launcher: int,
        configuration: ctypes.Array[ctypes.c_char],
        arguments: ctypes.Array[Any],
        pointers: Sequence[Pointer],
        *,
        sanitize: bool,
        locate: Callable[[Sequence[int]], str],
        find_line: FindLine,
        traces: list[Trace] | None = None,
        elsewhere: Callable[[int], str | None] = lambda address: None,
    ) -> int:
        """Return `launcher(configuration, arguments)`, or raise `KernelError`.

        The kernel works on copies of the tensors, far apart in otherwise unmapped memory, so a
        stray write cannot damage the process and a stray address tells which tensor it came from.
        The sanitizer lends only what each tensor spans; without it a kernel can reach the whole
        storage, as on a GPU. Given offsets in the kernel's library, `locate` quotes their lines
        for a message, and `find_line` gives the innermost for a trace. A sanitized launch appends
        its `Trace` to `traces`, if that is given. `elsewhere` may name an address outside them all.
        """
        spans = _merge([p.span() if sanitize else p.storage() for p in pointers])
        windows = (_Window * len(spans))(*[_window(*span, pointers) for span in spans])
        slots = (ctypes.c_void_p * len(pointers))(*[arguments[p.position] for p in pointers])
        recording = Recording()
        call = _Call(
            launcher,
            ctypes.addressof(configuration),
            ctypes.addressof(arguments),
            ctypes.addressof(slots),
            len(slots),
            ctypes.addressof(windows),
            len(windows),
            sanitize,
            traces is None,  # counting needs no values, so a trace may be given empty tensors
            None if traces is None else ctypes.addressof(recording),
        )
        fault = Fault()
        # The runtime keeps the recorded events only until it records again.
        with self._lock:
            status: int = self.library.emulator_call(ctypes.byref(call), ctypes.byref(fault))
            if traces is not None and status == 0 and fault.kind is None:
                tensors = {p.name: p.tensor for p in pointers if p.tensor is not None}
                extents = [_extent(pointer, windows) for pointer in pointers]
                traces.append(Trace(kernel, recording, extents, tensors, find_line))
        if status < 0:
            raise MemoryError(
                f"There is no memory for the emulator's copies of {kernel}'s tensors."
            )
        if fault.kind is None:
            return status

        kind = fault.kind.decode()
        if kind == "out-of-bounds" and not fault.place:
            fault.place = (elsewhere(fault.address) or "").encode()[: Fault.place.size - 1]
        message = describe(fault, kernel, [_extent(p, windows) for p in pointers], locate)
        if not sanitize and kind in _CLEARER_WHEN_SANITIZED:
            message += "\nLoad the kernel with sanitize=True to see the first fault and its line."
        raise KernelError(message, kind)


def _merge(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join spans that overlap, so that aliases stay aliases. Mere neighbours stay apart."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _window(start: int, end: int, pointers: Sequence[Pointer]) -> _Window:
    inside = [p for p in pointers if p.tensor is not None and start <= p.tensor.data_ptr() < end]
    # One byte of data in 256 equals its byte of the marker, so PyTorch must have stored none.
    is_certain = all(
        t.dtype == torch.bool or not (t.is_inference() or t._version)
        for t in (p.tensor for p in inside)
        if t is not None
    )
    return _Window(start, end - start, 0, 0, inside[0].item_size, is_certain)


def _extent(pointer: Pointer, windows: ctypes.Array[_Window]) -> Extent:
    start, end = pointer.span()
    for window in windows:
        if window.home <= start < window.home + window.size:
            address = window.base + start - window.home
            return Extent(pointer.name, address, end - start, pointer.item_size, window.reach)
    return Extent(pointer.name, 0, 0, pointer.item_size, 0)
