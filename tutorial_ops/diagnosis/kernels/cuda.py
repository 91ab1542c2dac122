"""Run the kernels of `load_kernels` under the sanitizer, however they were loaded."""

import contextlib
import math
from collections.abc import Iterator

from torch.compiler import is_dynamo_compiling

from ...toolchain import BuildError
from ...toolchain.kernels import Kernel, Launch
from .launches import Launches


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
        threads = math.prod(launch.shape.grid) * math.prod(launch.shape.block)
        twin = sanitized(launch.kernel) if launches.should_sanitize(args, threads) else None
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
