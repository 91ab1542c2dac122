"""CUDA C++ on the CPU.

`translate` turns CUDA source into C++ with the same line numbers, `include/` stands in for CUDA's
headers, and `src/` is the runtime that runs the threads and watches their memory accesses. Nothing
here starts a compiler: toolchain/driver.py does.
"""

from pathlib import Path

from tutorial_ops.emulator.faults import KernelError
from tutorial_ops.emulator.host_code import translate_host
from tutorial_ops.emulator.runtime import Pointer, Runtime
from tutorial_ops.emulator.trace import Trace
from tutorial_ops.emulator.translation import translate

__all__ = ["FOLDER", "KernelError", "Pointer", "Runtime", "Trace", "translate", "translate_host"]

FOLDER = Path(__file__).parent
