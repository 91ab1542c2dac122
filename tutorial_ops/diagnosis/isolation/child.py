"""The child's side: cut loose from the notebook, run one job, and leave."""

import contextlib
import ctypes
import faulthandler
import functools
import importlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from .channel import MESSAGES, OUTPUT, STACK, Channel, write_message

Job = Callable[[Channel], None]
_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    if sys.platform == "linux":
        # The kernel delivers this even while a C++ loop holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)
    elif os.name == "posix":

        def watch() -> None:
            while os.getppid() == parent:
                time.sleep(0.2)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def _redirect(folder: Path) -> None:
    """Send everything printed, by C too, and the stack at a crash or on request, to `folder`."""
    output = os.open(folder / OUTPUT, os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1, encoding="utf-8")
    stack = os.open(folder / STACK, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stack)
    if os.name == "posix":
        import resource

        faulthandler.register(signal.SIGUSR1, stack)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def serve(load: Callable[[], Job], folder: Path, parent: int) -> NoReturn:
    """Run the job that `load` returns. Never returns: a forked child must not resume the cell."""
    try:
        die_with(parent)
        _redirect(folder)
        with open(folder / MESSAGES, "ab") as messages:
            post = functools.partial(write_message, messages)
            try:
                job = load()
            except Exception as error:
                post("unloadable", f"{type(error).__name__}: {error}")
                raise
            post("started", None)
            try:
                job(Channel(post))
            except Exception:
                post("failed", traceback.format_exc())
                raise
            sys.stdout.flush()
            with contextlib.suppress(OSError, TypeError):
                ctypes.CDLL(None).fflush(None)
            post("finished", None)
    finally:
        os._exit(0)


def preload() -> None:
    """Import what autograd would import in each child's first backward pass, a second's work."""
    importlib.import_module("torch.fx.experimental.symbolic_shapes")
