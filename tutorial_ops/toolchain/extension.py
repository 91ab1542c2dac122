"""Build a PyTorch extension with the files and flags that torch's own `load_inline` would use.

The commands are run directly, because torch's builder can neither be interrupted cleanly nor say
which headers a build read, and it takes the emulator's source for a request for a CUDA toolkit.
"""

import math
import os
import shutil
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from tutorial_ops import emulator
from tutorial_ops.toolchain import compilers
from tutorial_ops.toolchain.cache import OUTPUT, Entry, cached, find
from tutorial_ops.toolchain.diagnostics import labelled
from tutorial_ops.toolchain.workspace import Workspace

INCLUDE = Path(__file__).with_name("include")

# Those of torch.utils.cpp_extension.COMMON_NVCC_FLAGS. Kept, so that source which builds here
# builds with torch's load_inline too.
HALF_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
)

_ARCHITECTURE_OPTIONS = ("arch", "gencode", "gpu-architecture", "generate-code")
_FILES = {"main": "main.cpp", "cuda": "cuda.cu"}
TORCH = Path(torch.__file__).parent
STANDARD = "-std=c++17" if torch.__version__.startswith("2.11.") else "-std=c++20"


@dataclass(frozen=True)
class Extension:
    """What `load_inline` was asked to build, with the defaults filled in."""

    name: str
    cpp_sources: Sequence[str]
    cuda_sources: Sequence[str]
    functions: Mapping[str, str] | None  # name: docstring
    cflags: Sequence[str]
    cuda_cflags: Sequence[str]
    ldflags: Sequence[str]
    include_paths: Sequence[str]
    with_cuda: bool
    is_python_module: bool
    with_pytorch_error_handling: bool
    use_pch: bool
    no_implicit_headers: bool
    gil_not_used: bool = False

    @property
    def sources(self) -> dict[str, str]:
        """Each string by the name that error messages give it."""
        bindings = {"functions": _bindings(self)} if self.functions is not None else {}
        return {
            **_labels("cpp_sources", self.cpp_sources),
            **_labels("cuda_sources", self.cuda_sources),
            **bindings,
        }


def build(extension: Extension, *, emulate: bool, root: Path | None, verbose: bool) -> Entry:
    """Compile and link `extension`, unless the cache has it."""
    cxx = compilers.cxx()
    texts = {"main": main_file(extension)}
    versions = [cxx.version, sysconfig.get_config_var("SOABI")]
    host = [*cxx.command, *common_flags(extension), "-fPIC", *cxx.isolating_flags]
    libraries = ["-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python"]

    if extension.with_cuda and emulate:
        host += emulator.HOST_FLAGS
    elif extension.with_cuda:
        nvcc = compilers.nvcc()
        versions.append(nvcc.version)
        host += [flag for path in nvcc.include_paths for flag in ("-isystem", path)]
        libraries += ["-lc10_cuda", "-ltorch_cuda", *_cuda_runtime(nvcc)]

    main = [*host, *extension.cflags]
    commands = {"main": [*main, "-MMD", "-c", "main.cpp", "-o", "main.o"]}
    if extension.cuda_sources:
        texts["cuda"] = cuda_file(extension, emulate=emulate)
        if emulate:
            flags = [*emulator.device_flags(clang=cxx.is_clang), *HALF_FLAGS]
            flags += _portable(extension.cuda_cflags)
            if not (extension.is_python_module or "TORCH_LIBRARY" in "".join(texts.values())):
                flags.append("-DEMULATOR_CALLED_FROM_C")  # by ctypes, which cannot take exceptions
            device = [*host, *flags, "-x", "c++"]
        else:
            device = [*nvcc.command(), *nvcc_flags(extension), *_architectures(extension)]
        commands["cuda"] = [*device, "-MMD", "-c", "cuda.cu", "-o", "cuda.o"]
    link = [
        *(*cxx.command, *compilers.SHARED_FLAGS, *(f"{unit}.o" for unit in commands)),
        *(*extension.ldflags, f"-L{TORCH / 'lib'}", *libraries, "-o", OUTPUT),
    ]

    # Each file is also cached compiled, so that editing the CUDA leaves the C++ alone.
    keys = {unit: [texts[unit], commands[unit], versions] for unit in commands}

    def run(workspace: Workspace) -> None:
        pending = {}
        for unit, command in commands.items():
            workspace.write(_FILES[unit], texts[unit])
            if not _reuse_object(workspace, unit, keys[unit], root):
                pending[unit] = command
        if "main" in pending and extension.use_pch and not extension.no_implicit_headers:
            header = _precompiled_header(main, versions, verbose)
            pending["main"] = [*pending["main"], "-include", header]
        workspace.run(*pending.values())
        for unit in pending:
            _keep_object(workspace, unit, keys[unit], root)
        workspace.run(link)

    return cached(
        extension.name,
        [keys, link],
        run,
        what=f"extension {extension.name!r}",
        sources=extension.sources,
        inputs=[path for path in map(Path, extension.ldflags) if _is_input(path)],
        root=root,
        verbose=verbose,
    )


def _reuse_object(workspace: Workspace, unit: str, key: object, root: Path | None) -> bool:
    if entry := find("object", key, root):
        shutil.copyfile(entry.path, workspace.path / f"{unit}.o")
        workspace.write(f"{unit}.d", entry.details)
    return entry is not None


