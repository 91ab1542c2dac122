"""Build torch-free CUDA source into a library with one launcher for each kernel."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from tutorial_ops.toolchain import driver, flags
from tutorial_ops.toolchain.arguments import Parameter
from tutorial_ops.toolchain.build_errors import labelled
from tutorial_ops.toolchain.kernel_declarations import KEEP_MARKER, Declaration, find_kernels
from tutorial_ops.toolchain.source_files import SourceFiles
from tutorial_ops.toolchain.targets import Function, Target
from tutorial_ops.toolchain.workspace import Workspace

LABEL = "source"

LAUNCHER = Path(__file__).with_name("launcher.cuh")


class _Export(ctypes.Structure):
    """`Export` of launcher.cuh."""

    _fields_ = (
        ("launch", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("count", ctypes.c_int),
    )


class KernelSource:
    """The string that `load_kernels` was given, with its flags and its headers."""

    def __init__(self, text: str, nvcc_flags: Sequence[str] = ()) -> None:
        self.text = text
        self.files = SourceFiles({LABEL: text}, flags.for_preprocessor(nvcc_flags))
        self.flags = flags.without(nvcc_flags, "-include")


class Library:
    """Every plain kernel of `source` or, given an `instance` of a template, only that."""

    def __init__(self, source: KernelSource, target: Target, instance: str | None = None) -> None:
        self.sources = source.files.sources
        what = f"{f'kernel {instance}' if instance else 'the kernels'} for {target.description}"
        compiler, link = target.tools(source.flags)
        own, headers = source.files.rewritten(target.prepare)
        # The launcher comes first, where the source's macros (`#define count 4`) cannot reach it.
        launcher = labelled(LAUNCHER.name, target.prepare(LAUNCHER.read_text(encoding="utf-8")))

        def names(declarations: dict[str, Declaration]) -> list[str]:
            return [instance] if instance else plain_kernels(declarations)

        def write_exports(workspace: Workspace) -> dict[str, Declaration]:
            preprocessed = driver.preprocess(workspace, compiler, KEEP_MARKER + own)
            declarations = find_kernels(preprocessed, self.sources)
            workspace.write("exports.h", exports(names(declarations), declarations))
            return declarations

        # The instance is named in the text so that each has its own entry in the cache.
        text = f'{launcher}{own}#include "exports.h"  // {instance!r}\n'
        entry = driver.build(
            "kernels",
            [driver.Unit(compiler, "kernels.cu", text, headers)],
            link,
            prepare=write_exports,
            what=what,
            sources=self.sources,
            quiet_for=target.quiet_for,
        )
        self.path = entry.path
        self.declarations: dict[str, Declaration] = entry.details
        self._handle = driver.load(entry.path, what, self.sources)
        self._handle.tutorial_ops_error_string.restype = ctypes.c_char_p
        exported = enumerate(names(self.declarations))
        self.functions = {name: self._function(index, name) for index, name in exported}

    def _function(self, index: int, name: str) -> Function:
        export = _Export()
        self._handle[f"tutorial_ops_kernel_{index}"](ctypes.byref(export))
        declaration = self.declarations[name.partition("<")[0]]
        # The names of one overload, or of a parameter pack, would mislabel the arguments.
        trusted = not declaration["overloaded"] and len(declaration["parameters"]) == export.count
        names = declaration["parameters"] if trusted else []
        parameters = export.parameters[: export.count]
        error_string = self._handle.tutorial_ops_error_string
        return Function(
            name, export.launch, parameters, names, self.path, self.sources, error_string
        )


def plain_kernels(declarations: dict[str, Declaration]) -> list[str]:
    """Those whose name alone picks out one function."""
    return [name for name, d in declarations.items() if not (d["template"] or d["overloaded"])]


def exports(names: Sequence[str], declarations: dict[str, Declaration] | None = None) -> str:
    def address(name: str) -> str:
        known = declarations[name].get("type") if declarations and name in declarations else None
        return f"static_cast<{known}>(&::{name})" if known else f"&::{name}"

    text = "".join(f"TUTORIAL_OPS_EXPORT({i}, {address(name)})\n" for i, name in enumerate(names))
    return labelled("the kernel's name", text)
