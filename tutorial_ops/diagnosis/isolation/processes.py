"""The two ways to start a child: a fork of this process or, beside a GPU, through a worker."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import torch

from .child import Job, preload, serve
from .transport import pack
from .worker import JOB, PID, STATUS


class Process(Protocol):
    """The part of `subprocess.Popen` that a forked child needs to offer too."""

    @property
    def pid(self) -> int: ...
    def poll(self) -> int | None: ...
    def wait(self) -> int: ...
    def kill(self) -> None: ...


def can_fork() -> bool:
    """Where there is an accelerator, autograd refuses to run in a forked child."""
    return (
        sys.platform == "linux"
        and os.environ.get("TUTORIAL_OPS_FORK") != "0"
        and torch.accelerator.current_accelerator(check_available=True) is None
    )


class Forked:
    def __init__(self, job: Job, folder: Path) -> None:
        preload()
        parent = os.getpid()
        self._status: int | None = None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # every notebook has threads
            self.pid = os.fork()
        if self.pid == 0:

            def load() -> Job:
                os.setsid()
                signal.signal(signal.SIGINT, signal.default_int_handler)
                torch.set_num_threads(1)  # OpenMP would wait for threads that were not copied
                return job

            serve(load, folder, parent)

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, options)
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        return self._reap(0) or 0

    def kill(self) -> None:
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)


def stop(process: Process) -> None:
    """End `process` and whatever it started."""
    if os.name == "posix":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


class Delegated:
    """The child that a worker forks for the job in `folder`, or until then the worker itself."""

    def __init__(self, worker: "subprocess.Popen[bytes]", folder: Path) -> None:
        self._worker, self._folder = worker, folder

    def _read(self, name: str) -> int | None:
        try:
            return int((self._folder / name).read_text())
        except (FileNotFoundError, ValueError):  # not yet written
            return None

    @property
    def pid(self) -> int:
        return self._read(PID) or self._worker.pid

    def poll(self) -> int | None:
        status = self._read(STATUS)
        return self._worker.poll() if status is None else status

    def wait(self) -> int:
        while (status := self.poll()) is None:
            time.sleep(0.002)
        return status

    def kill(self) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


class _Workers:
    """Keeps a worker ready. No process runs two jobs, so none has a poisoned CUDA context."""

    def __init__(self) -> None:
        self._spare: subprocess.Popen[bytes] | None = None
        self._made_for: object = None
        atexit.register(self._dismiss)

    @staticmethod
    def _settings() -> object:
        return os.getpid(), dict(os.environ)

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        main = (
            f"import sys; sys.path[:] = {[*map(str, sys.path), str(Path(__file__).parents[3])]!r}; "
            f"from {__package__}.worker import wait_for_jobs; wait_for_jobs({os.getpid()})"
        )
        return subprocess.Popen(
            [sys.executable, "-c", main],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _dismiss(self) -> None:
        spare, self._spare = self._spare, None
        if spare and spare.stdin:
            spare.stdin.close()
            if spare.poll() is None:  # in a forked copy of this process, poll finds no such child
                stop(spare)

    def _prepare(self) -> None:
        if not (self._spare and self._spare.poll() is None and self._made_for == self._settings()):
            self._dismiss()
            self._spare, self._made_for = self._start(), self._settings()

    @contextlib.contextmanager
    def running(self, job: Job, folder: Path) -> Iterator[Process]:
        """Hand `job` to a worker. The caller stops the process before it leaves the block."""
        (folder / JOB).write_bytes(pack(job))
        self._prepare()
        worker, made_for, self._spare = self._spare, self._made_for, None
        assert worker and worker.stdin
        try:
            worker.stdin.write(os.fsencode(folder) + b"\n")
            yield Delegated(worker, folder)
        finally:
            self._dismiss()  # one that another thread has left meanwhile
            self._spare, self._made_for = worker, made_for
            if not (folder / STATUS).exists():
                self._dismiss()
            self._prepare()  # a new worker imports torch in the background


workers = _Workers()
