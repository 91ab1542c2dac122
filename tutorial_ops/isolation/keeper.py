"""Leave no process and no temporary folder behind, even after `kill -9`.

A killed process cannot tidy up, so a small second one does it. That one waits on a pipe, which the
operating system closes when we die. It then runs this file, which therefore imports nothing from
the package.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

# Each line of its input lists the processes to stop. It imports nothing until there is work to do.
_WAIT = """\
import sys
pids = ["", *sys.stdin][-1].split()
_, script, folder, *sys.path = sys.argv
import runpy
runpy.run_path(script)["clear_away_after_death"](map(int, pids), folder)
"""
_ATTEMPTS, _PAUSE_SECONDS = 200, 0.005
_MARK = "TUTORIAL_OPS_KEPT_BY"  # in the environment of a process, the folder of its keeper


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back the stop button until the end of a short block that must not be left half done."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    pressed: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed[0])


def family(pid: int) -> list[psutil.Process]:
    """The live processes among `pid` and all that it started. Keepers are left to their work."""
    found: dict[int, psutil.Process] = {}

    def add(ancestor: int) -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(ancestor)
            found.update({p.pid: p for p in (process, *process.children(recursive=True))})

    add(pid)
    # A process whose parent has died is nobody's child, but it is still in the same session.
    for other in psutil.pids() if os.name == "posix" else ():
        with contextlib.suppress(OSError):
            if other and other not in found and os.getsid(other) in (pid, *found):
                add(other)
    alive = []
    for process in found.values():
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and _WAIT not in process.cmdline():
                alive.append(process)
    return alive


def kill_family(pid: int) -> None:
    for _ in range(_ATTEMPTS):  # one of them may start another meanwhile
        if not (members := family(pid)):
            return
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(_PAUSE_SECONDS)


def clear_away(pids: Iterable[int], folder: str | Path) -> None:
    for pid in pids:
        kill_family(pid)
    for _ in range(_ATTEMPTS):  # Windows removes no file until every process has closed it
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(_PAUSE_SECONDS)


def clear_away_after_death(pids: Iterable[int], folder: str) -> None:
    """The owner may have died just after starting a process, and before it could list it."""
    everyone = psutil.process_iter(["environ"])
    marked = [p.pid for p in everyone if (p.info["environ"] or {}).get(_MARK) == folder]
    clear_away([*pids, *marked], folder)


class Keeper(contextlib.ExitStack):
    """An `ExitStack` with a new temporary `folder`, which `prefix` and `parent` may place.

    When it is closed, or when this process dies, it stops its processes and removes the folder.
    """

    def __init__(self, prefix: str | None = None, parent: Path | None = None) -> None:
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        self._processes: set[Any] = set()  # each has a `pid` and a `wait`
        try:
            with uninterrupted():
                self._waiter = subprocess.Popen(
                    [sys.executable, "-ISc", _WAIT, __file__, self.folder, *map(str, sys.path)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                self._pipe: Any = self._waiter.stdin
                _pipes.add(self._pipe)
                self.callback(self._tidy_up)
        except BaseException:
            clear_away((), self.folder)
            self.close()
            raise

    def _tell(self) -> None:
        with contextlib.suppress(OSError):  # somebody has killed it, and `close` still works
            self._pipe.write(f"{' '.join(str(p.pid) for p in self._processes)}\n".encode())

    def adopt(self, process: Any) -> None:
        self._processes.add(process)
        self._tell()

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """`subprocess.Popen`, for a process that this keeper will stop."""
        options["env"] = {**(options.get("env") or os.environ), _MARK: str(self.folder)}
        with uninterrupted():
            process = subprocess.Popen(command, start_new_session=True, **options)
            self.adopt(process)
        return process

    def stop(self, process: Any) -> None:
        """End `process` and all that it started, now."""
        with uninterrupted():
            kill_family(process.pid)
            process.wait()
            self._processes.discard(process)  # its number may be given to another process
            self._tell()

    def _tidy_up(self) -> None:
        if self._pipe.closed:  # as it is in a forked copy of this process
            return
        with uninterrupted():
            clear_away([process.pid for process in self._processes], self.folder)
            self._waiter.kill()
            for process in (self._waiter, *self._processes):
                process.wait()
            self._pipe.close()


_pipes: weakref.WeakSet[Any] = weakref.WeakSet()


def _close_pipes() -> None:
    """A forked copy of this process must not hold the pipes open, nor tidy up in our place."""
    for pipe in _pipes:
        pipe.close()


if os.name == "posix":
    os.register_at_fork(after_in_child=_close_pipes)
