"""Run the kernels of `load_kernels` under the sanitizer, however they were loaded."""

import contextlib
import math
from collections.abc import Iterator

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...toolchain import BuildError
from ...toolchain.kernels import Kernel, Launch
from .launches import Launches

# A larger launch runs as it was loaded. Under the sanitizer it could take long enough to seem hung.
_MOST_THREADS, _MOST_ELEMENTS = 1 << 17, 1 << 17


def _is_small(launch: Launch, args: tuple[object, ...]) -> bool:
    threads = math.prod(launch.shape.grid) * math.prod(launch.shape.block)
    elements = sum(arg.numel() for arg in args if isinstance(arg, Tensor))
    return threads <= _MOST_THREADS and elements <= _MOST_ELEMENTS


@contextlib.contextmanager
def sanitizing_cuda(launches: Launches) -> Iterator[None]:
    as_loaded = Launch.__call__
    twins: dict[Kernel, Kernel | None] = {}

    def sanitized(kernel: Kernel) -> Kernel | None:
        if kernel not in twins:
            try:
                twins[kernel] = kernel.with_sanitizer()
            except BuildError:  # a GPU takes more than the emulator does
                twins[kernel] = None
                reason = f"`{kernel.name}` does not build for the sanitizer"
                launches.skip("memory-error", f"{reason}: `sanitize=True` says why")
        return twins[kernel]

    def call(launch: Launch, *args: object) -> None:
        if is_dynamo_compiling():
            return as_loaded(launch, *args)
        twin = sanitized(launch.kernel) if _is_small(launch, args) else None
        if twin and (twin is launch.kernel or not twin.has_variables):
            launches.checked.add("CUDA")
            return as_loaded(Launch(twin, launch.shape), *args)
        if launches.has_huge_tensor:
            raise MemoryError(f"the emulator would copy all of it for `{launch.kernel.name}`")
        if twin:  # each build has its own `__device__` variables, so the usual one must run too
            launches.checked.add("CUDA")
            launch.trace(*args)
        return as_loaded(launch, *args)

    Launch.__call__ = call  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Launch.__call__ = as_loaded  # type: ignore[method-assign]
