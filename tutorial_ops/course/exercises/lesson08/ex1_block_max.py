from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....toolchain import Kernel, Trace
from ...checkers.cuda.costs import require_shared_reading, require_trees
from ...checkers.cuda.reductions import Launch, examine
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice, advising
from ...trial import Operator, Trial, Wrong

STUB = '''\
BLOCK_MAX = """
#include <cmath>
#include <cstdint>

__global__ void block_max(const float* x, float* maxima, int64_t n) {
  __shared__ float partial[1024];
  const int t = threadIdx.x;
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + t;
  partial[t] = ...;
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    ...;
  }
  if (t == 0) maxima[blockIdx.x] = partial[0];
}
"""
'''

SOLUTION = STUB.replace("= ...;", "= i < n ? x[i] : -INFINITY;").replace(
    "    ...;\n",
    """\
    __syncthreads();
    if (t < half) partial[t] = fmaxf(partial[t], partial[t + half]);
""",
)

ADVICE: Advice = {
    ("out-of-bounds", "x"): "The last block has spare threads, and they must not read `x`.",
    ("out-of-bounds", "partial"): (
        "Only the threads below `half` have a second slot to read in this round."
    ),
    ("race", "partial"): (
        "Each round reads slots that other threads have just written, so it needs a barrier "
        "*before* it. Within a round, only the threads below `half` may write, because the other "
        "slots are being read."
    ),
    "divergent-barrier": (
        "Every thread must reach the barrier, even one with nothing to do. Keep the barrier "
        "outside the `if`, and do not let any thread return early."
    ),
    "uninitialised": (
        "The tree reads one slot for each thread of the block. So a spare thread has to fill its "
        "slot too, with a value that cannot be the maximum."
    ),
    "unwritten": "Each block must store its result in `maxima[blockIdx.x]`.",
    "not-finite": (
        "A spare thread's value has got through to the result. That value must be lower than "
        "every number, and each round must keep the larger of two slots."
    ),
}


def _by_block(block: int, padding: float, combine: Callable[[Tensor], Tensor]) -> Operator:
    def reduce(x: Tensor) -> Tensor:
        return combine(torch.cat([x, x.new_full((-len(x) % block,), padding)]).view(-1, block))

    return reduce


def _launch(kernel: Kernel, x: Tensor, block: int) -> Launch:
    def largest(rows: Tensor) -> Tensor:
        return rows.amax(1)

    suspects = {
        "The spare threads' value beats every negative number. Both 0 and `FLT_MIN`, which is "
        "just above 0, have this problem. Use a value that cannot be the maximum.": _by_block(
            block, 0, largest
        ),
        "This is each block's first element: the rounds never change `partial[0]`.": (
            lambda x: x[::block]
        ),
        "Only the even slots reach `partial[0]`. The last round has `half` equal to 1.": (
            _by_block(block, -torch.inf, lambda rows: largest(rows[:, ::2]))
        ),
    }
    reference = _by_block(block, -torch.inf, largest)
    return Launch(kernel, -(-len(x) // block), block, {"x": x}, (len(x),), reference, suspects)


def _costs(trace: Trace, launch: Launch) -> None:
    require_shared_reading(trace, "x", 1, "Let each thread load one element, then use a tree.")
    require_trees(trace, launch.grid, launch.block, 1)


def _require_lowest_padding(trial: Trial, kernel: Kernel) -> None:
    x = torch.full((1,), torch.finfo(torch.float32).min)
    trial.trying(f"one element, equal to {x.item():.3g}")
    with advising(ADVICE):
        maximum = _launch(kernel, x, 32).trace().tensors["maxima"]
    if maximum > x:
        raise Wrong(
            f"The spare threads' {maximum.item():.3g} is the result here. An element can be "
            "lower still. Use a value that is below every number."
        )


def verify(answer: Any, trial: Trial) -> None:
    kernel = SanitizedSource(answer).kernel("block_max")
    launches = [
        _launch(kernel, trial.cpu_randn(n) - shift, block)
        for n, block, shift in ((331, 64, 0), (1031, 1024, 0), (601, 256, 10), (1, 32, 10))
    ]
    examine(trial, launches, "maxima", ADVICE, _costs)
    _require_lowest_padding(trial, kernel)


NAME = "kernel-block-max"
HINTS = (
    "For a sum, a spare thread holds 0, because adding 0 changes nothing. Which value never "
    "changes a maximum, even when every element is negative?",
    "The loop's body has two statements. First, all the threads wait until the slots have been "
    "written. Then each thread below `half` combines two slots.",
    "The first gap is `i < n ? x[i] : -INFINITY`. Slot `t` is combined with slot `t + half`.",
)
PRAISE = "Your tree has no race, and is right for negative numbers and for spare threads."
