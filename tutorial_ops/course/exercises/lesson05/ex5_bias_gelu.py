from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....toolchain import KernelError
from ...checkers.cuda.elementwise import ElementwiseSource
from ...checkers.launches import devices
from ...trial import Operator, Trial, Wrong
from ..gelu import tanh_gelu

STUB = '''\
BIAS_GELU = """
#include <cstdint>

__global__ void bias_gelu(const float* x, const float* bias, float* y, int64_t rows,
                          int64_t columns, int64_t row_stride, int64_t column_stride) {
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  const int64_t first = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = first; i < rows * columns; i += step) {
    const int64_t row = i / columns, column = i % columns;
    const float v = x[row * row_stride + column * column_stride] + bias[column];
    y[i] = 0.5f * v * (1 + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
  }
""",
)

ROWS, COLUMNS = 19, 29
ADVICE = {
    "x": "Stop at `rows * columns`, and find the element of `x` by its row, column and strides.",
    "y": "`y` is contiguous, whatever the strides of `x`, and has `rows * columns` elements.",
    "bias": "`bias` is indexed by the column alone.",
}
OVERFLOW = "`expf` overflows above 88, and ∞ / ∞ is a NaN. `tanhf` is safe for any input."


def _suspects(x: Tensor) -> dict[str, Operator]:
    # `compare` hands a suspect a copy, which need not have the memory that the kernel saw.
    as_if_dense = x.as_strided(x.shape, (COLUMNS, 1)) if x.stride() == (1, ROWS) else None
    suspects: dict[str, Operator] = {
        "The bias is added before GELU, not after it.": lambda x, bias: tanh_gelu(x) + bias,
        "The bias is never added.": lambda x, bias: tanh_gelu(x),
        "This is the exact GELU. Use the tanh formula.": lambda x, bias: F.gelu(x + bias),
    }
    if as_if_dense is not None:
        cause = "`x` is read as if it were contiguous. Only `y` is: use the two strides."
        suspects[cause] = lambda x, bias: tanh_gelu(as_if_dense + bias)
    return suspects


def _require_wide_offsets(source: ElementwiseSource, trial: Trial) -> None:
    """With these strides a right kernel leaves the tensor. One that wraps stays inside it."""
    for strides in ((2**32 + 2, 1), (2, 2**32 + 1)):
        trial.trying(f"a 2 × 2 matrix with strides {strides}")
        tensors = torch.ones(2, 2), torch.ones(2), torch.ones(2, 2)
        try:
            source.kernel("bias_gelu")[1, 4](*tensors, 2, 2, *strides)
        except KernelError:
            continue
        raise Wrong(
            "The offset into `x` is cut to 32 bits, so in a very large tensor it reads the wrong "
            "element. Keep the strides and the offset in `int64_t`."
        )


def verify(answer: Any, trial: Trial) -> None:
    source = ElementwiseSource(answer, "bias_gelu", "y")
    for device in devices(trial):
        memory = trial.randn(8 * ROWS * COLUMNS, scale=2, requires_grad=False, device=device)
        bias = trial.randn(COLUMNS, requires_grad=False, device=device)
        for strides, grid, block in (
            ((COLUMNS, 1), 5, 128),
            ((COLUMNS, 1), 3, 32),
            ((1, ROWS), 3, 32),
            ((3 * COLUMNS + 1, 2), 2, 64),
            ((0, 1), 1, 1),
            ((COLUMNS, 1), 23, 5),
        ):
            x = memory.as_strided((ROWS, COLUMNS), strides)
            trial.compare(
                source.operator(grid, block, ROWS, COLUMNS, *strides, advice=ADVICE),
                lambda x, bias: tanh_gelu(x + bias),
                {"x": x, "bias": bias},
                suspects=_suspects(x),
                situation=f"a launch of [{grid}, {block}]",
            )

        # More rows than columns, and values at which an exponential overflows.
        x = trial.randn(37, 3, scale=100, requires_grad=False, device=device)
        trial.compare(
            source.operator(2, 32, 37, 3, 3, 1, advice=ADVICE, not_finite=OVERFLOW),
            lambda x, bias: tanh_gelu(x + bias),
            {"x": x, "bias": bias[:3]},
            situation="inputs of some hundreds, of either sign",
        )
        if device.type == "cpu":
            _require_wide_offsets(source, trial)
            # Whether a thread takes elements, rows or columns, these divide evenly.
            trial.trying("a launch of [3, 32] on a 96 × 96 matrix")
            source.require_shared_work(3, 32, [torch.ones(96, 96), torch.ones(96)], 96, 96, 96, 1)


NAME = "kernel-bias-gelu"
HINTS = (
    "Let `i` count the elements of `y`, in a grid-stride loop.",
    "`i / columns` and `i % columns` are the row and the column. Multiply each by its stride, "
    "and add the products to get the offset in `x`.",
    "The loop starts at the thread's own index, and steps by the size of the grid, "
    "`int64_t(gridDim.x) * blockDim.x`.",
)
PRAISE = "Right for any strides and any grid, and the threads share the work."
