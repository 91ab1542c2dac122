"""Precompile the torch headers that a file starts with, which halves the time to build it.

Only headers that the file includes before any code or macro of its own are precompiled, and with
the file's own flags, so it declares what it would have anyway. Precompiling takes as long as a
build. It waits for the second build with the same headers, so that a first build is no slower.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tutorial_ops.emulator.scanner import without_comments
from tutorial_ops.toolchain import cache, flags
from tutorial_ops.toolchain.build_errors import BuildError
from tutorial_ops.toolchain.source_files import read_source
from tutorial_ops.toolchain.workspace import Workspace

# What is worth precompiling, largest first. A short list lets many files share each.
_CHOICES = (
    ("torch/torch.h",),
    ("torch/extension.h",),
    ("torch/all.h",),
    ("torch/script.h",),
    ("torch/types.h",),
    ("ATen/ATen.h",),
    ("ATen/core/Tensor.h", "torch/csrc/Exceptions.h"),
    ("ATen/core/Tensor.h",),
    ("torch/library.h",),
)
# Headers of torch, CUDA, C++ and C that mean the same in any order.
_LIBRARY = re.compile(
    r"(?:torch|ATen|c10|THC|pybind11|emulator)/[\w/.]+|tutorial_ops/launch\.h|[a-z_]+"
    r"|(?:cuda\w*|mma|cooperative_groups|device_launch_parameters|vector_types|Python)\.h"
    r"|(?:stdio|stdlib|stdint|stddef|assert|float|limits|math|string|time)\.h"
)
_NOTHING = re.compile(r"|#\s*(?:line\b.*|pragma\s+once|endif)")
_GUARD = re.compile(r"\s*#line.*\s*#\s*ifndef\s+(\w+_(?:H|HPP|CUH)_*)\s*#\s*define\s+\1[ \t]*\n")
# What a compiler says of a precompiled header that it cannot use, or does with a damaged one.
_UNUSABLE = re.compile(
    r"\bPCH\b|precompiled header|AST file|internal compiler error|Segmentation fault"
)
# clang reads the file again when it uses the result, so this cannot be in a scratch folder.
_EMPTY = Path(__file__).with_name("include") / "tutorial_ops" / "precompiled.h"
_NAME, _FILE = "header", "header.gch"
_GB = 10**9


class Header:
    """Some of torch's headers, and the command that they are compiled with."""

    def __init__(
        self, names: Sequence[str], command: Sequence[str], version: str, root: Path | None
    ) -> None:
        self._names = names
        self._command = [word for word in command if not word.startswith("-DTORCH_EXTENSION_NAME=")]
        self._is_clang = "clang version" in version
        self._key, self._root = [names, self._command, version], root
        self.folder = cache.folder_of(_NAME, self._key, root)
        self._note = self.folder.with_name(f"{self.folder.name}.wanted")

    def was_wanted_before(self) -> bool:
        """Whether an earlier build asked for it, since it was last made. This call counts too."""
        try:
            self._note.touch(exist_ok=False)
        except OSError as error:
            return isinstance(error, FileExistsError)
        return False

    def find(self) -> cache.Entry | None:
        entry = cache.find(_NAME, self._key, self._root)
        with contextlib.suppress(OSError):
            # A checksum of so large a file would take back much of the time that it saves.
            if entry and (self.folder / _FILE).stat().st_size == entry.details["bytes"]:
                os.utime(self.folder)  # those used longest ago are the first to go
                return entry
        return None

    def make(self, verbose: bool) -> cache.Entry | None:
        """Precompile it, or return None if that fails: the build can do without."""

        def run(workspace: Workspace) -> dict[str, object]:
            options = [word for name in self._names for word in ("-include", name)]
            # The cache goes by what the headers hold, and not by when they were saved.
            options += ["-Xclang", "-fno-pch-timestamp"] * self._is_clang
            files = ["-c", "-x", "c++-header", str(_EMPTY), "-MMD", "-MF", "header.d", "-o", _FILE]
            workspace.run([*self._command, *options, *files])
            workspace.write(cache.OUTPUT, "")
            size = (workspace.path / _FILE).stat().st_size
            return {"bytes": size, "included": workspace.read("header.d")}

        with contextlib.suppress(OSError):
            self._note.unlink()
        if cache.find(_NAME, self._key, self._root) and not self.find():
            self.discard()
        what = f"the precompiled {self._names[0]}"
        with contextlib.suppress(BuildError):
            cache.cached(_NAME, self._key, run, what=what, root=self._root, verbose=verbose)
            _prune(self.folder)
        return self.find()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def header_for(
    text: str, beside: Mapping[str, str], command: Sequence[str], version: str, root: Path | None
) -> Header | None:
    """What could be precompiled for the file `text`, which has these headers `beside` it."""
    if "-Werror" in command:  # g++ forgets the pragmas with which those headers silence warnings
        return None
    defined = {definition.partition("=")[0] for definition in flags.values(command, "-D")}
    included = set(_leading_includes(text, beside, defined))
    names = next((choice for choice in _CHOICES if included.issuperset(choice)), None)
    return Header(names, command, version, root) if names else None


