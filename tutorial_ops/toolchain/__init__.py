"""Build and load C++ and CUDA: for a GPU where there is one, and for the emulator otherwise."""

from tutorial_ops.emulator import KernelError, Trace
from tutorial_ops.toolchain.build_errors import BuildError
from tutorial_ops.toolchain.compilers import missing_compiler, missing_nvcc
from tutorial_ops.toolchain.cuda_key import cpu_kernels
from tutorial_ops.toolchain.inline import load, load_inline
from tutorial_ops.toolchain.kernels import Kernel, Kernels, load_kernels

__all__ = [
    "BuildError",
    "Kernel",
    "KernelError",
    "Kernels",
    "Trace",
    "cpu_kernels",
    "load",
    "load_inline",
    "load_kernels",
    "missing_compiler",
    "missing_nvcc",
]
