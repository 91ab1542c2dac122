"""`load_kernels`: launch the `__global__` functions of a CUDA source on tensors."""

import copy
import difflib
import functools
import math
import operator
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.compiler import disable, is_dynamo_compiling

from tutorial_ops.emulator import KernelError, Trace
from tutorial_ops.toolchain import arguments, compilers, device_variables, flags
from tutorial_ops.toolchain.arguments import Packer, Shape
from tutorial_ops.toolchain.empty_tensors import mark_empty_tensors
from tutorial_ops.toolchain.gpu_tensors import cpu_copies
from tutorial_ops.toolchain.kernel_library import KernelSource, Library
from tutorial_ops.toolchain.occupancy import Occupancies, occupancies
from tutorial_ops.toolchain.targets import Emulator, Function, Gpu, Target

# Where `is_dynamo_compiling()`, the methods below break the graph, so that `torch.compile` traces
# neither the compiler nor the launcher. `disable` as a decorator would add seconds to the import.


def load_kernels(
    source: str,
    sanitize: bool = False,
    *,
    extra_include_paths: Sequence[flags.PathLike] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
) -> "Kernels":
    """Compile CUDA `source`, which includes no torch header, and return its kernels.

        kernels = load_kernels(source)
        kernels.scale[grid, block](x, y, 2.0, n)  # or [grid, block, shared_bytes]
        kernels["gelu<__half>"][grid, block](x, y, n)  # an instance of a template

    CUDA tensors run on their GPU, in the current stream, and CPU tensors on the emulator. A tensor
    is passed as the address of its first element, whatever its strides, and None as a null pointer.

    With `sanitize`, `KernelError` is raised for an access out of bounds or misaligned, a race, a
    barrier that some threads miss, an offset that wraps in 32 bits, and the use of memory that was
    never written. To find that, `torch.empty` fills CPU tensors with a marker from now on. CUDA
    tensors are tried on the emulator, as copies, before they go to the GPU.

    Headers are looked for in `extra_include_paths`, and their kernels are returned too.
    `extra_cuda_cflags` go to nvcc, and those such as `-D` to the emulator too.

    Raises `BuildError` if the source does not compile.
    """
    if not isinstance(source, str):
        raise TypeError(f"source must be a string of CUDA C++, not {type(source).__name__}.")
    folders = [f"-I{path}" for path in flags.paths("extra_include_paths", extra_include_paths)]
    nvcc_flags = [*folders, *flags.split("extra_cuda_cflags", extra_cuda_cflags)]
    return _load(KernelSource(source, nvcc_flags), sanitize)


def _load(source: KernelSource, sanitize: bool) -> "Kernels":
    return Kernels(_Program(source, sanitize))


class _Program:
    """One source, and its builds for each target and template instance that has been needed."""

    def __init__(self, source: KernelSource, sanitize: bool) -> None:
        self.source = source
        self.sanitize = sanitize
        self._libraries: dict[tuple[Target, str | None], Library] = {}
        text = source.files.text
        self.has_variables = device_variables.with_variables_listed(text) != text
        self._last_run: dict[Target, Path] = {}
        self.default_target: Target = (
            Emulator(sanitize) if sanitize or compilers.why_emulate() else _current_gpu()
        )
        self.declarations = self._library(self.default_target, None).declarations
        if sanitize:
            mark_empty_tensors()

    def _library(self, target: Target, instance: str | None) -> Library:
        if (target, instance) not in self._libraries:
            self._libraries[target, instance] = Library(self.source, target, instance)
        return self._libraries[target, instance]

    def function(self, name: str, target: Target) -> Function:
        return self._library(target, name if "<" in name else None).functions[name]

    def hand_over_variables(self, function: Function, target: Target) -> None:
        """Give `function` the `__device__` variables as the last launch left them."""
        last = self._last_run.setdefault(target, function.library)
        if last != function.library:
            gpu = target.device if isinstance(target, Gpu) else None
            device_variables.hand_over(last, function.library, gpu)
            self._last_run[target] = function.library

    def resolve(self, wanted: str) -> str:
        """Return the full name of a kernel, or raise `KeyError` with advice."""
        base, bracket, rest = " ".join(wanted.split()).partition("<")
        base = base.replace(" ", "").removeprefix("::")
        matches = [name for name in self.declarations if name == base]
        matches = matches or [name for name in self.declarations if name.endswith(f"::{base}")]
        if len(matches) != 1:
            close = matches or difflib.get_close_matches(base, self.declarations, n=1)
            guess = f" Did you mean {' or '.join(close)}?" if close else ""
            defined = ", ".join(self.declarations) or "no __global__ function"
            raise KeyError(f"There is no kernel {base}.{guess} The source defines {defined}.")
        name, declaration = matches[0], self.declarations[matches[0]]
        if bracket and not declaration["template"]:
            raise KeyError(f"{name} is not a template, so it takes no <...>.")
        if bracket and not re.fullmatch(r"[^;]*>", rest):
            raise KeyError(f'Write the instance of a template as in "{name}<float>".')
        if not bracket and declaration["template"]:
            raise KeyError(f'{name} is a template. Name an instance: kernels["{name}<float>"].')
        if not bracket and declaration["overloaded"]:
            raise KeyError(f"{name} is overloaded. Give each kernel its own name.")
        return name + bracket + rest


