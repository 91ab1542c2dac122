import math
from typing import Any

import torch
from torch import Tensor

from ....toolchain import Kernel
from ...checkers.cuda.costs import WARP
from ...checkers.cuda.sanitized import SanitizedSource
from ...checkers.launches import Advice, advising, devices
from ...trial import Operator, Trial, Wrong, relative_error
from .attention import scores_of

STUB = '''\
ONLINE = """
__device__ float warp_sum(float x) {  // every lane gets the sum
  for (int offset = 16; offset > 0; offset /= 2) x += __shfl_xor_sync(0xffffffff, x, offset);
  return x;
}

__global__ void attend(const float* q, const float* k, const float* v, float* out, float* lse,
                       int keys, int D) {
  const int i = blockIdx.x, d = threadIdx.x;
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  const bool mine = d < D;  // the spare lanes stay, for the shuffles, and bring zeros
  const int64_t row = int64_t(i) * D;
  const float query = mine ? q[row + d] / sqrtf(D) : 0;
  float m = -INFINITY, l = 0, a = 0;
  for (int64_t j = 0; j < keys; ++j) {
    const float score = warp_sum(mine ? query * k[j * D + d] : 0);
    const float largest = fmaxf(m, score);
    const float shrink = expf(m - largest), p = expf(score - largest);
    l = shrink * l + p;
    if (mine) a = shrink * a + p * v[j * D + d];
    m = largest;
  }
  if (mine) out[row + d] = a / l;
  if (d == 0) lse[i] = m + logf(l);
""",
)

_OUTPUTS = "out", "lse"
_UNSET = (
    "The check fills both outputs with NaN before the launch. Make sure that this element is "
    "stored, and is not read before that. Also make sure that both sums start from 0, and that "
    "the kernel never computes `inf - inf` or `0 / 0`."
)
_SPARE = "Lanes from D upwards have no feature. They must touch no element, and add 0 to the sum."
ADVICE: Advice = {
    "out-of-bounds": _SPARE,
    ("out-of-bounds", "lse"): "`lse` has one element for each query.",
    "divergent-barrier": (
        "The mask in `warp_sum` includes every lane, so all 32 have to call it. A lane with no "
        "feature must not return early or skip the call. Let it pass 0."
    ),
}


def _reference(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    scores = scores_of(q, k)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def _forgetting(*, in_a: bool, in_l: bool) -> Operator:
    """Online softmax in which old terms are left relative to the maximum of their own time."""

    def attend(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores_of(q, k)
        running = scores.cummax(-1).values
        stale, right = (scores - running).exp(), (scores - running[:, -1:]).exp()
        total = (stale if in_l else right).sum(-1, keepdim=True)
        return (stale if in_a else right) @ v / total, (running[:, -1:] + total.log())[:, 0]

    return attend


def _undivided(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    scores = scores_of(q, k)
    return (scores - scores.amax(-1, keepdim=True)).exp() @ v, scores.logsumexp(-1)


SUSPECTS = {
    "When the maximum rises, the sum of values has to shrink too, as the total does.": (
        _forgetting(in_a=True, in_l=False)
    ),
    "When the maximum rises, the total has to shrink too, as the sum of values does.": (
        _forgetting(in_a=False, in_l=True)
    ),
    "Nothing is rescaled when the maximum rises. Work out the factor before you overwrite m.": (
        _forgetting(in_a=True, in_l=True)
    ),
    "Only the last key counts. Set m to the new maximum at the end of each step.": (
        lambda q, k, v: (v[-1].expand_as(q), scores_of(q, k)[:, -1])
    ),
    "The scores are not divided by √D.": lambda q, k, v: _reference(q * q.shape[-1] ** 0.5, k, v),
    "After the last key, divide by the total.": _undivided,
    "The total is relative to the maximum, so the logarithm needs m added back.": (
        lambda q, k, v: (_reference(q, k, v)[0], _reference(q, k, v)[1] - scores_of(q, k).amax(-1))
    ),
}


def _arguments(q: Tensor, k: Tensor, v: Tensor) -> tuple[Any, ...]:
    return q, k, v, torch.full_like(q, math.nan), q.new_full((len(q),), math.nan), *k.shape


def _operator(kernel: Kernel, if_nan: str) -> Operator:
    def launch(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        arguments = _arguments(q, k, v)
        with advising(ADVICE):
            kernel[len(q), WARP](*arguments)
        for name, result in zip(_OUTPUTS, arguments[3:5], strict=True):
            if len(spoilt := result.isnan().nonzero()):
                raise Wrong(f"`{name}{spoilt[0].tolist()}` is NaN. {if_nan}")
        return arguments[3], arguments[4]

    return launch


def _inputs(trial: Trial, queries: int, keys: int, D: int, device: Any) -> dict[str, Tensor]:
    shapes = {"q": (queries, D), "k": (keys, D), "v": (keys, D)}
    return trial.draw(shapes, requires_grad=False, device=device)


def _require_any_level(kernel: Kernel, trial: Trial, device: torch.device) -> None:
    too_low = "If every `expf` has underflowed to 0, the maximum began too high. Use `-INFINITY`."
    causes = {
        300: "`expf` overflows above 88. Subtract the largest score so far, not a fixed one.",
        -300: too_low,
        -20_000: too_low,
    }
    for level, cause in causes.items():
        q, k, v = _inputs(trial, 3, 7, 16, "cpu").values()
        q[:, 0], k[:, 0] = 4, level
        k[0, 0] = level - 200
        trial.trying(f"scores near {level:,}")
        launch = _operator(kernel, f"Ordinary scores work. {cause}")
        results = launch(*(x.to(device) for x in (q, k, v)))
        expected = _reference(q.double(), k.double(), v.double())
        # A score's rounding error grows with its size, and becomes the weight's relative error.
        allowed = 8 * abs(level) * torch.finfo(torch.float32).eps
        for name, result, right in zip(_OUTPUTS, results, expected, strict=True):
            if not (error := relative_error(result.cpu(), right)) <= allowed:
                raise Wrong(f"Ordinary scores work, but here `{name}` is off by {error:.2%}.")


def _require_one_pass(kernel: Kernel, trial: Trial) -> None:
    queries, keys, D = 2, 37, WARP
    trial.trying(f"a trace of {queries} queries and {keys} keys, with D = {D}")
    with advising(ADVICE):
        trace = kernel[queries, WARP].trace(
            *_arguments(*_inputs(trial, queries, keys, D, "cpu").values())
        )
    for name in "kv":
        times = int(trace.accesses(name, "load").width.sum()) / (queries * keys * D)
        if times >= 1.5:
            raise Wrong(
                f"The numbers are right, but each block reads every element of `{name}` "
                f"{times:.3g} times. Once is enough: loop once, and let lane `d` read feature `d`."
            )
        if (lanes := len(trace.accesses(name, "load").thread.unique())) < D:
            raise Wrong(
                f"The numbers are right, but only {lanes} of the {D} lanes load from `{name}`. Let "
                "lane `d` load feature `d`, so that the loads are coalesced."
            )
    loads = (trace.accesses(name, "load") for name in "kv")
    of_keys, of_values = (load.request[load.block == 0].tolist() for load in loads)
    if min(of_values, default=0) > max(of_keys, default=0):
        raise Wrong(
            "The numbers are right, but it reads every key before the first value, so it has to "
            "store a whole row of scores. Use each score as soon as you have it, and drop it."
        )


def verify(answer: Any, trial: Trial) -> None:
    kernel = SanitizedSource(answer).kernel("attend")
    launch = _operator(kernel, _UNSET)
    for device in devices(trial):
        for sizes in ((3, 7, 32), (5, 3, 13), (2, 1, 1), (1, 67, 7)):
            inputs = _inputs(trial, *sizes, device)
            trial.compare(launch, _reference, inputs, suspects=SUSPECTS, outputs=_OUTPUTS)
        _require_any_level(kernel, trial, device)
        if device.type == "cpu":
            _require_one_pass(kernel, trial)


NAME = "kernel-online-attention"
HINTS = (
    "Each lane keeps three floats. The maximum m and the total ℓ are the same in every lane. The "
    "third float is the lane's own feature of a, the weighted sum of the values. Loop over the "
    "keys one at a time.",
    "The score of key j is `warp_sum` of `q[i * D + d] * k[j * D + d]`, divided by `sqrtf(D)`. "
    "A lane with `d >= D` passes 0 instead, and must not return before the last shuffle.",
    "Start from `m = -INFINITY`. For each key, find the new maximum, multiply both sums by "
    "`expf(m - largest)`, add the key's terms, and only then set `m = largest`.",
)
PRAISE = "Your kernel reads the keys once, stores no scores, and passes the sanitizer."
