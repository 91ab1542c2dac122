"""The build cache. An entry is whole and verified, or it is built again.

A build happens in a scratch folder and becomes an entry by one rename. The lock only saves two
processes from doing the same work, and the operating system releases it if its holder dies.
"""

import atexit
import contextlib
import errno
import functools
import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import torch

from tutorial_ops._files import patiently
from tutorial_ops.isolation import Keeper
from tutorial_ops.toolchain.build_errors import BuildError, Sources
from tutorial_ops.toolchain.workspace import NO_LOG, Progress, Workspace

# What a build must produce.
OUTPUT = "output.so"
# With less free than this, a disk counts as full: a compiler's scratch files take tens of MB.
ENOUGH_BYTES = 100 * 2**20

_MANIFEST = "manifest.json"
# Compilers read these, so they are flags by another name.
_ENVIRONMENT = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
)
# A full disk, a quota or a limit on file size: as Python reports them, and as a compiler does.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_ROOM_IN_LOG = r"No space left on device|Disk quota exceeded|File too large|File size limit"


@dataclass(frozen=True)
class Entry:
    """A finished build. The name of `path` changes with its content, so a loader never confuses
    two builds. `details` is whatever the build function returned."""

    path: Path
    details: Any


def cached(
    name: str,
    key: object,
    build: Callable[[Workspace], Any],
    *,
    what: str,
    sources: Sources | None = None,
    quiet_for: float = 0.0,
    inputs: Iterable[Path] = (),
    read_since: float | None = None,
    root: Path | None = None,
    verbose: bool = False,
) -> Entry:
    """Return the entry for `key`, first calling `build` if there is none or it is out of date.

    `key` holds the source, the commands and the compilers' versions. An entry also goes out of
    date when a header that it included changes, or one of `inputs`. If those were read before
    this call, `read_since` says from what time on.
    """
    if entry := find(name, key, root):
        return entry

    folder = _writable((root or cache_directory()).absolute()) / _folder_name(name, key)
    progress = Progress(what, quiet_for)
    with _blaming_the_disk(folder.parent, what), _locked(folder, progress):
        if entry := _read(folder):
            return entry
        for abandoned in folder.parent.glob(f"{folder.name}.building-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with Keeper(f"{folder.name}.building-", folder.parent) as keeper:
            progress.tick()
            workspace = Workspace(keeper, progress, sources or {}, verbose)
            details = build(workspace)
            library = _seal(workspace, name[:64], details, inputs, read_since or workspace.begun)
            patiently(_remove, folder)
            patiently(keeper.folder.rename, folder)
    progress.finish()
    return Entry(folder / library, details)


def find(name: str, key: object, root: Path | None = None) -> Entry | None:
    """Return what `cached` would, if that takes no build."""
    return _read(folder_of(name, key, root))


def folder_of(name: str, key: object, root: Path | None = None) -> Path:
    return (root or cache_directory()).absolute() / _folder_name(name, key)


def _folder_name(name: str, key: object) -> str:
    environment = [os.environ.get(variable) for variable in _ENVIRONMENT]
    identity = repr([key, torch.__version__, platform.machine(), environment])
    return f"{name[:64]}-{hashlib.sha256(identity.encode()).hexdigest()[:20]}"


def cache_directory() -> Path:
    """`TUTORIAL_OPS_CACHE`, or else `tutorial_ops` in the user's cache folder."""
    if chosen := os.environ.get("TUTORIAL_OPS_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tutorial_ops")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal(
    workspace: Workspace, name: str, details: Any, inputs: Iterable[Path], begun: float
) -> str:
    digest = _digest(workspace.path / OUTPUT)
    library = f"{name}-{digest[:12]}.so"
    (workspace.path / OUTPUT).rename(workspace.path / library)
    files = {str(path): _digest(path) for path in [*workspace.included_files(), *inputs]}
    for path in map(Path, files):
        is_ours = path.parent.parent in (workspace.path.parent, cache_directory().absolute())
        if begun < path.stat().st_mtime <= time.time() and not is_ours:
            files[str(path)] = ""  # it was saved during the build, which may have read the old text
    manifest = {"library": library, "files": {library: digest, **files}, "details": details}
    workspace.write(_MANIFEST, json.dumps(manifest))
    for intermediate in [*workspace.path.glob("*.o"), *workspace.path.glob("*.ii")]:
        intermediate.unlink()
    return library


def _read(folder: Path) -> Entry | None:
    # Loading a truncated library kills the process, so it is checked every time.
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        files = manifest["files"]
        if manifest["library"] in files and all(_digest(folder / f) == files[f] for f in files):
            return Entry(folder / manifest["library"], manifest["details"])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return None


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _writable(root: Path) -> Path:
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        return _stand_in(root, error.strerror)
    return root


@functools.cache
def _stand_in(root: Path, reason: str | None) -> Path:
    warnings.warn(
        f"The build cache {root} cannot be written ({reason}), so builds last only as long as this "
        "process. Set TUTORIAL_OPS_CACHE to a folder that can.",
        stacklevel=2,
    )
    try:
        keeper = Keeper("tutorial_ops-")
    except OSError as error:
        raise BuildError(
            f"Nothing can be built: neither the cache {root} ({reason}) nor a temporary folder "
            f"({error.strerror}) can be written. Set TUTORIAL_OPS_CACHE to a folder that can."
        ) from None
    atexit.register(keeper.close)
    return keeper.folder


@contextlib.contextmanager
def _blaming_the_disk(root: Path, what: str) -> Iterator[None]:
    """Keep a full disk from passing for a mistake in the learner's source."""
    advice = (
        f"There is no room in {root} to build {what}. Free some space (that folder can be "
        "deleted), or set TUTORIAL_OPS_CACHE to a folder on another disk."
    )
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise BuildError(f"{advice} ({error.strerror}.)") from None
    except BuildError as error:
        # The compiler's complaint goes to the same disk, so it may be missing.
        silent = error.log.startswith(NO_LOG)
        unexplained = silent and shutil.disk_usage(root).free < ENOUGH_BYTES
        if not (unexplained or re.search(_NO_ROOM_IN_LOG, error.log)):
            raise
        raise BuildError(advice, error.log) from None


@contextlib.contextmanager
def _locked(folder: Path, progress: Progress) -> Iterator[None]:
    lock = filelock.FileLock(f"{folder}.lock")
    try:
        while not lock.is_locked:
            try:
                lock.acquire(timeout=1)
            except filelock.Timeout:
                progress.tick("waiting for another process to build")
        yield
    finally:
        lock.release(force=True)