class Kernels:
    """The kernels of one source, as attributes or by name."""

    def __init__(self, program: _Program) -> None:
        self.__program = program
        self.__kernels: dict[str, Kernel] = {}

    def __getitem__(self, name: str) -> "Kernel":
        if is_dynamo_compiling():
            return disable(Kernels.__getitem__)(self, name)
        if not isinstance(name, str):
            raise TypeError("Choose a kernel before its launch shape: kernels.name[grid, block].")
        if name not in self.__kernels:
            self.__kernels[name] = Kernel(self.__program, self.__program.resolve(name))
        return self.__kernels[name]

    def __getattr__(self, name: str) -> "Kernel":
        if name.startswith(("__", "_Kernels__")):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __dir__(self) -> list[str]:
        return [name.rpartition("::")[2] for name in self.__program.declarations]

    def __reduce__(self) -> tuple[object, ...]:
        return _load, (self.__program.source, self.__program.sanitize)

    def __repr__(self) -> str:
        return f"<kernels: {', '.join(self.__program.declarations)}>"


class _OfThisThread(threading.local):
    def __init__(self, kernel: Function) -> None:
        self.packer = Packer(kernel.name, kernel.parameter_names, kernel.parameters)


class Kernel:
    """One kernel. `kernel[grid, block](*args)` launches it."""

    def __init__(self, program: _Program, name: str) -> None:
        self._program = program
        self.name = name
        # Building now reports a template's errors where it is named. All targets agree on this.
        self._signature = program.function(name, program.default_target)
        # Python takes longer over a launch than a GPU over many a kernel, so keep what repeats.
        self._known_launch = functools.lru_cache(maxsize=256)(self._new_launch)
        self._latest: tuple[object, Launch | None] = None, None
        self._builds: dict[torch.device | None, tuple[Target, Function]] = {}
        self._thread = _OfThisThread(self._signature)

    def __getitem__(self, subscript: object) -> "Launch":
        if is_dynamo_compiling():
            return disable(Kernel.__getitem__)(self, subscript)
        latest, launch = self._latest
        if launch is not None and subscript is latest:
            return launch
        if not arguments.is_made_of_ints(subscript):
            return self._new_launch(subscript)
        self._latest = subscript, (launch := self._known_launch(subscript))
        return launch

    def __call__(self, *args: object) -> None:
        raise TypeError(f"A launch needs a grid and a block: {self.name}[grid, block](...).")

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, (Kernels(self._program), self.name)

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(self._signature.parameter_names)})>"

    @functools.cached_property
    def has_variables(self) -> bool:
        """Whether the source has `__device__` variables, which outlast a launch."""
        return bool(device_variables.variables_in(self._program.source.files.text))

    def with_sanitizer(self) -> "Kernel":
        """This kernel as if it had been loaded with `sanitize=True`."""
        if self._program.sanitize:
            return self
        mark_empty_tensors()
        program = copy.copy(self._program)
        program.sanitize, program.default_target = True, Emulator(sanitize=True)
        return Kernel(program, self.name)

    def _new_launch(self, subscript: object) -> "Launch":
        return Launch(self, arguments.launch_shape(self.name, subscript))

    def _launch(self, shape: Shape, *args: object) -> None:
        program, packer = self._program, self._thread.packer
        device = packer.pack(args)
        target, function = self._builds.get(device) or self._build_for(device, args)
        if program.sanitize and isinstance(target, Gpu):
            Kernel._launch(self, shape, *cpu_copies(args))
            packer.pack(args)
        if program.has_variables:
            program.hand_over_variables(function, target)
        if status := target.launch(function, shape, packer.addresses, args):
            raise self._error(function, status)

    def _trace(self, shape: Shape, *args: object) -> Trace:
        packer, target = self._thread.packer, Emulator(sanitize=True)
        packer.pack(args)
        packer.check_devices(args)
        packer.pack(copies := cpu_copies(args))
        function = self._program.function(self.name, target)
        traces: list[Trace] = []
        if status := target.launch(function, shape, packer.addresses, copies, traces):
            raise self._error(function, status)
        return traces[0]

    def _build_for(
        self, device: torch.device | None, args: Sequence[object]
    ) -> tuple[Target, Function]:
        self._thread.packer.check_devices(args)
        program, target = self._program, self._program.default_target
        if device is not None:
            target = Emulator(program.sanitize) if device.type == "cpu" else Gpu(device)
        self._builds[device] = target, program.function(self.name, target)
        return self._builds[device]

    def _error(self, function: Function, status: int) -> KernelError:
        reason = function.error_string(status).decode()
        return KernelError(f"CUDA error on launching {self.name}: {reason}.", "launch")


@dataclass(frozen=True)
class Launch:
    """A kernel with its grid and block. Call it with the kernel's arguments."""

    kernel: Kernel
    shape: Shape

    def __call__(self, *args: object) -> None:
        if is_dynamo_compiling():
            return disable(Launch.__call__)(self, *args)
        return self.kernel._launch(self.shape, *args)

    def trace(self, *args: object) -> Trace:
        """Say which thread touches which element, and how many sectors each warp asks for.

        The kernel runs on the emulator, under the sanitizer, and on copies of the tensors.
        """
        return self.kernel._trace(self.shape, *args)

    def occupancy(self, *cards: str) -> Occupancies:
        """Say what the kernel needs, and how many of these blocks an SM can then hold at once.

        The cards are "T4", "A100" and "H100", and without any it is all three. This needs nvcc,
        and no GPU. Raises `BuildError` if nvcc is missing, or refuses the source.
        """
        source, threads = self.kernel._program.source, math.prod(self.shape.block)
        return occupancies(source, self.kernel.name, threads, self.shape.shared_bytes, cards)


def _current_gpu() -> Gpu:
    return Gpu(torch.device("cuda", torch.cuda.current_device()))
