from typing import Any

import torch

from ...checkers.triton.kernels import Launch, examine
from ...trial import Trial
from .attention import ADVICE, CASES, SIZES, Case, forward_launch, skipping

STUB = f"""\
@triton.jit
def causal_forward(
    q_ptr, k_ptr, v_ptr, lengths_ptr, o_ptr, lse_ptr, n, scale,
{SIZES}
    base, length = tl.program_id(1).to(tl.int64) * n, tl.load(lengths_ptr + tl.program_id(1))
    first = tl.program_id(0) * QUERIES
    i = first + tl.arange(0, QUERIES)
    q = load_rows(q_ptr, base + i, i < length, D)
    m, total, acc = nothing_seen(QUERIES, D)
    for start in range(0, n, KEYS):
        j = start + tl.arange(0, KEYS)
        k = load_rows(k_ptr, base + j, j < length, D)
        v = load_rows(v_ptr, base + j, j < length, D)
        s = tl.where(j[None, :] <= i[:, None], product(q, tl.trans(k)) * scale, -float("inf"))
        m, total, acc = absorb(s, v, m, total, acc)
    store_rows(o_ptr, base + i, tl.where(i[:, None] < length, acc / total[:, None], 0.0), i < n)
    tl.store(lse_ptr + base + i, tl.where(i < length, m + tl.log(total), 0.0), mask=i < n)
"""

SOLUTION = STUB.replace(
    "    for start in range(0, n, KEYS):",
    "    end = tl.where(first < length, tl.minimum(first + QUERIES, length), 0)\n"
    "    for start in range(0, end, KEYS):",
)


def _launch(case: Case, trial: Trial) -> Launch:
    i, j = torch.arange(case.n)[:, None], torch.arange(case.n)
    first = i // case.queries * case.queries
    suspects = {
        "The loop stops too soon when `QUERIES` is larger than `KEYS`. It has to reach the key of "
        "the tile's last query.": case.visible(True) & (j // case.keys * case.keys <= first),
        "Queries see later keys. A tile on the diagonal still needs the mask.": (
            case.real()[:, :, None] & (j < first + case.queries)
        ),
    }
    return forward_launch(case, trial, True, suspects)


def verify(answer: Any, trial: Trial) -> None:
    launches = [_launch(case, trial) for case in CASES]
    examine(answer, trial, launches, ADVICE, also=skipping(answer, trial, launches, 2, ["q"]))


NAME = "flash-causal-skipping"
HINTS = (
    "Only the end of the loop has to change. What is the last key that any real query of this "
    "program sees?",
    "The tile's last query is `first + QUERIES - 1`, unless the sequence ends before that. If the "
    "sequence ends before `first`, the program needs no key at all.",
    "Loop up to `tl.where(first < length, tl.minimum(first + QUERIES, length), 0)`.",
)
PRAISE = "The results are the same, and it skips every tile that has no visible score."
