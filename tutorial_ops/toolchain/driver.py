"""The one compiler driver. Every library that the package builds goes through `build`.

A caller lists its files as `Unit`s, each with the compiler from `host`, `emulated` or `gpu`, and
adds only the flags that are its own.
"""

import contextlib
import ctypes
import math
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tutorial_ops import emulator
from tutorial_ops.toolchain import compilers, precompiled
from tutorial_ops.toolchain.build_errors import BuildError, Sources, load_error
from tutorial_ops.toolchain.cache import OUTPUT, Entry, cached, find
from tutorial_ops.toolchain.workspace import Workspace

TORCH = Path(torch.__file__).parent
TORCH_STANDARD = "-std=c++17" if torch.__version__.startswith("2.11.") else "-std=c++20"
# For a file that includes torch's headers. Ours come first, since two of them wrap torch's.
TORCH_HEADERS = (f"-I{Path(__file__).with_name('include')}", "-isystem", str(TORCH / "include"))
TORCH_LIBRARIES = (f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu")
# For a file that includes CUDA's headers, where there is no GPU.
EMULATOR_HEADERS = ("-DTUTORIAL_OPS_EMULATOR", f"-I{emulator.FOLDER / 'include'}")


class Tool(NamedTuple):
    """A compiler or a linker, with its flags."""

    program: Sequence[str]
    version: str
    flags: Sequence[str]


class Unit(NamedTuple):
    """One file to compile: `text` under the name `file`, or with no text the file at that path.

    `headers` are written beside it, by name.
    """

    tool: Tool
    file: str
    text: str | None = None
    headers: Mapping[str, str] = {}


def host(*flags: str) -> Tool:
    """The C++ compiler."""
    cxx = compilers.cxx()
    return Tool(cxx.command, cxx.version, ["-fPIC", *cxx.isolating_flags, *flags])


def emulated(*flags: str, sanitize: bool = False) -> Tool:
    """The C++ compiler, for CUDA source that has been through `emulator.translate`."""
    clang = compilers.cxx().is_clang
    own = ["-include", "emulator/device.h", "-fno-strict-aliasing", "-fwrapv", "-U_FORTIFY_SOURCE"]
    # The C library's assert would abort.
    own += ["-D__assert_fail=emulator_assert_fail", "-D__assert_rtn=emulator_apple_assert_fail"]
    # A lane may shuffle a variable that only another lane has set, which clang would assume away.
    own += ["-ftrivial-auto-var-init=pattern"] if clang else []
    # It would also drop a kernel that is launched with a null pointer, where a GPU faults.
    own += ["-fno-delete-null-pointer-checks"] if clang else []
    checks = "-fsanitize=bounds,alignment,integer-divide-by-zero"
    watched = [*access_hook_flags(clang=clang), checks, "-fno-omit-frame-pointer"]
    watched += ["-gdwarf-4", "-g1"]  # lines, without the types, which in PyTorch take long
    return host(*own, *flags, *EMULATOR_HEADERS, *(watched if sanitize else []), "-x", "c++")


def access_hook_flags(*, clang: bool) -> tuple[str, ...]:
    """Make the compiler call a hook, such as `__asan_load4_noabort`, before each access.

    This is AddressSanitizer's instrumentation without its runtime. ThreadSanitizer's would not do:
    g++ omits it where a struct is passed or returned, as in `y[i] = __float2half(v)`. Nothing is
    optimised, since that would merge, move and drop accesses.
    """
    settings = ["instrumentation-with-call-threshold=0", "stack=0", "globals=0"]
    if not clang:
        return ("-O0", "-fsanitize=kernel-address", *(f"--param=asan-{s}" for s in settings))
    # clang refuses kernel-address for macOS. With -Xclang it takes `address`, and links no runtime.
    settings += ["opt-same-temp=0", "guard-against-version-mismatch=0"]
    return (
        *("-O0", "-Xclang", "-fsanitize=address", "-Xclang", "-fsanitize-recover=address"),
        *(word for setting in settings for word in ("-mllvm", f"-asan-{setting}")),
    )


def gpu(*flags: str) -> Tool:
    """nvcc, told to use the same host compiler as everything else."""
    nvcc, cxx = compilers.nvcc(), compilers.cxx()
    program = [nvcc.path, "-ccbin", cxx.program, "-Wno-deprecated-gpu-targets"]
    return Tool(program, nvcc.version + cxx.version, ["-Xcompiler", ",".join(host().flags), *flags])


def linker(*flags: str, sanitize: bool = False) -> Tool:
    if sys.platform == "darwin":
        return host("-undefined", "dynamic_lookup", *flags)
    # g++ leaves the first three for a sanitizer to intercept. The emulator's replay mutes the rest.
    wrapped = ("memcpy", "memmove", "memset", "printf", "puts", "putchar") if sanitize else ()
    return host(*flags, *(f"-Wl,--wrap={name}" for name in wrapped))


def build(
    name: str,
    units: Sequence[Unit],
    link: Tool,
    *,
    prepare: Callable[[Workspace], Any] = lambda workspace: None,
    root: Path | None = None,
    use_pch: bool = False,
    **options: Any,
) -> Entry:
    """Compile the units side by side and link them into a library, unless the cache has it.

    `prepare` runs first, and returns the entry's details. With `use_pch`, torch's headers are
    precompiled without waiting for a second build. The other options are those of `cached`.
    """

    def run(workspace: Workspace) -> Any:
        for unit in units:
            for header, text in unit.headers.items():
                workspace.write(header, text)
        details, pending = prepare(workspace), {}
        for stem, unit in objects.items():
            if unit.text is not None:
                workspace.write(unit.file, unit.text)
            if entry := find("object", unit, root):
                shutil.copyfile(entry.path, workspace.path / f"{stem}.o")
                workspace.write(f"{stem}.d", entry.details)
            else:
                pending[stem] = unit

        def keep(stem: str) -> None:
            if len(units) > 1:
                _keep_object(workspace, stem, objects[stem], root)

        _compile(workspace, pending, keep, root, use_pch)
        inputs = [f"{stem}.o" for stem in objects]
        workspace.run([*link.program, "-shared", *inputs, *link.flags, "-o", OUTPUT])
        return details

    objects = {f"unit{index}": unit for index, unit in enumerate(units)}
    return cached(name, [units, link], run, root=root, **options)


def _compile(
    workspace: Workspace,
    units: Mapping[str, Unit],
    keep: Callable[[str], None],
    root: Path | None,
    use_pch: bool,
) -> None:
    """Make an object of each unit, and call `keep` for it even if a later one fails."""

    def run(first_flags: Mapping[str, Sequence[str]]) -> None:
        commands = [
            [*program, *first_flags.get(stem, ()), *flags, "-MMD", "-c", file, "-o", f"{stem}.o"]
            for stem, ((program, _, flags), file, *_) in units.items()
        ]
        workspace.run(*commands, done=lambda index: keep([*units][index]))

    wanted = {stem: header for stem in units if (header := _precompilable(units[stem], root))}
    made = precompiled.obtain([*wanted.values()], now=use_pch, verbose=workspace.verbose)
    try:
        with contextlib.ExitStack() as stack:
            loans = {
                stem: stack.enter_context(precompiled.lent(made[header.folder], workspace, stem))
                for stem, header in wanted.items()
                if header.folder in made
            }
            run(loans)
    except BuildError as error:
        if not (made and precompiled.is_to_blame(error)):
            raise
        for header in wanted.values():
            header.discard()
        run({})


def _precompilable(unit: Unit, root: Path | None) -> precompiled.Header | None:
    program, version, flags = unit.tool
    if unit.text is None or program != compilers.cxx().command:  # nvcc precompiles nothing
        return None
    return precompiled.header_for(unit.text, unit.headers, [*program, *flags], version, root)


def _keep_object(workspace: Workspace, stem: str, unit: Unit, root: Path | None) -> None:
    """Cache one compiled file of several, so that editing another leaves this one alone."""

    def copy(destination: Workspace) -> str:
        shutil.copyfile(workspace.path / f"{stem}.o", destination.path / OUTPUT)
        return "".join(workspace.read(listing.name) for listing in workspace.listings(stem))

    cached(
        "object",
        unit,
        copy,
        what=unit.file,
        quiet_for=math.inf,
        inputs=workspace.included_files(stem),
        read_since=workspace.begun,
        root=root,
    )


def preprocess(workspace: Workspace, tool: Tool, text: str) -> str:
    workspace.write("source.cu", text)
    workspace.run([*tool.program, *tool.flags, "-E", "source.cu", "-o", "source.ii"])
    return workspace.read("source.ii")


def load(path: Path, what: str, sources: Sources | None = None) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise load_error(what, error, sources or {}) from None
