from typing import Any

import torch

from ....isolation.triton_kernels import is_triton_kernel
from ...checkers.launches import Advice
from ...checkers.triton.kernels import Launch, examine, require_wide_offsets
from ...stubs import is_untouched
from ...trial import BUILD_SECONDS, Trial, Unfinished, Wrong
from ...triton_tools.mode import missing_triton
from .swiglu import GRADIENTS, WRONG_BACKWARDS, WRONG_FORWARDS, backward, forward

# It imports nothing, so that the lesson runs on where there is no Triton.
STUB = """\
def triton_forward(gate_ptr, up_ptr, y_ptr, n, BLOCK):
    y = ...


def triton_backward(grad_ptr, gate_ptr, up_ptr, grad_gate_ptr, grad_up_ptr, n, BLOCK):
    grad_gate, grad_up = ...
"""

SOLUTION = """\
import triton
import triton.language as tl


@triton.jit
def triton_forward(gate_ptr, up_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + i, mask=i < n).to(tl.float32)
    up = tl.load(up_ptr + i, mask=i < n).to(tl.float32)
    tl.store(y_ptr + i, gate * tl.sigmoid(gate) * up, mask=i < n)


@triton.jit
def triton_backward(grad_ptr, gate_ptr, up_ptr, grad_gate_ptr, grad_up_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    grad = tl.load(grad_ptr + i, mask=i < n).to(tl.float32)
    gate = tl.load(gate_ptr + i, mask=i < n).to(tl.float32)
    up = tl.load(up_ptr + i, mask=i < n).to(tl.float32)
    s = tl.sigmoid(gate)
    silu = gate * s
    tl.store(grad_gate_ptr + i, grad * up * (s + silu * (1 - s)), mask=i < n)
    tl.store(grad_up_ptr + i, grad * silu, mask=i < n)
"""

_HUGE = 2**33  # elements

ADVICE: Advice = {
    "unwritten": "Each output needs a store, for every offset below `n`.",
    "not-finite": "Convert to float32 as you load, and let `tl.sigmoid` do the exponential.",
}


def _require_kernels(answer: Any) -> None:
    if not (isinstance(answer, tuple | list) and len(answer) == 2):
        raise Wrong("Give `check` the two kernels as a pair, with forward first.")
    if remedy := missing_triton():
        raise Unfinished(remedy)
    if all(is_untouched(kernel, STUB) for kernel in answer):
        raise Unfinished("Edit the cell above and run both again.")
    if not all(map(is_triton_kernel, answer)):
        raise Wrong("Each of the two functions needs `@triton.jit` above it, and nothing else.")
    # Triton itself goes by the text of an annotation.
    if not all("constexpr" in str(kernel.fn.__annotations__.get("BLOCK")) for kernel in answer):
        raise Wrong(
            "The size of a tile has to be known when the kernel is compiled. In both kernels, "
            "declare the last parameter as `BLOCK: tl.constexpr`."
        )


def _launches(trial: Trial, n: int, block: int, dtype: torch.dtype) -> tuple[Launch, Launch]:
    """One for each pass."""
    grad, gate, up = (trial.cpu_randn(n, scale=2, dtype=dtype) for _ in range(3))
    if dtype == torch.float16:  # a shut gate beside large values, and a wide open one
        grad[0], gate[0], up[0], gate[1] = 300, -300, 300, 200
    inputs, grid, numbers = {"gate": gate, "up": up}, -(-n // block), {"n": n, "BLOCK": block}
    gradients = dict.fromkeys(GRADIENTS, dtype)
    return (
        Launch(grid, inputs, {"y": dtype}, numbers, forward, WRONG_FORWARDS),
        Launch(grid, {"grad": grad, **inputs}, gradients, numbers, backward, WRONG_BACKWARDS),
    )


def verify(answer: Any, trial: Trial) -> None:
    _require_kernels(answer)
    sizes = (331, 128, torch.float32), (1, 32, torch.float32), (1031, 512, torch.float16)
    by_pass = zip(*(_launches(trial, *size) for size in sizes), strict=True)
    for kernel, launches in zip(answer, by_pass, strict=True):
        examine(kernel, trial, launches, ADVICE)
        block = int(launches[0].numbers["BLOCK"])
        require_wide_offsets(kernel, trial, launches[0], _HUGE // block, n=_HUGE)


NAME = "swiglu-triton"
HINTS = (
    "Import `triton`, and `triton.language` as `tl`. Put `@triton.jit` above each function, "
    "and declare `BLOCK: tl.constexpr`.",
    "A program takes the offsets `tl.program_id(0).to(tl.int64) * BLOCK + "
    "tl.arange(0, BLOCK)`. Every load and every store needs the mask `offsets < n`.",
    "Convert each load with `.to(tl.float32)`. With `tl.sigmoid`, the formulas are the "
    "same as in step 2, and `tl.store` rounds the result.",
)
PRAISE = "Both kernels are right in float32 and float16, and they compile for a GPU."
SECONDS = BUILD_SECONDS
