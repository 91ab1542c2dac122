from typing import Any

from ...checkers.triton.kernels import examine
from ...trial import Trial
from .attention import ADVICE, CASES, SIZES, backward_launch, skipping

_START = f"""\
@triton.jit
def query_gradient(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, lengths_ptr, dq_ptr, n, scale,
{SIZES}
    base, length = tl.program_id(1).to(tl.int64) * n, tl.load(lengths_ptr + tl.program_id(1))
    first = tl.program_id(0) * QUERIES
    i = first + tl.arange(0, QUERIES)
    q, do = load_rows(q_ptr, base + i, i < length, D), load_rows(do_ptr, base + i, i < length, D)
    lse = tl.load(lse_ptr + base + i, mask=i < length, other=0.0)
    delta = tl.load(delta_ptr + base + i, mask=i < length, other=0.0)
"""

STUB = f"{_START}    ...\n"

SOLUTION = f"""{_START}\
    dq = tl.zeros([QUERIES, D], tl.float32)
    end = tl.where(first < length, tl.minimum(first + QUERIES, length), 0)
    for start in range(0, end, KEYS):
        j = start + tl.arange(0, KEYS)
        k, v = load_rows(k_ptr, base + j, j < length, D), load_rows(v_ptr, base + j, j < length, D)
        s = tl.where(j[None, :] <= i[:, None], product(q, tl.trans(k)) * scale, -float("inf"))
        p = tl.exp(s - lse[:, None])
        ds = p * (product(do, tl.trans(v)) - delta[:, None])
        dq += product(ds, k)
    store_rows(dq_ptr, base + i, dq * scale, i < n)
"""


def verify(answer: Any, trial: Trial) -> None:
    launches = [backward_launch(case, trial, ["dq"]) for case in CASES]
    counts = skipping(answer, trial, launches, 3, ["q", "do"])
    examine(answer, trial, launches, ADVICE, also=counts)


NAME = "flash-query-gradient"
HINTS = (
    "The loop and the masked scores are those of `causal_forward`. There is no running maximum, "
    "because `lse` is final.",
    "Start `dq` as float32 zeros of shape `[QUERIES, D]`. For each tile of keys make `s`, `p`, "
    "`dp` and `ds`. `lse` and `delta` belong to the rows, so they need `[:, None]`.",
    "`ds = p * (product(do, tl.trans(v)) - delta[:, None])`, then `dq += product(ds, k)`. After "
    "the loop, store `dq * scale` under the mask `i < n`.",
)
PRAISE = "The gradient of the queries is right, with the weights recomputed one tile at a time."
