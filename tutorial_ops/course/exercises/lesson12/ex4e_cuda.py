import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...checkers.cuda.costs import require_coalesced, require_shared_reading
from ...checkers.cuda.sanitized import SanitizedSource, require_float_arithmetic
from ...checkers.launches import UNWRITTEN, Advice, advising, devices
from ...trial import Trial, Wrong
from .swiglu import backward, compare_kernels, forward, require_extremes, require_written

_CELL = '''\
SWIGLU_CUDA = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

template <typename T>
__global__ void swiglu_forward(const T* gate, const T* up, T* y, int64_t n) {
FORWARD}

template <typename T>
__global__ void swiglu_backward(const T* grad, const T* gate, const T* up, T* grad_gate,
                                T* grad_up, int64_t n) {
BACKWARD}
"""
'''

_START = """\
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float x = float(gate[i]), s = 1 / (1 + expf(-x)), silu = x * s;
"""
_FORWARD = "  y[i] = T(silu * float(up[i]));\n"
_BACKWARD = """\
  const float g = float(grad[i]);
  grad_gate[i] = T(g * float(up[i]) * (s + silu * (1 - s)));
  grad_up[i] = T(g * silu);
"""

STUB = re.sub("FORWARD|BACKWARD", "  ...;\n", _CELL)
SOLUTION = _CELL.replace("FORWARD", _START + _FORWARD).replace("BACKWARD", _START + _BACKWARD)

_TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}
_POINTERS = {"swiglu_forward": 3, "swiglu_backward": 5}
_INDEX = "Each thread takes one element, whose index is the thread's index in the whole grid."
_ADVICE: Advice = {
    "out-of-bounds": "The last block has spare threads, which must stop before they read or write.",
    "race": f"Two threads have the same element. {_INDEX}",
}


@dataclass(frozen=True)
class _Passes:
    source: SanitizedSource
    block: int

    def launch(self, name: str, gate: Tensor) -> Any:
        kernel = self.source.kernel(f"{name}<{_TYPES[gate.dtype]}>")
        return kernel[-(-len(gate) // self.block), self.block]

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        y = torch.full_like(gate, UNWRITTEN)
        with advising(_ADVICE):
            self.launch("swiglu_forward", gate)(gate, up, y, len(gate))
        require_written(_INDEX, y=y)
        return y

    def backward(self, grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        grad_gate, grad_up = (torch.full_like(gate, UNWRITTEN) for _ in range(2))
        with advising(_ADVICE):
            self.launch("swiglu_backward", gate)(grad, gate, up, grad_gate, grad_up, len(gate))
        require_written(_INDEX, grad_gate=grad_gate, grad_up=grad_up)
        return grad_gate, grad_up

    def both(self, grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        return self.forward(gate, up), *self.backward(grad, gate, up)


def _require_efficient(passes: _Passes, trial: Trial) -> None:
    for name, pointers in _POINTERS.items():
        trial.trying(f"`{name}<float>` on 1,009 elements")
        tensors = [torch.ones(1009) for _ in range(pointers)]
        trace = passes.launch(name, tensors[0]).trace(*tensors, 1009)
        for tensor in trace.tensors:
            require_shared_reading(trace, tensor, 1, _INDEX)
            require_coalesced(trace, tensor, "Adjacent threads should take adjacent elements.")


def _require_one_rounding(passes: _Passes, trial: Trial) -> None:
    trial.trying("1,009 elements in float16")
    tensors = [trial.cpu_randn(1009, dtype=torch.float16) for _ in range(3)]
    grad, gate, up = (tensor.double() for tensor in tensors)
    exact = (forward(gate, up), *backward(grad, gate, up))
    for pair in zip(passes.both(*tensors), exact, strict=True):
        require_float_arithmetic(*pair)


def _require_wide_index(source: SanitizedSource, trial: Trial) -> None:
    """Run the block that starts at thread 2**32. With a small `n` it has nothing to do."""
    block = 128
    shifted = re.sub(
        r"\b(blockIdx|gridDim)\s*\.\s*x", rf"(\1.x + {2**32 // block}u)", source.source
    )
    passes = _Passes(SanitizedSource(shifted), block)
    for name, pointers in _POINTERS.items():
        trial.trying(f"`{name}<float>` in block {2**32 // block:,}, with {block} threads a block")
        tensors = [torch.full((block,), UNWRITTEN) for _ in range(pointers)]
        with advising(_ADVICE):
            passes.launch(name, tensors[0])(*tensors, block)
        if (tensors[-1] != UNWRITTEN).any():
            raise Wrong(
                "The index wraps round at 32 bits, so this block works on the first block's "
                "elements. Convert `blockIdx.x` to `int64_t` before you multiply, and keep the "
                "result in an `int64_t`."
            )


def verify(answer: Any, trial: Trial) -> None:
    source = SanitizedSource(answer)
    for device in devices(trial):
        for dtype in _TYPES:
            for n, block in ((331, 32), (1009, 128)):
                passes = _Passes(source, block)
                compare_kernels(
                    trial, passes.forward, passes.backward, n, dtype=dtype, device=device
                )
            require_extremes(trial, passes.both, dtype, device)
        if device.type == "cpu":
            _require_one_rounding(passes, trial)
            _require_efficient(passes, trial)
            _require_wide_index(source, trial)


NAME = "swiglu-cuda"
HINTS = (
    "In both kernels: compute the index, return if it is past the end, load, compute, and store.",
    "Load with `float(gate[i])`, compute in `float`, and store with `T(...)`. "
    "Backward computes the sigmoid once, and stores two gradients.",
    "`1 / (1 + expf(-x))` is safe for any x: at worst it is 1 / ∞, which is 0.",
)
PRAISE = "Both kernels are right in float32 and both half types, within bounds, and coalesced."
