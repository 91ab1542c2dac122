"""Build a learner's C++ so that it records its accesses to memory, and run it."""

import ctypes
import math
import re
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....emulator.scanner import normalise
from ....toolchain import BuildError, compilers, load_inline
from ....toolchain.advice import unpaired_bracket
from ....toolchain.driver import access_hook_flags
from ...trial import Wrong
from .accesses import PADDING, VECTOR_BYTES, Run
from .answers import finished_code
from .openmp import without_pragmas
from .python_habits import require_no_python_habits

MOST_EVENTS = 4_000_000


def _link_flags(clang: bool) -> list[str]:
    if sys.platform != "linux":
        return ["-pthread"]
    # Its `new` and its templates are for itself, and the process's are not for it.
    wrapped = () if clang else ("memcpy", "memmove", "memset")
    return ["-pthread", "-Wl,-Bsymbolic", *(f"-Wl,--wrap={name}" for name in wrapped)]


def _with_watched_threads(source: str) -> str:
    """Make the source use the threads, locks and atomics of watch_threads.h."""
    source = re.sub(r'#\s*include\s*[<"](ATen/Parallel|omp)\.h[>"]', "", normalise(source))
    return without_pragmas(re.sub(r"\bstd::(mutex|atomic)\b", r"watch::\1", source))


def _build(name: str, *sources: str) -> str:
    clang = compilers.cxx().is_clang
    return load_inline(
        name,
        sources,
        extra_cflags=[*access_hook_flags(clang=clang), f"-DVECTOR_BYTES={VECTOR_BYTES}"],
        extra_ldflags=_link_flags(clang),
        extra_include_paths=[Path(__file__).parent],
        is_python_module=False,
        no_implicit_headers=True,
    )


class Watched:
    """A learner's source, which should define `void name(parameters)`.

    The parameters are pointers to float, of which those that are not `const` are outputs, and then
    `int64_t`s. An exercise with several functions defines `name` itself, in `glue`.
    """

    def __init__(self, answer: Any, name: str, parameters: str, glue: str = "") -> None:
        self.code = finished_code(answer, "C++")
        if not re.search(rf"\b{name}\s*\(", self.code + glue):
            raise Wrong(f"The source has no function `{name}`. Keep the signature you were given.")
        if other := re.search(r"std::(j?thread|async)\b|pthread_create", self.code):
            raise Wrong(
                f"Start threads with `at::parallel_for`, not `{other[0]}`. It reuses PyTorch's own "
                "threads, and obeys `torch.set_num_threads`."
            )
        self.names = re.findall(r"(\w+)(?:,|$)", parameters)
        before = "#define WITH_VECTORS\n" * bool(re.search(r"Vec|vec::|for_each_vector", self.code))
        before += "#include <atomic>\n#include <mutex>\n" * bool(
            re.search(r"atomic|mutex", self.code)
        )
        if re.search(r"void\s+for_each_vector", self.code):  # the source brings its own
            before += '#define for_each_vector unused\n#include "watch.h"\n#undef for_each_vector\n'
        before += f'#include "watch.h"\nextern "C" void {name}({parameters});'
        after = f"""{glue}
            extern "C" UNWATCHED void run_watched(watch::Log* log, {parameters}) {{
              watch::log = log, watch::stack_top = __builtin_frame_address(0);
              {name}({", ".join(self.names)});
              watch::log = nullptr;
            }}"""
        source = _with_watched_threads(answer)
        try:
            path = _build(name, before, source, after)
        except BuildError:
            if unpaired_bracket(answer):  # the errors have spilled into the lines that follow
                _build(name, before, source)
            raise
        require_no_python_habits(answer)
        self._function = ctypes.CDLL(path).run_watched

    def run(self, *arguments: Tensor | tuple[int, ...] | int, threads: int = 3) -> Run:
        """Call it on copies of the tensors. A shape stands for an output, which starts as NaN.

        Raises `Wrong` if it strays outside them.
        """
        given = {
            name: torch.full(value, math.nan) if isinstance(value, tuple) else value
            for name, value in zip(self.names, arguments, strict=True)
            if not isinstance(value, int)
        }
        # The tensors lie far apart in one allocation, so an overrun harms nothing.
        gap = 1024 + 2 * max(tensor.numel() for tensor in given.values())
        arena = torch.full((len(given), 2 * gap), math.nan)
        tensors = {
            name: row[gap : gap + tensor.numel()].view(tensor.shape).copy_(tensor)
            for (name, tensor), row in zip(given.items(), arena, strict=True)
        }
        events = torch.empty(MOST_EVENTS, 5, dtype=torch.int64)
        log = torch.tensor([events.data_ptr(), MOST_EVENTS, 0, threads, PADDING])
        first = arena.data_ptr() + 4 * gap  # an empty tensor's data_ptr() is null
        starts = {name: first + 8 * gap * row for row, name in enumerate(tensors)}
        self._function(
            *map(ctypes.c_void_p, [log.data_ptr(), *starts.values()]),
            *(ctypes.c_int64(value) for value in arguments if isinstance(value, int)),
        )
        if log[2] > MOST_EVENTS:
            raise Wrong(
                "It makes far more memory accesses than this task needs. Check the limits of "
                "your loops."
            )
        run = Run(tensors, starts, 4 * gap, events[: log[2]])
        run.require_within_bounds()
        return run
