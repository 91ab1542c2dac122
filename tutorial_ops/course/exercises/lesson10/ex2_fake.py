from typing import Any

import torch
from torch import Tensor

from ....diagnosis.tensors import dtype_name
from ...checkers.python.registered import define, require_one_graph, require_true_fake
from ...trial import TRACE_SECONDS, Trial, Wrong

_CELL = """\
def define_quantise(name):
    @torch.library.custom_op(name, mutates_args=())
    def quantise(x: Tensor, group: int) -> tuple[Tensor, Tensor]:
        parts = x.split(group, dim=1)
        scales = [part.abs().amax(1, keepdim=True) / 127 for part in parts]
        codes = [(part / scale).round() for part, scale in zip(parts, scales, strict=True)]
        return torch.cat(codes, 1).to(torch.int8).contiguous(), torch.cat(scales, 1)

    @quantise.register_fake
    def fake(x, group):
{}

    return quantise
"""

STUB = _CELL.format("""\
        rows, n = len(x), x.shape[1]
        return torch.empty_like(x), torch.empty(rows, n // group)""")

SOLUTION = _CELL.format("""\
        rows, n = x.shape
        codes = x.new_empty(rows, n, dtype=torch.int8)
        return codes, x.new_empty(rows, (n + group - 1) // group)""")


def _about_groups(fake: Tensor, real: Tensor) -> str:
    if fake.dim() != 2 or len(fake) != len(real):
        return ""
    return {
        -1: " A short last group has a scale too, so round the division up.",
        1: " If a row divides evenly into groups, there is no extra group.",
    }.get(fake.shape[1] - real.shape[1], "")


def _require_real_kernel(quantise: Any, x: Tensor) -> None:
    """Changing the real kernel to match the fake one does not count as a fix."""
    codes, scales = quantise(x, 4)
    as_given = (codes.dtype, scales.dtype, scales.shape) == (torch.int8, x.dtype, (5, 3))
    if not (as_given and codes.is_contiguous()) or not torch.allclose(
        codes * scales.repeat_interleave(4, 1)[:, :11], x, atol=0.05
    ):
        raise Wrong("The real kernel was right as it was handed out. Repair the fake one.")


def verify(answer: Any, trial: Trial) -> None:
    quantise = define(answer, trial)
    _require_real_kernel(quantise, trial.cpu_randn(11, 5, dtype=torch.float64).T)
    for x, group in (
        (trial.cpu_randn(5, 11), 4),
        (trial.cpu_randn(7, 9), 3),
        (trial.cpu_randn(3, 10, dtype=torch.float64), 7),
        (trial.cpu_randn(13, 5).T, 4),
    ):
        layout = "" if x.is_contiguous() else "transposed "
        trial.trying(f"a {layout}{dtype_name(x.dtype)} {tuple(x.shape)} in groups of {group}")
        require_true_fake(quantise, (x, group), "`quantise`", ("codes", "scales"), _about_groups)

    trial.trying("`dynamic=True`")
    matrices = [[trial.cpu_randn(*shape)] for shape in ((5, 11), (7, 16), (9, 21))]
    require_one_graph(lambda x: quantise(x, 4), matrices)


NAME = "library-fake"
HINTS = (
    "Read the real kernel, and write down the shape, dtype, device and strides of each result. "
    "How many scales does a row of 11 numbers have, in groups of 4?",
    "`x.new_empty(rows, n)` is contiguous, with the dtype and device of `x` unless you pass "
    "others. `(n + group - 1) // group` rounds up without an `if`.",
    "`len(x)` must return a real `int`, so it ties the graph to one size. Take both sizes from "
    "`x.shape`.",
)
PRAISE = "Shapes, dtypes, devices and strides all match, and one graph serves every size."
SECONDS = TRACE_SECONDS
