"""The two places where a torch-free kernel can run. Each knows how to build and how to launch."""

import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tutorial_ops import emulator
from tutorial_ops.toolchain import compilers, driver
from tutorial_ops.toolchain.arguments import Parameter, Shape
from tutorial_ops.toolchain.build_errors import Sources, label_of, place, quote
from tutorial_ops.toolchain.device_variables import with_variables_listed
from tutorial_ops.toolchain.driver import Tool, Unit
from tutorial_ops.toolchain.flags import for_emulator, names_an_architecture, overriding

Addresses = ctypes.Array[ctypes.c_void_p]  # of a launch's arguments

# The public way makes a Stream object, which takes as long as the rest of a launch.
_current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
    lambda index: torch.cuda.current_stream(torch.device("cuda", index)).cuda_stream
)


@dataclass(frozen=True)
class Function:
    """One compiled kernel."""

    name: str
    launcher: int
    parameters: Sequence[Parameter]
    parameter_names: Sequence[str]  # empty if they are not known
    library: Path
    sources: Sources
    error_string: Callable[[int], bytes]

    @functools.cached_property
    def call(self) -> Callable[[bytes, Addresses], int]:
        return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(self.launcher)


@dataclass(frozen=True)
class Emulator:
    sanitize: bool

    description = "the CPU emulator"
    quiet_for = 3.0  # seconds. A build that ends sooner is not worth a line in the notebook.

    def prepare(self, source: str) -> str:
        emulator_runtime()
        return emulator.translate(with_variables_listed(source))

    def tools(self, nvcc_flags: Sequence[str]) -> tuple[Tool, Tool]:
        """The compiler and the linker. As in nvcc, a kernel has no variable-length array."""
        flags = "-std=c++17", "-O2", "-fvisibility=hidden", "-Werror=vla"
        compiler = driver.emulated(*flags, *for_emulator(nvcc_flags), sanitize=self.sanitize)
        return compiler, driver.linker(sanitize=self.sanitize)

    def launch(
        self,
        function: Function,
        shape: Shape,
        addresses: Addresses,
        args: Sequence[Any],
        traces: list[emulator.Trace] | None = None,
    ) -> int:
        names, pointers = dict(enumerate(function.parameter_names)), []
        for position, parameter in enumerate(function.parameters):
            if parameter.is_pointer:
                tensor = args[position]
                item_size = parameter.size or (1 if tensor is None else tensor.element_size())
                name = names.get(position) or f"(argument {position + 1})"
                pointers.append(emulator.Pointer(position, name, tensor, item_size))
        configuration = ctypes.create_string_buffer(shape.configuration())
        return emulator_runtime().run(
            function.name,
            function.launcher,
            configuration,
            addresses,
            pointers,
            sanitize=self.sanitize,
            locate=functools.partial(source_line, function.library, function.sources),
            find_line=functools.partial(innermost_line, function.library, function.sources),
            traces=traces,
        )


@dataclass(frozen=True)
class Gpu:
    device: torch.device

    description = "the GPU"
    quiet_for = 0.0

    def prepare(self, source: str) -> str:
        return with_variables_listed(source)

    def tools(self, nvcc_flags: Sequence[str]) -> tuple[Tool, Tool]:
        if names_an_architecture(nvcc_flags):
            return nvcc_tools(nvcc_flags)
        capability = torch.cuda.get_device_capability(self.device)
        return nvcc_tools([*compilers.architecture_flags(capability), *nvcc_flags])

    def launch(self, function: Function, shape: Shape, addresses: Addresses, args: object) -> int:
        index = self.device.index
        configuration = shape.configuration(_current_stream(index), index)
        if torch.cuda.current_device() == index:
            return function.call(configuration, addresses)
        # The launcher makes the tensors' device current, and this puts the caller's back.
        with torch.cuda.device(self.device):
            return function.call(configuration, addresses)


Target = Emulator | Gpu


def nvcc_tools(nvcc_flags: Sequence[str]) -> tuple[Tool, Tool]:
    """The compiler and the linker. The flags include the architecture."""
    flags = overriding(["-std=c++17", "-O3", "-lineinfo", "--expt-relaxed-constexpr"], nvcc_flags)
    libraries = [f"-L{path}" for path in compilers.nvcc().library_paths]
    return driver.gpu(*flags, "-Xcompiler", "-fvisibility=hidden"), driver.gpu(*libraries)


@functools.cache
def emulator_runtime() -> emulator.Runtime:
    """Build and load the runtime that all emulated code in this process shares."""
    text = "".join(f'#include "{path}"\n' for path in sorted(emulator.FOLDER.glob("src/*.cpp")))
    flags = ["-std=c++17", "-O2", "-fno-omit-frame-pointer", "-fno-semantic-interposition"]
    # A fortified longjmp refuses to leave one stack for another, as it must after a fault.
    compiler = driver.host(*flags, "-U_FORTIFY_SOURCE", "-pthread", *driver.EMULATOR_HEADERS)
    units, link = [Unit(compiler, "runtime.cpp", text)], driver.linker("-pthread", "-ldl")
    what, quiet_for = Emulator.description, Emulator.quiet_for
    entry = driver.build("emulator", units, link, what=what, quiet_for=quiet_for)
    return emulator.Runtime(entry.path)


def _own_lines(library: Path, sources: Sources, offsets: Sequence[int]) -> list[tuple[str, int]]:
    """The file and line of those of these calls that are in the learner's source."""
    tool = compilers.addr2line()
    if not (tool and offsets):
        return []
    listing = compilers.ask(tool, "-i", "-e", str(library), *map(hex, offsets)).stdout
    places = re.findall(r"^(.+):(\d+)(?: \(.*\))?$", listing, re.MULTILINE)
    # The label of a string comes after the folder in which it was compiled.
    return [
        (label, int(line))
        for file, line in dict.fromkeys(places)
        for label in {label_of(file), os.path.basename(file)} & sources.keys()
    ]


def source_line(library: Path, sources: Sources, offsets: Sequence[int]) -> str:
    """Show the learner's lines among these calls, innermost first."""
    if not offsets:
        return ""
    if sys.platform == "darwin":  # its linker leaves the line numbers out of the library
        return "a line that cannot be shown on macOS."
    if compilers.addr2line() is None:
        return "a line that needs addr2line to be shown. Install binutils."
    own = _own_lines(library, sources, offsets)
    shown = [f"{place(sources, file, line)}:\n{quote(sources, file, line)}" for file, line in own]
    return "\ncalled from ".join(shown[:4])


def innermost_line(library: Path, sources: Sources, offsets: Sequence[int]) -> tuple[int, str]:
    for file, line in _own_lines(library, sources, offsets):
        return line, quote(sources, file, line).partition("|")[2].strip()
    return 0, "(the line is not known)"
