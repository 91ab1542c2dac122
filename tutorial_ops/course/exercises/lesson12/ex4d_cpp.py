import re
from typing import Any

import torch
from torch import Tensor

from ...checkers.cpp.accesses import Run
from ...checkers.cpp.answers import finished_code
from ...checkers.cpp.watched import Watched
from ...checkers.launches import UNWRITTEN
from ...trial import Trial, Wrong
from .swiglu import GRADIENTS, compare_kernels, draw, require_extremes, require_written

_CELL = '''\
SWIGLU_CPP = """
extern "C" void swiglu_forward(const float* gate, const float* up, float* y, int64_t n) {
FORWARD}

extern "C" void swiglu_backward(const float* grad, const float* gate, const float* up,
                                float* grad_gate, float* grad_up, int64_t n) {
BACKWARD}
"""
'''

_LOOP = """\
  at::parallel_for(0, n, 1024, [&](int64_t begin, int64_t end) {
    for_each_vector(end - begin, [&](int64_t p, int64_t count) {
      const int64_t i = begin + p;
      const Vec one(1.0f), x = Vec::loadu(gate + i, count), u = Vec::loadu(up + i, count);
      const Vec s = one / (one + x.neg().exp()), silu = x * s;
STORES    });
  });
"""
_FORWARD = "      (silu * u).store(y + i, count);\n"
_BACKWARD = """\
      const Vec g = Vec::loadu(grad + i, count);
      (g * u * (s + silu * (one - s))).store(grad_gate + i, count);
      (g * silu).store(grad_up + i, count);
"""

STUB = re.sub("FORWARD|BACKWARD", "  ...;\n", _CELL)
SOLUTION = _CELL.replace("FORWARD", _LOOP.replace("STORES", _FORWARD)).replace(
    "BACKWARD", _LOOP.replace("STORES", _BACKWARD)
)

# One way in to both functions, so that they take one build.
_PARAMETERS = (
    "const float* grad, const float* gate, const float* up, float* y, float* grad_gate, "
    "float* grad_up, int64_t n, int64_t is_backward"
)
_EITHER_PASS = f"""
extern "C" void swiglu_cpp({_PARAMETERS}) {{
  if (is_backward) return swiglu_backward(grad, gate, up, grad_gate, grad_up, n);
  swiglu_forward(gate, up, y, n);
}}
"""
_LONG = 2603  # more than twice the largest grain that the exercise allows
_PAST_THE_GRAIN = 1100  # so a larger grain leaves this to one thread
_TILE = 512  # elements: fewer than a thread's share of either length


class _Passes:
    def __init__(self, answer: Any) -> None:
        code = finished_code(answer, "C++")
        for name in ("swiglu_forward", "swiglu_backward"):
            if not re.search(rf"\b{name}\s*\(", code):
                raise Wrong(f"The source has no function `{name}`. Keep both signatures.")
        self._source = Watched(answer, "swiglu_cpp", _PARAMETERS, glue=_EITHER_PASS)

    def run(self, grad: Tensor, gate: Tensor, up: Tensor, is_backward: bool) -> Run:
        blank = torch.full_like(gate, UNWRITTEN)
        run = self._source.run(grad, gate, up, blank, blank, blank, len(gate), int(is_backward))
        run.require_no_race("Each thread should go from its own `begin` to its own `end`.")
        outputs = {name: run.tensors[name] for name in _outputs(is_backward)}
        require_written("Also compute those after the last whole vector.", **outputs)
        return run

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return self.run(gate, gate, up, False).tensors["y"]

    def backward(self, grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        run = self.run(grad, gate, up, True)
        return tuple(run.tensors[name] for name in _outputs(True))

    def both(self, grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        return self.forward(gate, up), *self.backward(grad, gate, up)


def _outputs(is_backward: bool) -> tuple[str, ...]:
    return GRADIENTS if is_backward else ("y",)


def _require_one_sweep(run: Run, names: tuple[str, ...]) -> None:
    """All the work on one index has to happen within a tile. The threads run one after another."""
    indices = run.elements(*names)
    times = indices.argsort(stable=True)  # when each index was used, side by side
    longest = (times.diff() * (indices[times].diff() == 0)).argmax()
    if len(indices[times[longest] : times[longest + 1]].unique()) > _TILE:
        raise Wrong(
            "The numbers are right, but it goes through the elements more than once. Load, compute "
            "and store each vector in one loop, while it is still in a register."
        )


def verify(answer: Any, trial: Trial) -> None:
    passes = _Passes(answer)
    for n in (203, 3, _LONG):
        compare_kernels(trial, passes.forward, passes.backward, n, device="cpu")
    require_extremes(trial, passes.both, torch.float32, "cpu")
    for name, is_backward in (("swiglu_forward", False), ("swiglu_backward", True)):
        for n in (_LONG, _PAST_THE_GRAIN):
            trial.trying(f"`{name}` on {n:,} elements and three threads")
            gate, up = draw(trial, n, requires_grad=False, device="cpu").values()
            run = passes.run(up, gate, up, is_backward)
            run.require_shared_work("gate")
            inputs = ("grad", "gate", "up") if is_backward else ("gate", "up")
            for tensor in (*inputs, *_outputs(is_backward)):
                run.require_vectors(tensor, "reads" if tensor in inputs else "writes")
            _require_one_sweep(run, (*inputs, *_outputs(is_backward)))


NAME = "swiglu-cpp"
HINTS = (
    "Both functions have the same two loops: `at::parallel_for` over the elements, and inside "
    "it `for_each_vector` over this thread's share.",
    "`for_each_vector(end - begin, [&](int64_t p, int64_t count) {...})` counts `p` from 0, so "
    "the element is `begin + p`. Give `count` to every `loadu` and `store`.",
    "With `const Vec one(1.0f)`, the sigmoid of a `Vec` is `one / (one + x.neg().exp())`.",
)
PRAISE = "Both passes are right, in vectors, and shared among threads without a race."
