"""Build a PyTorch extension with the files and flags that torch's own loaders would use.

The commands are run directly, because torch's builder can neither be interrupted cleanly nor say
which headers a build read, and it takes the emulator's source for a request for a CUDA toolkit.
"""

import functools
import hashlib
import os
import re
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from tutorial_ops import emulator
from tutorial_ops.emulator.scanner import code_only
from tutorial_ops.toolchain import compilers, driver, flags
from tutorial_ops.toolchain.build_errors import labelled
from tutorial_ops.toolchain.cache import Entry
from tutorial_ops.toolchain.driver import Unit
from tutorial_ops.toolchain.source_files import SourceFiles

# Those of torch.utils.cpp_extension.COMMON_NVCC_FLAGS. Kept, so that source which builds here
# builds with torch's load_inline too.
HALF_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
)


@dataclass(frozen=True)
class Extension:
    """What `load` or `load_inline` was asked to build, with the defaults filled in."""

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
    sanitize: bool = False
    # The text of each file that `load` was given, by its path. It is None for `load_inline`.
    files: Mapping[str, str] | None = None

    @functools.cached_property
    def cpp_units(self) -> dict[str, SourceFiles]:
        """What each run of the C++ compiler reads, by the name of the file that it is given."""
        strings = {"main.cpp": _labels("cpp_sources", self.cpp_sources)}
        return self._units(strings, self.cflags, cuda=False)

    @functools.cached_property
    def cuda_units(self) -> dict[str, SourceFiles]:
        """The same for nvcc, or for the emulator."""
        strings = {"cuda.cu": _labels("cuda_sources", self.cuda_sources)}
        own = flags.for_preprocessor(self.cuda_cflags)
        return self._units(strings if self.cuda_sources else {}, own, cuda=True)

    def _units(
        self, roots: dict[str, dict[str, str]], own_flags: Sequence[str], *, cuda: bool
    ) -> dict[str, SourceFiles]:
        if self.files is not None:
            roots = {_unit_name(p): {p: t} for p, t in self.files.items() if is_cuda(p) == cuda}
        search = [*(f"-I{path}" for path in self.include_paths), *own_flags]
        return {name: SourceFiles(texts, search) for name, texts in roots.items()}

    @property
    def sources(self) -> dict[str, str]:
        """Each string, file and header by its label, which error messages give."""
        units = [*self.cpp_units.values(), *self.cuda_units.values()]
        bindings = {"functions": _bindings(self)} if self.functions is not None else {}
        return {label: text for unit in units for label, text in unit.sources.items()} | bindings


def is_cuda(path: str) -> bool:
    return path.endswith((".cu", ".cuh"))


def build(extension: Extension, *, emulate: bool, root: Path | None, verbose: bool) -> Entry:
    """Compile and link `extension`, unless the cache has it."""
    sanitize = extension.sanitize and emulate
    ldflags = flags.without_cuda_libraries(extension.ldflags) if emulate else extension.ldflags
    libraries = [*driver.TORCH_LIBRARIES, "-ltorch", "-ltorch_python"]
    if extension.with_cuda and not emulate:
        libraries += ["-lc10_cuda", "-ltorch_cuda", *_cuda_runtime(compilers.nvcc())]

    compiler = _cpp_compiler(extension, emulate=emulate)
    units = [
        Unit(compiler, name, *main_file(extension, name, emulate=emulate))
        for name in extension.cpp_units
    ]
    for name in extension.cuda_units:
        compiler = (
            driver.emulated(*_emulator_flags(extension), sanitize=sanitize)
            if emulate
            else driver.gpu(*nvcc_flags(extension), *_architectures(extension))
        )
        units.append(Unit(compiler, name, *cuda_file(extension, name, emulate=emulate)))
    if sanitize:  # of an inline function's copies the linker keeps the first, which must be watched
        units.sort(key=lambda unit: not is_cuda(unit.file))
    return driver.build(
        extension.name,
        units,
        driver.linker(*ldflags, *libraries, sanitize=sanitize),
        what=f"extension {extension.name!r}",
        sources=extension.sources,
        inputs=flags.linked_files(extension.ldflags),
        root=root,
        use_pch=extension.use_pch,
        verbose=verbose,
    )


