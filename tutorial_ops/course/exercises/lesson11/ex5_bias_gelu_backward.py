from typing import Any

import torch
from torch import Tensor

from ...checkers.launches import Advice, announce
from ...checkers.triton.kernels import Launch, count_loads, examine
from ...trial import Trial, Wrong
from ..gelu import gelu_slope

SIGNATURE = """\
@triton.jit
def bias_gelu_backward(
    grad_ptr,
    x_ptr,
    bias_ptr,
    grad_x_ptr,
    grad_bias_ptr,
    rows,
    columns,
    grad_row_stride,
    grad_column_stride,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):"""

STUB = f"{SIGNATURE} ...\n"

SOLUTION = f"""{SIGNATURE}
    j = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    bias = tl.load(bias_ptr + j, mask=j < columns, other=0.0).to(tl.float32)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, rows, ROWS):
        i = start + tl.arange(0, ROWS).to(tl.int64)[:, None]
        mask = (i < rows) & (j[None, :] < columns)
        dense = i * columns + j[None, :]
        strided = i * grad_row_stride + j[None, :] * grad_column_stride
        grad = tl.load(grad_ptr + strided, mask=mask, other=0.0).to(tl.float32)
        x = tl.load(x_ptr + dense, mask=mask, other=0.0).to(tl.float32)
        grad_x = grad * gelu_slope(x + bias[None, :])
        tl.store(grad_x_ptr + dense, grad_x, mask=mask)
        total += grad_x
    tl.store(grad_bias_ptr + j, tl.sum(total, axis=0), mask=j < columns)
"""

ADVICE: Advice = {
    "race": (
        "A program takes `COLUMNS` columns, and some of them may be past the end of the matrix. "
        "Mask both indices."
    ),
    ("out-of-bounds", "grad_ptr"): (
        "Mask the rows and the columns, and compute the offsets into `grad` from its own two "
        "strides."
    ),
    "unwritten": "Each program goes down all the rows of its own columns.",
    "not-finite": "The slope has to stay finite for an `x` in the hundreds, as in `gelu_slope`.",
}


def _launch(grad: Tensor, trial: Trial, tile: tuple[int, int], scale: float = 1) -> Launch:
    rows, columns = grad.shape

    def gradients(grad: Tensor, x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        grad_x = grad * gelu_slope(x + bias)
        return grad_x, grad_x.sum(0)

    def last_tile(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        grad_x = gradients(*inputs)[0]
        return grad_x, grad_x[(rows - 1) // tile[0] * tile[0] :].sum(0)

    suspects = {
        "The slope is taken at `x`, but GELU was given `x + bias`.": (
            lambda grad, x, bias: gradients(grad, x, 0 * bias)
        ),
        "This sums `grad` itself. The bias is added before GELU, so it needs the slope too.": (
            lambda grad, x, bias: (gradients(grad, x, bias)[0], grad.sum(0))
        ),
        "Only the last tile of rows reaches `grad_bias`. Keep a running total.": last_tile,
    }
    if grad.t().is_contiguous() and rows > 1:
        suspects["It reads `grad` as if it were contiguous. Use its two strides."] = (
            lambda grad, x, bias: gradients(grad.t().reshape(grad.shape), x, bias)
        )
    x = trial.cpu_randn(rows, columns, scale=scale, dtype=grad.dtype)
    names = "rows", "columns", "grad_row_stride", "grad_column_stride", "ROWS", "COLUMNS"
    return Launch(
        -(-columns // tile[1]),
        {"grad": grad, "x": x, "bias": trial.cpu_randn(columns, dtype=grad.dtype)},
        {"grad_x": grad.dtype, "grad_bias": torch.float32},
        dict(zip(names, (rows, columns, *grad.stride(), *tile), strict=True)),
        gradients,
        suspects,
    )


def _require_one_pass(answer: Any, trial: Trial, launch: Launch) -> None:
    announce(trial, launch)
    loads, elements = count_loads(answer, launch), launch.inputs["x"].numel()
    for name, allowed in {"grad": elements, "x": elements, "grad_x": 0}.items():
        if (count := loads[f"{name}_ptr"]) > allowed:
            raise Wrong(
                f"The numbers are right, but it loads {count} elements of `{name}`, where a single "
                f"pass needs {allowed}. Add each tile of `grad_x` to the total as you store it."
            )


def verify(answer: Any, trial: Trial) -> None:
    launches = [
        _launch(trial.cpu_randn(19, 37), trial, (8, 32)),
        _launch(trial.cpu_randn(21, 5).t(), trial, (4, 16)),
        _launch(trial.cpu_randn(1, 1).expand(3, 7), trial, (4, 8)),
        _launch(trial.cpu_randn(1, 1), trial, (2, 8)),
        # Each column's sum is past the largest float16.
        _launch(
            trial.cpu_randn(29, 11, scale=2000, dtype=torch.float16) + 20_000, trial, (16, 16), 200
        ),
    ]
    examine(
        answer, trial, launches, ADVICE, also=lambda: _require_one_pass(answer, trial, launches[0])
    )


NAME = "triton-bias-gelu-backward"
HINTS = (
    "Let `z = x + bias`. Then `grad_x` is `grad * gelu_slope(z)`, and `grad_bias` is the sum of "
    "each column of `grad_x`.",
    "Start from the lesson's `parameter_gradients`. Store each tile of `grad_x` as you add it "
    "to the total.",
    "The offsets into `grad` are `i * grad_row_stride + j * grad_column_stride`. Give every load "
    "an `other`, because the masked rows are included in the sum.",
)
PRAISE = "It finds both gradients in one pass, for any strides of `grad`, and in float16 too."
