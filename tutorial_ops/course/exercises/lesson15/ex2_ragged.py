from typing import Any

from ...checkers.triton.kernels import Launch, examine
from ...trial import Trial
from .attention import ADVICE, CASES, SIZES, Case, forward_launch

_START = f"""\
@triton.jit
def ragged_forward(
    q_ptr, k_ptr, v_ptr, lengths_ptr, o_ptr, lse_ptr, n, scale,
{SIZES}
    base, length = tl.program_id(1).to(tl.int64) * n, tl.load(lengths_ptr + tl.program_id(1))
    i = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    q = load_rows(q_ptr, base + i, i < length, D)
    m, total, acc = nothing_seen(QUERIES, D)
    for start in range(0, length, KEYS):
        j = start + tl.arange(0, KEYS)
        k = load_rows(k_ptr, base + j, j < length, D)
"""

STUB = f"""{_START}\
        v = load_rows(v_ptr, base + j, j < n, D)
        s = tl.where(j[None, :] < n, product(q, tl.trans(k)) * scale, -float("inf"))
        m, total, acc = absorb(s, v, m, total, acc)
    store_rows(o_ptr, base + i, acc / total[:, None], i < length)
    tl.store(lse_ptr + base + i, m + tl.log(total), mask=i < length)
"""

SOLUTION = f"""{_START}\
        v = load_rows(v_ptr, base + j, j < length, D)
        s = tl.where(j[None, :] < length, product(q, tl.trans(k)) * scale, -float("inf"))
        m, total, acc = absorb(s, v, m, total, acc)
    store_rows(o_ptr, base + i, tl.where(i[:, None] < length, acc / total[:, None], 0.0), i < n)
    tl.store(lse_ptr + base + i, tl.where(i < length, m + tl.log(total), 0.0), mask=i < n)
"""

_KEYS = (
    "Keys in the padding get a weight. They load as zeros, so their scores are 0. Set those "
    "scores to -inf."
)
_QUERIES = "The rows of the padding hold an average of the values, and should hold zeros."


def _launch(case: Case, trial: Trial) -> Launch:
    real, square = case.real(), (-1, case.n, case.n)
    visited = case._replace(lengths=tuple(n + -n % case.keys for n in case.lengths)).real()
    suspects = {
        _KEYS: real[:, :, None] & visited[:, None, :],
        _QUERIES: real[:, None, :].expand(square),
        f"{_KEYS}\n{_QUERIES}": visited[:, None, :].expand(square),
    }
    return forward_launch(case, trial, False, suspects)


def verify(answer: Any, trial: Trial) -> None:
    # The values are judged first with zeros as padding, so that each fault shows by itself.
    cases = CASES[0]._replace(padding=0.0), *CASES[1:]
    examine(answer, trial, [_launch(case, trial) for case in cases], ADVICE)


NAME = "flash-ragged"
HINTS = (
    "At each `n` and each `length`, ask which is meant: the rows that exist in memory, or the rows "
    "that hold tokens.",
    "Loads and scores stop at `length`. Stores go on to `n`, and need zeros from `length` on.",
    "Store `tl.where(i[:, None] < length, acc / total[:, None], 0.0)` under the mask `i < n`, and "
    "treat `lse` in the same way.",
)
PRAISE = "It is right for every length, including 0, whatever the padding holds."
