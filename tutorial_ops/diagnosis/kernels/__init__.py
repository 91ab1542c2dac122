"""While an operator is diagnosed, send its kernels' launches through a sanitizer.

`cuda.py` and `extensions.py` divert them to the emulator's, and `triton/` to a checked run in
Triton's interpreter.
"""

import contextlib
import re
import sys
from collections.abc import Iterator

from .cuda import sanitizing_cuda
from .extensions import sanitizing_extensions
from .launches import Launches

_OLDEST_TRITON = [3, 6]


def _has_triton() -> bool:
    """Whether a Triton that we can steer has been imported. Asking does not import it."""
    version = getattr(sys.modules.get("triton"), "__version__", "")
    numbers = [int(number) for number in re.findall(r"\d+", version)[:2]]
    return "triton.runtime.jit" in sys.modules and numbers >= _OLDEST_TRITON


@contextlib.contextmanager
def checking(launches: Launches) -> Iterator[None]:
    has_diverted_triton = False

    def divert_triton() -> bool:
        nonlocal has_diverted_triton
        if has_diverted_triton or not _has_triton():
            return False
        from .triton.diverting import interpreting_triton

        stack.enter_context(interpreting_triton(launches))
        has_diverted_triton = True
        return True

    with contextlib.ExitStack() as stack:
        stack.enter_context(sanitizing_cuda(launches))
        divert_extensions = stack.enter_context(sanitizing_extensions(launches))
        stack.enter_context(launches.using(catch_up=lambda: divert_triton() | divert_extensions()))
        launches.catch_up()
        yield
