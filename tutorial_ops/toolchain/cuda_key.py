"""Send CPU tensors to the kernels that an emulated extension registers for the CUDA key."""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet

from tutorial_ops.toolchain.gpu_tensors import call_on_cpu
from tutorial_ops.toolchain.targets import emulator_runtime

_all: "weakref.WeakSet[Routes]" = weakref.WeakSet()


def operators_for_cuda() -> set[str]:
    """The operators that have a kernel of their own for CUDA tensors."""
    keys = "CUDA", "AutogradCUDA"
    names = {n for key in keys for n in torch._C._dispatch_get_registrations_for_dispatch_key(key)}
    return {name for name in names if not name.startswith("aten::")}


class Routes:
    """While this exists, the `operators` run their CUDA kernels on CPU tensors.

    The dispatcher stops at BackendSelect just before it picks the CPU's kernel or the GPU's. A
    kernel there displaces none of the operator's own, and autograd and fake kernels work as before.
    """

    def __init__(self, operators: set[str]) -> None:
        self._operators = operators
        self._libraries: list[torch.library.Library] = []
        if emulator_runtime().poses_as_gpu.value:
            self.open()
        _all.add(self)

    def open(self) -> None:
        self.close()
        for name in self._operators:
            has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
            library = torch.library.Library(name.partition("::")[0], "IMPL")
            if has("CUDA") and not has("BackendSelect"):
                kernel = functools.partial(_select_backend, name)
                library.impl(name, kernel, "BackendSelect", with_keyset=True)
            # Either of these takes the call before it gets as far as BackendSelect.
            if has("AutogradCUDA") or has("CompositeImplicitAutograd"):
                kernel = functools.partial(_autograd_for_cuda, name)
                library.impl(name, kernel, "AutogradCPU", with_keyset=True, allow_override=True)
            self._libraries.append(library)

    def close(self) -> None:
        self._libraries.clear()  # a Library takes its kernels with it


@contextlib.contextmanager
def cpu_kernels() -> Iterator[None]:
    """Make emulated extensions treat CPU tensors as what they are, in all threads.

    An operator then runs its kernel for the CPU key, and `x.is_cuda()` is false in host code.
    """
    posing = emulator_runtime().poses_as_gpu
    was_posing, posing.value = posing.value, False
    for routes in _all:
        routes.close()
    try:
        yield
    finally:
        posing.value = was_posing
        for routes in _all if was_posing else ():
            routes.open()


def _operator(qualified: str) -> Any:
    namespace, _, rest = qualified.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _select_backend(name: str, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    redispatch, below = _operator(name).redispatch, keys.remove(DispatchKey.BackendSelect)
    if below.highestPriorityTypeId() in (DispatchKey.CPU, DispatchKey.CUDA):
        return call_on_cpu(redispatch, DispatchKeySet(DispatchKey.CUDA), *args, **kwargs)
    return redispatch(below, *args, **kwargs)


def _autograd_for_cuda(name: str, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    # A set holds one bit for each backend, and of two the dispatcher takes CUDA.
    return _operator(name).redispatch(keys.add(DispatchKey.CUDA), *args, **kwargs)
