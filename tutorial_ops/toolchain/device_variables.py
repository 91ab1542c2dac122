"""Keep one value for each `__device__` variable, though each template instance is a library."""

import contextlib
import ctypes
import re
from pathlib import Path

import torch

from tutorial_ops.emulator import KernelError
from tutorial_ops.emulator.scanner import Edit, apply, normalise, outline, without_directives

_HEADER = Path(__file__).with_name("include") / "tutorial_ops" / "device_variables.h"


def variables_in(source: str) -> list[tuple[str, int]]:
    """The name of each `__device__` variable, and where in the normalised source it ends."""
    code, found = without_directives(normalise(source)), []
    for item in outline(code):
        words = set(re.findall(r"\w+", item.specifiers))
        is_fixed = "*" not in item.specifiers and words & {"const", "constexpr"}
        if item.is_function or is_fixed or item.is_template or words & {"extern", "__shared__"}:
            continue
        if words & {"__device__", "__managed__"}:
            found.append((item.name, code.index(";", item.end) + 1))
    return found


def with_variables_listed(source: str) -> str:
    """Let `hand_over` reach the variables, if `source` may become more than one library."""
    text = normalise(source)
    if not re.search(r"\btemplate\b", without_directives(text)):
        return source
    edits = [Edit(end, end, f" TUTORIAL_OPS_VARIABLE({name});") for name, end in variables_in(text)]
    return f'#include "{_HEADER}"\n#line 1\n{apply(text, edits)}' if edits else source


def hand_over(old: Path, new: Path, gpu: torch.device | None) -> None:
    """Give the variables of the library `new` the values that they have in `old`."""
    read, write = (
        getattr(ctypes.CDLL(str(p)), "tutorial_ops_copy_variables", None) for p in (old, new)
    )
    if read is None or write is None:
        return
    index = gpu.index if gpu else 0
    with torch.cuda.device(gpu) if gpu else contextlib.nullcontext():
        # Asking for the size also waits for the kernels that are still running.
        size = read(index, None, False)
        values = ctypes.create_string_buffer(max(size, 0))
        if size < 0 or read(index, values, False) < 0 or write(index, values, True) < 0:
            raise KernelError("CUDA could not copy the __device__ variables.", "launch")
