"""The parent's side: start a child, pass on what it reports, and notice how it ends."""

import contextlib
import math
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from ..locations import locate_in_dump
from .channel import Inbox
from .child import Job
from .processes import Forked, Process, can_fork, stop, workers

_START_UP_SECONDS = 120.0  # importing torch from a cold network disk

# An operator that builds itself on first use is not stuck, and its stack shows as much.
_COMPILING = re.compile(
    r"toolchain/cache\.py|cpp_extension\.py|_dynamo/convert_frame|triton/compiler"
)
_COMPILING_SECONDS = 600.0


class CannotIsolate(RuntimeError):
    """The job cannot be carried to a child process."""


class Ended(Exception):
    """The child died, or was stopped, before its job was done."""

    def __init__(self, kind: Literal["crash", "hang"], reason: str, where: str) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason  # such as "SIGSEGV" or "no answer in 10 s"
        self.where = where  # the user's line that was running, or ""


def _describe(status: int) -> str:
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"exit status {status}"


def _signal(process: Process, name: str, until: Callable[[], object]) -> None:
    """Send a signal that the child handles, and give it a moment to do so."""
    if os.name == "posix" and process.poll() is None:
        os.kill(process.pid, getattr(signal, name))
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            time.sleep(0.02)
            if until():
                return


def _stack_of(process: Process, inbox: Inbox) -> str:
    parts = [""]

    def complete() -> bool:
        parts.append(inbox.stack())
        return any(parts) and not parts[-1]

    _signal(process, "SIGUSR1", until=complete)
    return "".join(parts)


def _watch(
    process: Process,
    inbox: Inbox,
    receive: Callable[[Any], None],
    show: Callable[[str], None],
    seconds: float | None,
) -> None:
    started, allowed, since = False, _START_UP_SECONDS, time.monotonic()
    begun, patience = since, since + _COMPILING_SECONDS
    while True:
        status = process.poll()  # before reading, so that a dead child's last words are not lost
        messages = list(inbox.messages())
        if text := inbox.output():
            show(text)
        for topic, value in messages:
            if topic == "value":
                receive(value)
            elif topic in ("started", "allow"):
                limit = seconds if topic == "started" else value
                started, allowed, since = True, limit or math.inf, time.monotonic()
            elif topic == "finished":
                return
            elif topic == "unloadable":
                raise CannotIsolate(f"it cannot be loaded in another process ({value})")
            else:
                raise RuntimeError(f"The job failed in its child process:\n{value}")
        overdue = time.monotonic() - since > allowed
        if not started and (status is not None or overdue):
            raise CannotIsolate("the child process did not start")
        if status is not None:
            raise Ended("crash", _describe(status), locate_in_dump(inbox.stack()))
        if overdue:
            stack = _stack_of(process, inbox)
            if not (_COMPILING.search(stack) and time.monotonic() < patience):
                raise Ended("hang", f"no answer in {allowed:g} s", locate_in_dump(stack))
            since = time.monotonic()
        # Ever less often, since looking takes processor time that the child could use.
        time.sleep(min(0.004 + (time.monotonic() - begun) / 20, 0.05))


def isolated(
    job: Job,
    receive: Callable[[Any], None],
    *,
    seconds: float | None,
    show: Callable[[str], None] = lambda text: print(text, end="", flush=True),
) -> None:
    """Run `job(channel)` in a child process, and call `receive` with each value that it sends.

    `show` gets what the child prints. Raises `Ended` if the child dies, or outruns `seconds`
    (which the job can renew through `channel.allow`), and `CannotIsolate` if it cannot be started.
    """
    with contextlib.ExitStack() as cleanup:
        try:
            folder = Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            )
            inbox = Inbox(folder)
            process = (
                Forked(job, folder)
                if can_fork()
                else cleanup.enter_context(workers.running(job, folder))
            )
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise CannotIsolate(f"it cannot be sent to another process ({reason})") from error
        cleanup.callback(stop, process)
        try:
            _watch(process, inbox, receive, show, seconds)
        except KeyboardInterrupt:
            # A build under way in the child stops its own compilers when it is interrupted.
            _signal(process, "SIGINT", until=lambda: process.poll() is not None)
            raise
