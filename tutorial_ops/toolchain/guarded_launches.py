"""Run each launch of an extension that was built with `sanitize=True` under the sanitizer."""

import ctypes
import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import torch

from tutorial_ops.emulator import KernelError, Pointer
from tutorial_ops.emulator.launch_arguments import LaunchArguments, Memory
from tutorial_ops.toolchain import driver, targets
from tutorial_ops.toolchain.build_errors import Sources
from tutorial_ops.toolchain.empty_tensors import mark_empty_tensors

_REGISTRY = Path(__file__).with_name("tensor_registry.cpp")

_sources: dict[Path, Sources] = {}  # of each library


class _Request(ctypes.Structure):
    """`GuardedLaunch` of emulator/guarded.h."""

    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("shape", ctypes.c_void_p),
        ("body", ctypes.c_void_p),
        ("closure", ctypes.c_size_t),
        ("closure_size", ctypes.c_size_t),
        ("may_throw", ctypes.c_bool),
    )


class _Lent(ctypes.Structure):
    """`Lent` of tensor_registry.cpp."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_size_t) for name in ("start", "end", "storage_start", "storage_end")),
        ("item_size", ctypes.c_size_t),
        ("launch", ctypes.c_int64),
        ("caller", ctypes.c_int64),
        ("is_alive", ctypes.c_bool),
        ("is_new", ctypes.c_bool),
    )

    def memory(self) -> Memory:
        span, storage = range(self.start, self.end), range(self.storage_start, self.storage_end)
        name = self.name.decode(errors="replace")
        return Memory(name, span, storage, self.item_size, not self.is_alive, self.is_new)


def guard_launches(library: Path, sources: Sources) -> None:
    """Call this before loading `library`, whose messages are to quote these sources."""
    _registry()
    mark_empty_tensors()
    _sources[library] = sources


@functools.cache
def _registry() -> ctypes.PyDLL:
    targets.emulator_runtime()
    python = "-isystem", sysconfig.get_path("include", scheme="posix_prefix")
    flags = driver.TORCH_STANDARD, "-O0", "-fvisibility=hidden", *python
    compiler = driver.host(*flags, *driver.TORCH_HEADERS, *driver.EMULATOR_HEADERS)
    units = [driver.Unit(compiler, _REGISTRY.name, _REGISTRY.read_text(encoding="utf-8"))]
    link, what = driver.linker(*driver.TORCH_LIBRARIES, "-ldl"), "the sanitizer's list of tensors"
    registry = ctypes.PyDLL(str(driver.build("tensors", units, link, what=what).path))
    registry.tutorial_ops_lent_tensors.restype = ctypes.POINTER(_Lent)
    registry.tutorial_ops_guard_with(ctypes.py_object(_launch))
    return registry


def _launch(address: int, library: bytes) -> None:
    """Called from the extension's `<<<...>>>`."""
    request = _Request.from_address(address)
    try:
        _run(request, Path(os.fsdecode(library)))
    except KernelError as error:
        if request.may_throw:
            raise error.with_traceback(None) from None
        _fail(request, str(error), was_refused=error.kind == "launch")
    except BaseException as error:  # above all KeyboardInterrupt
        if request.may_throw:
            raise
        # As refused, since the emulator may have no fault to take the CUDA error from.
        _fail(request, f"A kernel's launch was stopped by {error!r}.", was_refused=True)


def _fail(request: _Request, message: str, *, was_refused: bool) -> None:
    """Give the host code a CUDA error. An exception that reached ctypes would end the process."""
    print(message, file=sys.stderr)
    targets.emulator_runtime().library.emulator_fail_launch(ctypes.byref(request), was_refused)


def _run(request: _Request, library: Path) -> None:
    runtime, kernel = targets.emulator_runtime(), request.kernel.decode(errors="replace")
    closure = range(request.closure, request.closure + request.closure_size)
    variables: list[range] = []
    found = _words([0, 0])
    while runtime.library.emulator_copied_variable(ctypes.byref(request), len(variables), found):
        variables.append(range(found[0], found[0] + found[1]))
    arguments = LaunchArguments(closure, variables, *_lent_memory(), runtime.library)

    # `Relaunch` of src/host_code.cpp. It moves the real pointers, so `run` gets stand-ins.
    moves = _words([n for p in arguments.pointers for n in (p.slot, p.value, p.memory.span.start)])
    relaunch = _words([ctypes.addressof(request), len(arguments.pointers), ctypes.addressof(moves)])
    reached = list(arguments.reached.values())
    stand_ins = _words([memory.span.start for memory in reached])
    status = runtime.run(
        kernel,
        ctypes.cast(runtime.library.emulator_relaunch, ctypes.c_void_p).value or 0,
        (ctypes.c_char * ctypes.sizeof(relaunch)).from_buffer(relaunch),
        _words([ctypes.addressof(stand_ins) + 8 * index for index in range(len(reached))]),
        [Pointer(i, m.name, _bytes_of(m), m.item_size) for i, m in enumerate(reached)],
        sanitize=True,
        locate=functools.partial(targets.source_line, library, _sources[library]),
        find_line=functools.partial(targets.innermost_line, library, _sources[library]),
        elsewhere=arguments.describe,
    )
    if status:
        runtime.library.emulator_error_string.restype = ctypes.c_char_p
        reason = runtime.library.emulator_error_string(status).decode()
        shape = (ctypes.c_uint * 6).from_address(request.shape)
        raise KernelError(
            f"A GPU would refuse to launch {kernel} with the grid {tuple(shape[:3])} and the "
            f"block {tuple(shape[3:])}. CUDA error: {reason}.",
            "launch",
        )


def _words(values: Sequence[int]) -> "ctypes.Array[ctypes.c_size_t]":
    return (ctypes.c_size_t * len(values))(*values)


def _bytes_of(memory: Memory) -> torch.Tensor:
    raw = (ctypes.c_char * len(memory.span)).from_address(memory.span.start)
    tensor = torch.frombuffer(raw, dtype=torch.uint8)
    torch.autograd.graph.increment_version(tensor)  # PyTorch may have written to the real one
    return tensor


def _lent_memory() -> tuple[list[Memory], list[Memory]]:
    """What host code has taken pointers to in this call from Python, and in others."""
    # Two calls from one line of Python count as one, which can only make the bounds wider.
    frame, caller = inspect.currentframe(), 0
    while frame is not None:
        caller = hash((caller, id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    count = ctypes.c_size_t()
    found = _registry().tutorial_ops_lent_tensors(ctypes.c_int64(caller), ctypes.byref(count))
    lent = found[: count.value]
    recent = [each.memory() for each in lent if each.caller == caller]
    return recent, [each.memory() for each in lent if each.caller != caller]