def _keep_object(workspace: Workspace, unit: str, key: object, root: Path | None) -> None:
    def copy(destination: Workspace) -> str:
        shutil.copyfile(workspace.path / f"{unit}.o", destination.path / OUTPUT)
        return workspace.read(f"{unit}.d")

    headers = workspace.included_files(unit)
    cached(
        "object", key, copy, what=unit, sources={}, quiet_for=math.inf, inputs=headers, root=root
    )


def main_file(extension: Extension) -> str:
    text = "" if extension.no_implicit_headers else "#include <torch/extension.h>\n"
    for label, source in _labels("cpp_sources", extension.cpp_sources).items():
        text += labelled(label, source)
    if extension.functions is not None:
        header = "Exceptions.h" if extension.with_pytorch_error_handling else "utils/pybind.h"
        text += labelled("main.cpp", f"#include <torch/csrc/{header}>")
        text += labelled("functions", _bindings(extension))
    return text


def cuda_file(extension: Extension, *, emulate: bool) -> str:
    implicit = (
        () if extension.no_implicit_headers else ("torch/types.h", "cuda.h", "cuda_runtime.h")
    )
    text = "".join(f"#include <{header}>\n" for header in implicit)
    if emulate:
        text += "#include <emulator/aten.h>\n"
    for label, source in _labels("cuda_sources", extension.cuda_sources).items():
        text += labelled(label, emulator.translate(source) if emulate else source)
    return text


def common_flags(extension: Extension) -> list[str]:
    """Flags for both compilers. The caller's come later, and so can override the -O and -std."""
    system = [
        TORCH / "include",
        TORCH / "include/torch/csrc/api/include",
        sysconfig.get_path("include", scheme="posix_prefix"),
    ]
    return [
        f"-DTORCH_EXTENSION_NAME={extension.name}",
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        *(f"-I{path}" for path in [*extension.include_paths, INCLUDE]),
        *(flag for path in system for flag in ("-isystem", str(path))),
        STANDARD,
        "-O2",
    ]


def nvcc_flags(extension: Extension) -> list[str]:
    """All but the architecture."""
    own = extension.cuda_cflags
    # nvcc refuses to be given either of these twice.
    overridden = tuple(name for name in ("-O", "-std") if any(f.startswith(name) for f in own))
    common = [flag for flag in common_flags(extension) if not flag.startswith(overridden)]
    host = ",".join(["-fPIC", *compilers.cxx().isolating_flags])
    return [*common, *HALF_FLAGS, "--expt-relaxed-constexpr", "-Xcompiler", host, *own]


def _labels(keyword: str, sources: Sequence[str]) -> dict[str, str]:
    if len(sources) == 1:
        return {keyword: sources[0]}
    return {f"{keyword}[{index}]": source for index, source in enumerate(sources)}


def _bindings(extension: Extension) -> str:
    option = ", pybind11::mod_gil_not_used()" * extension.gil_not_used
    lines = [f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m{option}) {{"]
    for name, docstring in (extension.functions or {}).items():
        wrap = "torch::wrap_pybind_function" * extension.with_pytorch_error_handling
        text = docstring.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'  m.def("{name}", {wrap}({name}), "{text}");')
    return "\n".join([*lines, "}"])


def _portable(nvcc_flags: Sequence[str]) -> list[str]:
    """Keep the flags that change what the source means. The rest are about a GPU's code."""
    kept = []
    for flag, following in zip(nvcc_flags, [*nvcc_flags[1:], ""], strict=False):
        if flag in ("-D", "-U", "-I", "-isystem", "-include"):
            kept += [flag, following]
        elif flag.startswith(("-D", "-U", "-I", "-std=", "--std=")):
            kept.append(flag)
    return kept


def _architectures(extension: Extension) -> list[str]:
    """As in torch: the caller's flags, or else TORCH_CUDA_ARCH_LIST, or else the visible GPUs."""
    if any(flag.lstrip("-").startswith(_ARCHITECTURE_OPTIONS) for flag in extension.cuda_cflags):
        return []
    if os.environ.get("TORCH_CUDA_ARCH_LIST", "native") not in ("", "native"):
        from torch.utils.cpp_extension import _get_cuda_arch_flags  # slow to import

        return _get_cuda_arch_flags()
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return sorted({flag for each in capabilities for flag in compilers.architecture_flags(each)})


def _cuda_runtime(nvcc: compilers.Nvcc) -> list[str]:
    # By its full name, because pip's wheel has no libcudart.so for -lcudart to find.
    found = [Path(path, f"libcudart.so.{nvcc.release[0]}") for path in nvcc.library_paths]
    for library in filter(Path.exists, found):
        return [str(library), f"-L{library.parent}", f"-Wl,-rpath,{library.parent}"]
    return ["-lcudart"]


def _precompiled_header(command: Sequence[str], versions: Sequence[str], verbose: bool) -> str:
    """Return a header beside which the compiler finds torch/extension.h already compiled."""

    def run(workspace: Workspace) -> None:
        workspace.write("torch.h", "#include <torch/extension.h>\n")
        workspace.run([*shared, "-x", "c++-header", "torch.h", "-MMD", "-o", "torch.h.gch"])
        workspace.write(OUTPUT, "")

    shared = [flag for flag in command if not flag.startswith("-DTORCH_EXTENSION_NAME=")]
    what = "the precompiled torch/extension.h"
    entry = cached("header", [shared, versions], run, what=what, sources={}, verbose=verbose)
    return str(entry.path.with_name("torch.h"))


def _is_input(path: Path) -> bool:
    return path.is_absolute() and path.is_file()
