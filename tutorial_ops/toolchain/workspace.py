"""The folder in which one build runs its compilers."""

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from tutorial_ops._notes import note
from tutorial_ops.isolation import Keeper
from tutorial_ops.toolchain.build_errors import Sources, compile_error, reject_missing_return
from tutorial_ops.toolchain.compilers import environment

NO_LOG = "The compiler ended with"
_SECONDS_BETWEEN_NOTES = 15.0
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # as -fdiagnostics-color=always writes it
_BYTES_FOR_A_COMPILER = 5 * 2**29  # torch/extension.h takes about this much memory
# A container's limit, in cgroup v2 and v1. To exceed it may end the notebook's kernel.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Progress:
    """Reports on a build once it has lasted `quiet_for` seconds, so quick ones print nothing."""

    def __init__(self, what: str, quiet_for: float) -> None:
        self.what = what
        self._start = time.monotonic()
        self._next_note = quiet_for
        self._announced = False

    def tick(self, activity: str = "building") -> None:
        elapsed = time.monotonic() - self._start
        if elapsed < self._next_note:
            return
        if self._announced:
            note(f"Still {activity} {self.what} ({elapsed:.0f} s)")
        else:
            note(f"{activity.capitalize()} {self.what}...")
        self._announced = True
        self._next_note = elapsed + _SECONDS_BETWEEN_NOTES

    def finish(self) -> None:
        if self._announced:
            note(f"Built {self.what} in {time.monotonic() - self._start:.0f} s")


def _most_jobs() -> int:
    """`MAX_JOBS`, as in torch, or else as many compilers as the cores and the memory allow."""
    if (chosen := os.environ.get("MAX_JOBS", "")).isdecimal():
        return max(1, int(chosen))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in _MEMORY_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # it holds "max" if there is no limit
            memory = min(memory, int(Path(file).read_bytes()))
    return max(1, min(os.cpu_count() or 1, memory // _BYTES_FOR_A_COMPILER))


class Workspace:
    def __init__(self, keeper: Keeper, progress: Progress, sources: Sources, verbose: bool) -> None:
        self.path = keeper.folder
        self.begun = self.path.stat().st_mtime  # by the clock that dates files
        self._keeper = keeper
        self._progress = progress
        self._sources = sources
        self.verbose = verbose

    def write(self, name: str, text: str) -> None:
        (self.path / name).write_text(text, encoding="utf-8", errors="replace")

    def read(self, name: str) -> str:
        return (self.path / name).read_text(encoding="utf-8", errors="replace")

    def run(
        self, *commands: Sequence[str], done: Callable[[int], None] = lambda index: None
    ) -> list[str]:
        """Run the commands side by side, and return what each printed.

        `done` is told of each that succeeds. Whatever ends the wait, none of them outlives it.
        """
        logs: list[str] = []
        running: list[tuple[subprocess.Popen[bytes], IO[bytes]]] = []
        jobs = _most_jobs()
        with contextlib.ExitStack() as stack:
            # In order, so that a source with several errors always reports the same one.
            while len(logs) < len(commands):
                busy = sum(process.poll() is None for process, _ in running)
                for command in commands[len(running) :][: jobs - busy]:
                    running.append(self._start(command, stack))
                process, output = running[len(logs)]
                if process.poll() is None:
                    self._progress.tick()
                    time.sleep(0.01)
                    continue
                output.seek(0)
                logs.append(_COLOUR.sub("", output.read().decode(errors="replace")))
                self._judge(process.returncode, logs[-1])
                done(len(logs) - 1)
        return logs

    def _start(
        self, command: Sequence[str], stack: contextlib.ExitStack
    ) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        if self.verbose:
            note(shlex.join(command))
        output = stack.enter_context(tempfile.TemporaryFile(dir=self.path))  # noqa: SIM115
        process = self._keeper.start(
            command,
            cwd=self.path,
            env=environment() | {"TMPDIR": "."},  # cleared away with the build
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        stack.callback(self._keeper.stop, process)
        return process, output

    def _judge(self, status: int, log: str) -> None:
        if self.verbose and log:
            note(log)
        what = self._progress.what
        if status != 0:
            raise compile_error(what, log or f"{NO_LOG} {status}.", self._sources)
        reject_missing_return(what, log, self._sources)

    def listings(self, unit: str = "*") -> list[Path]:
        """What -MMD wrote for a unit, and for its precompiled header."""
        return sorted({*self.path.glob(f"{unit}.d"), *self.path.glob(f"{unit}.*.d")})

    def included_files(self, unit: str = "*") -> set[Path]:
        """The files outside this folder that the compilers listed with -MMD."""
        found = set()
        for listing in self.listings(unit):
            rule = os.fsdecode(listing.read_bytes()).replace("\\\n", " ").partition(":")[2]
            for word in re.findall(r"(?:\\.|\S)+", rule):
                path = Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$"))
                if path.is_absolute() and self.path not in path.parents and path.is_file():
                    found.add(path)
        return found
