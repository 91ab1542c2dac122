"""`load` and `load_inline`: torch's functions of those names, made fit for a notebook."""

import ctypes
import functools
import os
import re
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tutorial_ops._notes import note
from tutorial_ops.emulator.scanner import code_only
from tutorial_ops.isolation.pickling import import_extension, reloaders
from tutorial_ops.isolation.transport import operator_libraries
from tutorial_ops.toolchain import compilers, driver, registration
from tutorial_ops.toolchain.build_errors import BuildError, label_of
from tutorial_ops.toolchain.extension import Extension, build, is_cuda
from tutorial_ops.toolchain.flags import PathLike, paths, split, strings
from tutorial_ops.toolchain.gpu_tensors import accept_cuda_tensors
from tutorial_ops.toolchain.guarded_launches import guard_launches
from tutorial_ops.toolchain.source_files import read_source
from tutorial_ops.toolchain.targets import emulator_runtime

_modules: dict[Path, types.ModuleType] = {}


@dataclass(frozen=True)
class Loaded:
    """One build of an extension that this process has loaded."""

    extension: Extension
    path: str
    emulated: bool

    @property
    def module(self) -> types.ModuleType | None:
        return _modules.get(Path(self.path))


loaded: dict[str, Loaded] = {}  # by path, so that `diagnose` can build one again with a sanitizer


def load(
    name: str,
    sources: PathLike | Sequence[PathLike],
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
    *,
    sanitize: bool = False,
) -> Any:
    """Compile `.cpp` and `.cu` files into an extension, and load it.

    The arguments are those of `torch.utils.cpp_extension.load`. So is the result: the module, or
    with `is_python_module=False` the path of the library. What differs:

    - Without a usable GPU, `.cu` files are built for the CPU emulator and take CPU tensors.
    - Builds are optimised, and cached by their content. After an edit to a file or to one of its
      headers, the extension loads again under the same name.
    - `BuildError` shows the first errors, each with its file and line.
    - With `sanitize`, the kernels run on the emulator under its sanitizer.
    """
    sources = paths("sources", sources)
    if is_standalone and any(map(is_cuda, sources)) and compilers.why_emulate():
        raise BuildError(
            f"The CPU emulator does not support is_standalone=True. {compilers.why_emulate()} "
            "Pass is_python_module=False instead, and call the library through ctypes."
        )
    if with_sycl or is_standalone or any(path.endswith(".sycl") for path in sources):
        return _leave_to_torch("load", **locals())

    files = _read_files(sources)
    extension = Extension(
        name=_checked_name(name),
        cpp_sources=[text for path, text in files.items() if not is_cuda(path)],
        cuda_sources=[text for path, text in files.items() if is_cuda(path)],
        functions=None,
        **_flags(extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths),
        with_cuda=bool(with_cuda) or any(map(is_cuda, files)),
        is_python_module=is_python_module,
        with_pytorch_error_handling=True,
        use_pch=False,
        no_implicit_headers=True,
        sanitize=sanitize,
        files=files,
    )
    return load_extension(extension, build_directory, verbose)


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    *,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
    sanitize: bool = False,
) -> Any:
    """Compile C++ and CUDA source into an extension, and load it.

    The arguments are those of `torch.utils.cpp_extension.load_inline`. So is the result: the
    module, or with `is_python_module=False` the path of the library. What differs:

    - Without a usable GPU, `cuda_sources` are built for the CPU emulator and take CPU tensors.
    - Builds are optimised, and cached by their content. An edited source loads under the same name.
    - `BuildError` shows the first errors at their lines in the strings given here.
    - The module's `__sources__` holds those strings.
    - With `sanitize`, the kernels run on the emulator under its sanitizer.
    """
    if sycl_sources or with_sycl:  # there is no emulator for Intel's GPUs, and nothing to add
        return _leave_to_torch("load_inline", **locals())

    cuda = strings("cuda_sources", cuda_sources)
    extension = Extension(
        name=_checked_name(name),
        cpp_sources=strings("cpp_sources", cpp_sources),
        cuda_sources=cuda,
        functions=_docstrings(functions),
        **_flags(extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths),
        with_cuda=bool(cuda or with_cuda),
        is_python_module=is_python_module,
        with_pytorch_error_handling=with_pytorch_error_handling,
        use_pch=use_pch,
        no_implicit_headers=no_implicit_headers,
        gil_not_used=gil_not_used,
        sanitize=sanitize,
    )
    return load_extension(extension, build_directory, verbose)


