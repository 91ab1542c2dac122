from typing import Any

import torch
from torch import Tensor

from ....diagnosis.tracing import Allocations
from ...trial import Operator, Trial, Wrong, relative_error
from .attention import GRADIENTS, gradients, scores_of, through_scores

STUB = """\
def tiled_backward(q, k, v, out, lse, grad, tile):
    return ...
"""

SOLUTION = """\
def tiled_backward(q, k, v, out, lse, grad, tile):
    scale = 1 / math.sqrt(q.shape[-1])
    mean = (grad * out).sum(-1, keepdim=True)
    dq, dk, dv = torch.zeros_like(q), [], []
    for keys, values in zip(k.split(tile, -2), v.split(tile, -2), strict=True):
        weights = (scale * q @ keys.mT - lse[..., None]).exp()
        scaled = scale * weights * (grad @ values.mT - mean)
        dq += scaled @ keys
        dk.append(scaled.mT @ q)
        dv.append(weights.mT @ grad)
    return dq, torch.cat(dk, -2), torch.cat(dv, -2)
"""


def _reference(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _, _, grad, _ = rest
    return gradients(q, k, v, scores_of(q, k).softmax(-1), grad)


def _slipping(slip: str) -> Operator:
    def backward(
        q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, grad: Tensor, tile: int
    ) -> tuple[Tensor, ...]:
        parts: list[tuple[Tensor, ...]] = []
        for keys, values in zip(k.split(tile, -2), v.split(tile, -2), strict=True):
            scores, to_weights = scores_of(q, keys), grad @ values.mT
            weights = scores.softmax(-1) if slip == "softmax" else (scores - lse[..., None]).exp()
            mean = (weights * to_weights if slip == "mean" else grad * out).sum(-1, keepdim=True)
            if slip == "queries" and len(parts) * tile >= q.shape[-2]:
                weights = torch.zeros_like(weights)
            to_scores = weights * (to_weights - mean) * q.shape[-1] ** (0.5 * (slip == "scale"))
            parts.append((*through_scores(q, keys, to_scores), weights.mT @ grad))
        dq, dk, dv = zip(*parts, strict=True)
        total = dq[-1] if slip == "overwrite" else torch.stack(dq).sum(0)
        return total, torch.cat(dk, -2), torch.cat(dv, -2)

    return backward


SUSPECTS = {
    "A softmax over one tile knows nothing of the other keys. `lse` does.": _slipping("softmax"),
    "The weighted mean runs over all the keys, not one tile's. Get it from `grad` and `out`.": (
        _slipping("mean")
    ),
    "Every tile contributes to `dq`, and this is only the last one's share.": (
        _slipping("overwrite")
    ),
    "The scores were divided by √D, so their gradient is too.": _slipping("scale"),
    "The last keys are left out. Loop up to the number of keys, not the number of queries.": (
        _slipping("queries")
    ),
}


def _inputs(
    trial: Trial, shape: tuple[int, ...], keys: int, tile: int, level: float = 0
) -> dict[str, Any]:
    q, grad = (trial.randn(*shape, requires_grad=False) for _ in range(2))
    k, v = (trial.randn(*shape[:-2], keys, shape[-1], requires_grad=False) for _ in range(2))
    if level:  # raises every score by as much
        q[..., 0], k[..., 0] = shape[-1] ** 0.5, level
    scores = scores_of(q, k)
    out, lse = scores.softmax(-1) @ v, scores.logsumexp(-1)
    return {"q": q, "k": k, "v": v, "out": out, "lse": lse, "grad": grad, "tile": tile}


def _require_no_overflow(function: Operator, trial: Trial) -> None:
    trial.trying("scores near 300")
    inputs = _inputs(trial, (1, 2, 5, 4), 7, 3, level=300).values()
    expected, results = _reference(*inputs), function(*inputs)
    if not all(result.isfinite().all() for result in results):
        raise Wrong(
            "Ordinary scores work, but these give NaN or infinity. `exp` overflows above 88, so "
            "subtract `lse` from the scores before you take it."
        )
    for name, result, right in zip(GRADIENTS, results, expected, strict=True):
        if (error := relative_error(result, right)) > 0.05:
            raise Wrong(f"Ordinary scores work, but here `{name}` is off by {error:.0%}.")


def _require_own_work(function: Operator, trial: Trial) -> None:
    calls = trial.calls(function, *_inputs(trial, (1, 2, 5, 4), 7, 3).values())
    if fused := [name for name in calls if "attention" in name]:
        raise Wrong(f"This calls PyTorch's own `{fused[0]}`. Write the loop over tiles yourself.")


def _require_linear_memory(function: Operator, trial: Trial) -> None:
    length, tile = 384, 8
    inputs = _inputs(trial, (1, 1, length, 4), length, tile)
    trial.trying(f"{length} queries and keys, in tiles of {tile}")
    with Allocations() as allocations:
        function(*inputs.values())
    matrix = length * length * inputs["q"].element_size()
    if allocations.biggest[0] >= matrix:
        raise Wrong(
            f"The numbers are right, but it makes a tensor of shape {tuple(allocations.biggest[1])}"
            ", with an element for every query and key. Take the keys `tile` at a time."
        )
    if allocations.peak >= matrix / 2:
        raise Wrong(
            f"The numbers are right, but {allocations.peak:,} bytes are alive at once, and all the "
            f"weights take {matrix:,}. After each tile, keep only its gradients."
        )


def verify(answer: Any, trial: Trial) -> None:
    function = trial.function(answer)
    for shape, keys, tile in (((2, 3, 7, 5), 12, 4), ((3, 1, 9, 6), 11, 3), ((1, 2, 5, 3), 2, 8)):
        inputs = _inputs(trial, shape, keys, tile)
        trial.compare(function, _reference, inputs, suspects=SUSPECTS, outputs=GRADIENTS)
    _require_own_work(function, trial)
    _require_no_overflow(function, trial)
    _require_linear_memory(function, trial)


NAME = "attention-tiled-backward"
HINTS = (
    "Loop over tiles of keys, as `online_attention` does. A tile's weights are "
    "`exp(scores - lse)`, and their gradient is `grad @ values.mT`.",
    "The softmax's backward needs Σⱼ Pᵢⱼ Gᵢⱼ over all the keys. Gᵢⱼ is `grad[i] · v[j]`, so you "
    "can take `grad[i]` out of the sum. Forward has already computed the sum that remains.",
    "Each tile gives the complete rows of `dk` and `dv` for its own keys. It also gives a "
    "contribution to every row of `dq`, so add those up over the tiles.",
)
PRAISE = "All three gradients are right, and only a few tiles of weights exist at any time."