def main_file(
    extension: Extension, name: str = "main.cpp", *, emulate: bool = False
) -> tuple[str, dict[str, str]]:
    """The text of a C++ unit, and the headers that go beside it."""
    own, headers = extension.cpp_units[name].rewritten(_host_code(extension) if emulate else str)
    text = "" if extension.no_implicit_headers else "#include <torch/extension.h>\n"
    text += _host_header(extension) * emulate + own
    if extension.functions is not None:
        header = "Exceptions.h" if extension.with_pytorch_error_handling else "utils/pybind.h"
        text += labelled("main.cpp", f"#include <torch/csrc/{header}>")
        text += labelled("functions", _bindings(extension))
    return text, headers


def cuda_file(
    extension: Extension, name: str = "cuda.cu", *, emulate: bool
) -> tuple[str, dict[str, str]]:
    """The text of a CUDA unit, and the headers that go beside it."""
    implicit = (
        () if extension.no_implicit_headers else ("torch/types.h", "cuda.h", "cuda_runtime.h")
    )
    text = "".join(f"#include <{header}>\n" for header in implicit)
    if emulate:
        text += "#include <emulator/aten.h>\n" + _host_header(extension)
    own, headers = extension.cuda_units[name].rewritten(
        (lambda source: emulator.translate(_host_code(extension)(source))) if emulate else str
    )
    return text + own, headers


def _host_code(extension: Extension) -> Callable[[str], str]:
    return functools.partial(emulator.translate_host, sanitize=extension.sanitize)


def _host_header(extension: Extension) -> str:
    """Declares what `_host_code` puts in."""
    return f"#include <emulator/{'guarded' if extension.sanitize else 'host'}.h>\n"


def _cpp_compiler(extension: Extension, *, emulate: bool) -> driver.Tool:
    options = common_flags(extension)
    if extension.with_cuda and emulate:
        options += driver.EMULATOR_HEADERS
    elif extension.with_cuda:
        options += [flag for path in compilers.nvcc().include_paths for flag in ("-isystem", path)]
    options += flags.without(extension.cflags, "-include")
    if emulate:
        options = flags.toolkit_last(options)
    return driver.host(*options)


def common_flags(extension: Extension) -> list[str]:
    """Flags for both compilers. The caller's come later, and so can override the -O and -std."""
    system = [
        driver.TORCH / "include/torch/csrc/api/include",
        sysconfig.get_path("include", scheme="posix_prefix"),
    ]
    return [
        f"-DTORCH_EXTENSION_NAME={extension.name}",
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        *(f"-I{path}" for path in extension.include_paths),
        *driver.TORCH_HEADERS,
        *(flag for path in system for flag in ("-isystem", str(path))),
        driver.TORCH_STANDARD,
        "-O2",
    ]


def nvcc_flags(extension: Extension) -> list[str]:
    """All but the architecture."""
    defaults = [*common_flags(extension), *HALF_FLAGS, "--expt-relaxed-constexpr"]
    return flags.overriding(defaults, flags.without(extension.cuda_cflags, "-include"))


def _unit_name(path: str) -> str:
    """A name for the copy of a file, which differs from that of a namesake in another folder."""
    stem = re.sub(r"\W", "_", Path(path).stem[:64], flags=re.ASCII)
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
    return f"{stem}-{digest}{'.cu' if is_cuda(path) else '.cpp'}"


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


def _emulator_flags(extension: Extension) -> list[str]:
    kept = [*flags.toolkit_last(common_flags(extension)), *HALF_FLAGS]
    kept += ["-DEMULATOR_GUARDS_TENSORS"] * extension.sanitize
    code = map(code_only, extension.sources.values())
    if not (extension.is_python_module or any("TORCH_LIBRARY" in text for text in code)):
        kept.append("-DEMULATOR_CALLED_FROM_C")  # by ctypes, which cannot take exceptions
    return kept + flags.without(flags.for_emulator(extension.cuda_cflags), "-include")


def _architectures(extension: Extension) -> list[str]:
    """As in torch: the caller's flags, or else TORCH_CUDA_ARCH_LIST, or else the visible GPUs."""
    if flags.names_an_architecture(extension.cuda_cflags):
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
