import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...checkers.triton.kernels import Launch, examine
from ...trial import Operator, Trial
from .attention import ADVICE, CASES, SIZES, Case, forward, scores

_START = f"""\
@triton.jit
def flash_forward(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, n, scale,
{SIZES}
    base = tl.program_id(1).to(tl.int64) * n
    i = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    q = load_rows(q_ptr, base + i, i < n, D)
    m, total = tl.full([QUERIES], -float("inf"), tl.float32), tl.zeros([QUERIES], tl.float32)
    acc = tl.zeros([QUERIES, D], tl.float32)
    for start in range(0, n, KEYS):
        j = start + tl.arange(0, KEYS)
        k, v = load_rows(k_ptr, base + j, j < n, D), load_rows(v_ptr, base + j, j < n, D)
        s = tl.where(j[None, :] < n, product(q, tl.trans(k)) * scale, -float("inf"))
        new_m = tl.maximum(m, tl.max(s, axis=1))
"""

STUB = f"""{_START}\
        correction = ...
        p = ...
        total = ...
        acc = ...
        m = new_m
    store_rows(o_ptr, base + i, ..., i < n)
    tl.store(lse_ptr + base + i, ..., mask=i < n)
"""

SOLUTION = f"""{_START}\
        correction = tl.exp(m - new_m)
        p = tl.exp(s - new_m[:, None])
        total = total * correction + tl.sum(p, axis=1)
        acc = acc * correction[:, None] + product(p, v)
        m = new_m
    store_rows(o_ptr, base + i, acc / total[:, None], i < n)
    tl.store(lse_ptr + base + i, m + tl.log(total), mask=i < n)
"""


def _along_columns(correction: Tensor, head: int) -> Tensor:
    """What each element of `acc` is multiplied by, if square tiles broadcast the wrong way."""
    n = correction.shape[1]
    tiles = F.pad(correction[..., 0], (0, -n % head), value=1).unflatten(1, (-1, head))
    return tiles.repeat_interleave(head, 1)[:, :n]


def _online(keys: int, fault: str) -> Operator:
    def operator(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        m = torch.full_like(q[..., :1], -math.inf)
        total, acc = torch.zeros_like(m), torch.zeros_like(q)
        for s, values in zip(scores(q, k).split(keys, 2), v.split(keys, 1), strict=True):
            new_m = m.maximum(s.amax(2, keepdim=True))
            correction, p, m = (m - new_m).exp(), (s - new_m).exp(), new_m
            total = total * (1 if fault == "total" else correction) + p.sum(2, keepdim=True)
            if fault == "columns":
                correction = _along_columns(correction, q.shape[-1])
            acc = acc * (1 if fault == "acc" else correction) + p @ values
        lse = total.log() + m * (fault != "lse")
        return acc / (1 if fault == "o" else total), lse[..., 0]

    return operator


_FAULTS = {
    "acc": "`acc` still has terms that were computed with the old maximum. Correct it too.",
    "total": "`total` still has terms that were computed with the old maximum. Correct it too.",
    "columns": (
        "`correction` multiplies the columns of `acc`, but it has a number for each row. Write "
        "`correction[:, None]`."
    ),
    "o": "The weights do not add up to 1 until `acc` is divided by `total`.",
    "lse": "`total` sums `exp(s - m)`, so add `m` back to its logarithm.",
}


def _launch(case: Case, trial: Trial) -> Launch:
    return case.launch(
        case.draw(trial, "q", "k", "v"),
        ("o", "lse"),
        functools.partial(forward, case.visible(False)),
        {cause: _online(case.keys, fault) for fault, cause in _FAULTS.items()},
        ragged=False,
    )


def verify(answer: Any, trial: Trial) -> None:
    cases = Case(21, (21, 21), 16, 16, 16), Case(37, (37,), 16, 32, 16), CASES[2]
    examine(answer, trial, [_launch(case, trial) for case in cases], ADVICE)


NAME = "flash-forward"
HINTS = (
    "`log_sum_exp` has the lines for `total` and for the second store. `acc` needs the same "
    "correction as `total`, and has a row for each query.",
    "`correction` and `total` have one number for each query. Write `correction[:, None]` to "
    "multiply the rows of `acc`, and `product(p, v)` for the tile's weighted values.",
    "`acc = acc * correction[:, None] + product(p, v)`, and the output is `acc / total[:, None]`.",
)
PRAISE = "It finds the output and the log-sum-exp in one pass, and never stores a score."
