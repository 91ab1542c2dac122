from typing import Any

import torch
from torch import Tensor

from ...checkers.cpp.answers import built_function
from ...trial import Trial, Wrong

STUB = '''\
ROW_SUMS = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/Exceptions.h>

at::Tensor row_sums(const at::Tensor& x) {
  TORCH_CHECK(x.is_cpu(), "x must be a CPU tensor");
  // Gap 1: refuse anything that is not a matrix.
  const int64_t rows = x.size(0), columns = x.size(1);
  at::Tensor y = at::empty({rows}, x.options());
  const float* in = x.const_data_ptr<float>();
  float* out = y.mutable_data_ptr<float>();
  for (int64_t i = 0; i < rows; ++i) {
    float sum = 0;
    for (int64_t j = 0; j < columns; ++j) {
      // Gap 2: add x[i, j] to the sum.
    }
    out[i] = sum;
  }
  return y;
}
"""
summing = ops.load_inline("summing", ROW_SUMS, functions=["row_sums"], no_implicit_headers=True)
'''

SOLUTION = STUB.replace(
    "// Gap 1: refuse anything that is not a matrix.",
    'TORCH_CHECK(x.dim() == 2, "x must be a matrix, but has shape ", x.sizes());',
).replace("// Gap 2: add x[i, j] to the sum.", "sum += in[i * x.stride(0) + j * x.stride(1)];")

ROWS, COLUMNS = 5, 7
LAYOUTS = {  # strides, and the offset of the first element
    "a contiguous matrix": ((COLUMNS, 1), 0),
    "a transposed matrix": ((1, ROWS), 0),
    "a slice from the middle of a larger matrix": ((23, 3), 25),
    "one row, expanded": ((0, 1), 0),
}


def _misreadings(down: int, across: int, offset: int) -> dict[str, tuple[tuple[int, int], int]]:
    return {
        "It reads `x` as if its rows lay end to end. Step by `x.stride(0)` and `x.stride(1)`.": (
            (COLUMNS, 1),
            offset,
        ),
        "It finds each row, but then ignores the stride of the columns, `x.stride(1)`.": (
            (down, 1),
            offset,
        ),
        "Each sum is the first row's sum. A pointer takes one index, and C++ reads `in[a, b]` as "
        "`in[b]`: compute one offset from both strides.": ((0, across), offset),
        "The strides are swapped: `i` goes with `x.stride(0)`.": ((across, down), offset),
        "The pointer already includes the storage offset, so do not add it again.": (
            (down, across),
            2 * offset,
        ),
    }


def _agree(sums: Tensor, matrix: Tensor) -> bool:
    return torch.allclose(sums, matrix.sum(1), atol=1e-4)


def verify(answer: Any, trial: Trial) -> None:
    row_sums = built_function(answer, "row_sums")
    # Each view lies well inside its storage, so a misreading gives numbers that identify it.
    storage = trial.cpu_randn(500)
    for layout, (strides, offset) in LAYOUTS.items():
        x = storage.as_strided((ROWS, COLUMNS), strides, offset)
        trial.trying(f"{layout}, of shape {tuple(x.shape)} and strides {strides}")
        y = row_sums(x)
        if isinstance(y, Tensor) and y.shape == (ROWS,) and not _agree(y, x):
            for cause, misread in _misreadings(*strides, offset).items():
                if _agree(y, storage.as_strided(x.shape, *misread)):
                    raise Wrong(f"The sums are wrong. {cause}")
            if _agree(y, x[:, -1:]):
                raise Wrong("Each sum is just the last element of its row: use `+=`, not `=`.")
        trial.compare(row_sums, lambda x: x.sum(1), {"x": x}, situation=layout)
        because = "Read each element directly, using the pointer and the strides."
        trial.forbid({"sum", "select"}, row_sums, x, because=because)
        if {"clone", "copy_", "_to_copy"} & set(trial.calls(row_sums, x)):
            raise Wrong(f"The sums are right, but it copies `x` first. {because}")

    for shape in ((1, 1), (COLUMNS, 1), (0, COLUMNS), (ROWS, 0)):
        trial.trying(f"a matrix of shape {shape}")
        x = storage[: shape[0] * shape[1]].view(shape)
        y = row_sums(x)
        if y.shape != shape[:1] or not _agree(y, x):
            raise Wrong(f"It returns {y.tolist()}, and the sums are {x.sum(1).tolist()}.")

    trial.trying("a tensor of shape (3, 4, 5)")
    try:
        row_sums(storage[:60].view(3, 4, 5))
    except (RuntimeError, ValueError, IndexError):
        return
    raise Wrong(
        "The sums of a matrix are right, but it accepts three dimensions too, and quietly ignores "
        "the third. Check `x.dim()`."
    )


NAME = "cpp-row-sums"
HINTS = (
    "The methods have their Python names: `x.dim()`, `x.stride(0)`, `x.stride(1)`. End each "
    "statement with a semicolon.",
    "`TORCH_CHECK` takes the condition that must be *true*, and then the message.",
    "`in[k]` is the float `k` places after `x[0, 0]`. One step down adds `x.stride(0)` to `k`, "
    "and one step across adds `x.stride(1)`.",
)
PRAISE = "Right for transposed, sliced and expanded matrices, without a copy."
