import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...exercise import Exercise
from ...kernel_checks import SECONDS, Advice, SanitizedSource, advising, devices
from ...trial import Trial
from ..lesson08.shared import require_coalesced, require_shared_reading
from .swiglu import UNWRITTEN, compare_kernels, require_finite, require_written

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

_TYPES = {torch.float32: "float", torch.float16: "__half"}
_INDEX = "Each thread takes one element: that of its place in the whole grid."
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
    for name, pointers in (("swiglu_forward", 3), ("swiglu_backward", 5)):
        trial.trying(f"`{name}<float>` on 1,009 elements")
        tensors = [torch.ones(1009) for _ in range(pointers)]
        trace = passes.launch(name, tensors[0]).trace(*tensors, 1009)
        for tensor in trace.tensors:
            require_shared_reading(trace, tensor, 1, _INDEX)
            require_coalesced(trace, tensor, "Neighbouring threads should take neighbours.")


def verify(answer: Any, trial: Trial) -> None:
    source = SanitizedSource(answer)
    for device in devices(trial):
        for dtype in _TYPES:
            for n, block in ((331, 32), (1009, 128)):
                passes = _Passes(source, block)
                compare_kernels(
                    trial, passes.forward, passes.backward, n, dtype=dtype, device=device
                )
            require_finite(trial, passes.both, dtype, device)
        if device.type == "cpu":
            _require_efficient(passes, trial)


EXERCISE = Exercise(
    name="swiglu-cuda",
    stub=STUB,
    solution=SOLUTION,
    hints=(
        "Both kernels take the four steps of lesson 05: index, guard, load and compute, store.",
        "Load with `float(gate[i])`, compute in `float`, and store with `T(...)`. "
        "Backward stores twice, from one sigmoid.",
        "`1 / (1 + expf(-x))` is safe for any x: at worst it is 1 / ∞, which is 0.",
    ),
    verify=verify,
    praise="Both kernels are right in float32 and float16, within bounds, and coalesced.",
    seconds=SECONDS,
)
