from typing import Any

import torch
import torch.nn.functional as F

from ...checkers.launches import Advice
from ...checkers.triton.kernels import Launch, examine
from ...trial import Trial
from ..gelu import gelu_slope

STUB = """\
@triton.jit
def gelu_backward(grad_ptr, x_ptr, grad_x_ptr, n, BLOCK: tl.constexpr):
    offsets = ...
    mask = ...
    grad = ...
    x = ...
    tl.store(grad_x_ptr + offsets, grad * gelu_slope(x), mask=mask)
"""

SOLUTION = (
    STUB.replace("= ...", "= tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)", 1)
    .replace("mask = ...", "mask = offsets < n")
    .replace("grad = ...", "grad = tl.load(grad_ptr + offsets, mask=mask).to(tl.float32)")
    .replace("x = ...", "x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)")
)

SUSPECTS = {
    "The two loads are swapped: this is `x` times the slope at `grad`.": (
        lambda grad, x: x * gelu_slope(grad)
    ),
    "Both loads read `x_ptr`.": lambda grad, x: x * gelu_slope(x),
    "Both loads read `grad_ptr`.": lambda grad, x: grad * gelu_slope(grad),
    "This multiplies `grad` by GELU itself, and not by GELU's slope.": (
        lambda grad, x: grad * F.gelu(x, approximate="tanh")
    ),
}

ADVICE: Advice = {
    "race": "Program `p` begins at element `p * BLOCK`, and takes `BLOCK` elements.",
    "unwritten": "The mask should be True for every offset below `n`.",
    "not-finite": "The slope has to stay finite for an `x` in the hundreds, as in `gelu_slope`.",
}


def verify(answer: Any, trial: Trial) -> None:
    launches = [
        Launch(
            -(-n // block),
            {
                "grad": trial.cpu_randn(n, dtype=dtype),
                "x": trial.cpu_randn(n, scale=scale, dtype=dtype),
            },
            {"grad_x": dtype},
            {"n": n, "BLOCK": block},
            lambda grad, x: grad * gelu_slope(x),
            SUSPECTS,
        )
        for n, block, scale, dtype in (
            (331, 128, 2, torch.float32),
            (1, 32, 2, torch.float32),
            (1031, 512, 200, torch.float16),
        )
    ]
    examine(answer, trial, launches, ADVICE)


NAME = "triton-gelu-backward"
HINTS = (
    "Use the same offsets and mask as `gelu_kernel`. Backward only needs one more load.",
    "Program `p` takes `BLOCK` offsets, starting at `p * BLOCK`. The mask is True for the "
    "offsets below `n`. Convert `p` to int64 first, so that large offsets do not overflow.",
    "Each load is `tl.load(pointer + offsets, mask=mask).to(tl.float32)`.",
)
PRAISE = "It is right for a partly filled tile and for float16, and it compiles for a GPU."