def load_extension(
    extension: Extension, folder: PathLike | None = None, verbose: bool = False
) -> Any:
    """Build `extension` for this machine, in `folder` or else in the cache, and load it."""
    reason = compilers.why_emulate() if extension.with_cuda else None
    if extension.sanitize and extension.with_cuda:
        reason = reason or "The sanitizer is part of it."
    elif extension.sanitize:
        note(f"The sanitizer watches CUDA kernels, and {extension.name!r} has no CUDA source.")
    if reason:
        note(f"The CUDA code of {extension.name!r} runs on the CPU emulator. {reason}")
    root = Path(folder) if folder else None
    path = build(extension, emulate=bool(reason), root=root, verbose=verbose).path
    return _load(extension, path, emulated=bool(reason))


def _leave_to_torch(function: str, /, *, sanitize: bool, **arguments: Any) -> Any:
    """For SYCL or a standalone program, to which there is nothing to add."""
    from torch.utils import cpp_extension

    if sanitize:
        raise ValueError("sanitize=True is for CUDA extensions, not SYCL or is_standalone=True.")
    if not arguments.get("gil_not_used"):
        arguments.pop("gil_not_used", None)  # torch 2.13 does not have it
    return getattr(cpp_extension, function)(**arguments)


def _load(extension: Extension, path: Path, emulated: bool) -> Any:
    if emulated:
        emulator_runtime()
    if emulated and extension.sanitize:
        guard_launches(path, extension.sources)
    what = f"Extension {extension.name!r}"
    library = driver.load(path, what, extension.sources)
    reloaders[str(path)] = functools.partial(_load, extension, path, emulated)
    loaded[str(path)] = Loaded(extension, str(path), emulated)
    if not extension.is_python_module:
        _register(extension.name, path, library, emulated)
        torch.ops.loaded_libraries.add(str(path))
        return str(path)

    if not hasattr(library, f"PyInit_{extension.name}"):
        raise BuildError(f"{what} defines no Python module of that name. {_no_module(extension)}")
    if path not in _modules:
        _modules[path] = _import(extension.name, path)
        if emulated and extension.sanitize and torch.cuda.is_available():
            accept_cuda_tensors(_modules[path])
    _register(extension.name, path, library, emulated)
    module: Any = _modules[path]
    module.__sources__ = (*extension.cpp_sources, *extension.cuda_sources)
    return module


def _no_module(extension: Extension) -> str:
    code = "\n".join(map(code_only, extension.sources.values()))
    names = re.findall(r"\b(?:PyInit_|PYBIND11_MODULE\s*\(\s*)(\w+)", code)
    if others := [n for n in names if n not in ("TORCH_EXTENSION_NAME", extension.name)]:
        return f"Its source calls the module {others[0]}, so pass name={others[0]!r}."
    start = "Pass functions=[...], or write" if extension.files is None else "Write"
    return (
        f"{start} PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or for TORCH_LIBRARY alone pass "
        "is_python_module=False."
    )


def _register(name: str, path: Path, library: ctypes.CDLL, emulated: bool) -> None:
    if registration.register(name, library, emulated):
        operator_libraries.pop(name, None)  # the latest is to be loaded last
        operator_libraries[name] = str(path)


def _import(name: str, path: Path) -> types.ModuleType:
    # Python and pybind11 both remember modules by their full name, so each build gets its own.
    # Only the last part has to match the library's PyInit function.
    try:
        module = import_extension(f"{path.stem.replace('-', '_')}.{name}", str(path))
    except ImportError as error:
        advice = " Give the class py::module_local(), so that each build has its own."
        raise BuildError(
            f"Extension {name!r} compiled, but did not load: {error}"
            + advice * ("already registered" in str(error))
        ) from None
    module.__name__ = name
    return module


def _checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise ValueError(f"name must be a C++ identifier, such as 'my_extension', not {name!r}.")
    return name


def _flags(
    cflags: Sequence[str] | None,
    cuda_cflags: Sequence[str] | None,
    ldflags: Sequence[str] | None,
    include_paths: Sequence[PathLike] | None,
) -> dict[str, Any]:
    """The fields of `Extension` that come from the `extra_` arguments."""
    return {
        "cflags": split("extra_cflags", cflags),
        "cuda_cflags": split("extra_cuda_cflags", cuda_cflags),
        "ldflags": split("extra_ldflags", ldflags),
        "include_paths": paths("extra_include_paths", include_paths),
    }


def _read_files(files: Sequence[str]) -> dict[str, str]:
    if not files:
        raise ValueError("sources must name at least one .cpp or .cu file.")
    for path in files:
        if re.search(r"[\n;{]", path) and not os.path.exists(path):
            raise ValueError("sources must be the paths of files. For code, use load_inline.")
    return {label_of(path): read_source(path) for path in files}


def _docstrings(functions: str | Sequence[str] | Mapping[str, str] | None) -> dict[str, str] | None:
    if functions is None:
        return None
    if isinstance(functions, Mapping):
        return dict(functions)
    return {function: function for function in strings("functions", functions)}