def obtain(wanted: Sequence[Header], *, now: bool, verbose: bool) -> dict[Path, cache.Entry]:
    """Those of a build's headers that are precompiled or worth precompiling, by their folders."""
    found = {}
    for folder, header in {header.folder: header for header in wanted}.items():
        entry = header.find()
        if entry is None and (now or _has_room(folder.parent)):
            is_common = sum(other.folder == folder for other in wanted) >= 4
            if now or is_common or header.was_wanted_before():
                entry = header.make(verbose)
        if entry:
            found[folder] = entry
    return found


@contextlib.contextmanager
def lent(entry: cache.Entry, workspace: Workspace, stem: str) -> Iterator[list[str]]:
    """Give the flags with which one file uses the precompiled header. They must come first.

    The compiler takes `name.gch` in place of `name`, which is empty. So if it declines, or another
    process has pruned the header, the file's own includes do the work.
    """
    workspace.write(f"{stem}.h", "")
    link = workspace.path / f"{stem}.h.gch"
    with contextlib.suppress(OSError):  # on a disk without links
        link.symlink_to(entry.path.with_name(_FILE))
    workspace.write(f"{stem}.precompiled.d", entry.details["included"])
    try:
        yield ["-include", f"{stem}.h"]
    finally:
        link.unlink(missing_ok=True)


def is_to_blame(error: BuildError) -> bool:
    return bool(_UNUSABLE.search(error.log))


def _leading_includes(text: str, beside: Mapping[str, str], defined: set[str]) -> Iterator[str]:
    """The libraries' headers that come before anything else, also by way of the user's."""
    lines, seen = without_comments(text).split("\n")[::-1], set()
    while lines:
        line = lines.pop().strip()
        if _NOTHING.fullmatch(line):
            continue
        include = re.fullmatch(r'#\s*include\s*[<"](.*)[>"]', line)
        if include is None:
            return
        if _LIBRARY.fullmatch(name := include[1]):
            yield name
        elif name not in seen and (name in beside or (name[:1] == "/" and os.path.isfile(name))):
            seen.add(name)
            header = without_comments(beside.get(name) or f"#line 1\n{read_source(name)}")
            if (guard := _GUARD.match(header)) and guard[1] not in defined:
                defined, header = defined | {guard[1]}, header[guard.end() :]
            lines += header.split("\n")[::-1]
        else:
            return


def _most_bytes() -> float:
    setting = os.environ.get("TUTORIAL_OPS_PCH_GB") or "3"
    try:
        return float(setting) * _GB
    except ValueError:
        raise ValueError(f"TUTORIAL_OPS_PCH_GB must be a number, not {setting!r}.") from None


def _has_room(root: Path) -> bool:
    try:
        return _most_bytes() >= _GB and shutil.disk_usage(root).free > 5 * _GB
    except OSError:
        return False


def _prune(newest: Path) -> None:
    """Delete the precompiled headers that were used longest ago, until the rest fit."""
    with contextlib.suppress(OSError):  # another process is doing the same
        files = newest.parent.glob(f"{_NAME}-*/*.gch")
        finished = [file for file in files if not (file.parent.suffix or file.is_symlink())]
        finished.sort(key=lambda file: (file.parent != newest, -file.parent.stat().st_mtime))
        total = 0
        for file in finished:
            total += file.stat().st_size
            if total > _most_bytes() and file.parent != newest:
                shutil.rmtree(file.parent)
