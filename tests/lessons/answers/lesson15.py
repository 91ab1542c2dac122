"""An answer that is right in the interpreter, and fast enough, costs a run of the compiler."""

from . import Answer

END = "tl.where(first < length, tl.minimum(first + QUERIES, length), 0)"
KEY_LOOP = "for start in range(0, end, KEYS):"
QUERY_LOOP = "range(first, length, QUERIES)"
LOAD_Q = "q = load_rows(q_ptr, base + i, i < length, D)"
LOAD_K = "k = load_rows(k_ptr, base + j, j < length, D)"
LOAD_V = "v = load_rows(v_ptr, base + j, j < length, D)"
SCORES = "product(q, tl.trans(k)) * scale"
CAUSAL = f's = tl.where(j[None, :] <= i[:, None], {SCORES}, -float("inf"))'
ABSORB = "m, total, acc = absorb(s, v, m, total, acc)"
OUTPUT = "tl.where(i[:, None] < length, acc / total[:, None], 0.0)"
WEIGHTS = "p = tl.exp(s - lse[:, None])"
PRODUCTS = "products of tiles"
TIMES_THE_MASK = {CAUSAL: f"s = {SCORES}", WEIGHTS: f"{WEIGHTS} * (j[None, :] <= i[:, None])"}


def under_a_condition(*lines):
    """The loop goes over every tile, and these of its lines run only for a tile with work."""
    body = "\n        ".join(lines)
    indented = "\n            ".join(("if start < end:", *lines))
    return {KEY_LOOP: "for start in range(0, n, KEYS):", body: indented}


WRONG = {
    "flash-forward": [
        Answer(
            "Corrects only `total`",
            {"acc * correction[:, None]": "acc"},
            "`acc` still has terms",
            reply="Which maximum was subtracted when the terms in `acc` were computed?",
        ),
        Answer("corrects only `acc`", {"total * correction": "total"}, "`total` still has terms"),
        Answer("corrects the columns", {"correction[:, None]": "correction"}, "the columns of"),
        Answer("never divides", {"acc / total[:, None]": "acc"}, "do not add up to 1"),
        Answer(
            "Stores `tl.log(total)`",
            {"m + tl.log(total)": "tl.log(total)"},
            "add `m` back",
            reply="What was subtracted from every score?",
        ),
        Answer("plain `tl.dot`", {"product(p, v)": "tl.dot(p, v)"}, "about three digits"),
    ],
    "flash-ragged": [
        Answer(
            "Masks the scores at `n`",
            {"j[None, :] < length": "j[None, :] < n"},
            "Keys in the padding get a weight",
            reply="What is the score of a key of zeros, and what is its exponential?",
        ),
        Answer(
            "Loads the padding of `v`",
            {LOAD_V: LOAD_V.replace("length", "n")},
            "the padding of every input holds NaN",
            reply="Its weight is 0. What is 0 times NaN?",
        ),
        Answer("stores no padding", {"0.0), i < n)": "0.0), i < length)"}, "store all `n` rows"),
        Answer("clears no padding", {OUTPUT: "acc / total[:, None]"}, "an average of the values"),
        Answer(
            "clears before it divides",
            {OUTPUT: "tl.where(i[:, None] < length, acc, 0.0) / total[:, None]"},
            "one sequence is empty",
        ),
    ],
    "flash-causal-skipping": [
        Answer(
            "Stops at the diagonal, and forgets the padding",
            {END: "first + QUERIES"},
            PRODUCTS,
            reply="What does a program do if all its queries are padding?",
        ),
        Answer("stops at the length", {END: "length"}, PRODUCTS),
        Answer(
            "Stops one tile of keys after `first`",
            {"first + QUERIES, length": "first + KEYS, length"},
            "stops too soon",
            reply="Try it with 32 queries and 16 keys to a tile.",
        ),
        Answer("leaves out the diagonal", {END: "first"}, "meets no key"),
        Answer("skips only the products", under_a_condition(CAUSAL, ABSORB), "row of `k`"),
        Answer("loads `q` at each step", {LOAD_K: f"{LOAD_K}\n        {LOAD_Q}"}, "row of `q`"),
    ],
    "flash-query-gradient": [
        Answer(
            "Leaves out `scale`",
            {"dq * scale": "dq"},
            "needs that factor too",
            reply="What is the derivative of a score with respect to its query?",
        ),
        Answer("leaves out `delta`", {" - delta[:, None]": ""}, "is not subtracted"),
        Answer(
            "Visits every key",
            {END: "length"},
            PRODUCTS,
            reply="A weight of 0 passes back no gradient. Which tiles did forward skip?",
        ),
        Answer(
            "divides two exponentials",
            {WEIGHTS: "p = tl.exp(s) / tl.exp(lse[:, None])"},
            "some scores are over 100",
        ),
        Answer("multiplies the weights by the mask", TIMES_THE_MASK, "some scores are over 100"),
    ],
    "flash-key-gradients": [
        Answer(
            "Starts at query 0",
            {QUERY_LOOP: "range(0, length, QUERIES)"},
            PRODUCTS,
            reply="Which is the first query that sees any of this program's keys?",
        ),
        Answer(
            "Leaves out `scale`",
            {"dk * scale": "dk"},
            "needs that factor too",
            reply="`dv` does not pass through the scores, but `dk` does.",
        ),
        Answer("multiplies the weights by the mask", TIMES_THE_MASK, "0 times infinity"),
        Answer("stores no padding", {"dv, j < n": "dv, j < length"}, "store all `n` rows"),
        Answer(
            "loads the padding of `lse`",
            {"lse_ptr + base + i, mask=i < length": "lse_ptr + base + i, mask=i < n"},
            "the padding of every input holds NaN",
        ),
    ],
}

RIGHT = {
    "flash-forward": [
        Answer("with `tl.exp2`", {"tl.exp(m - new_m)": "tl.exp2((m - new_m) * 1.4426950408889634)"})
    ],
    "flash-causal-skipping": [
        Answer("a condition in the loop", under_a_condition(LOAD_K, LOAD_V, CAUSAL, ABSORB)),
        Answer(
            "the longest programs first, with Python's `min` and `if`",
            {
                "tl.program_id(0) *": "(tl.num_programs(0) - 1 - tl.program_id(0)) *",
                END: "min(first + QUERIES, length)\n    if first >= length:\n        end = 0",
            },
        ),
    ],
    "flash-query-gradient": [
        Answer(
            "masks the weights",
            {
                CAUSAL: f"s = {SCORES}",
                WEIGHTS: "p = tl.where(j[None, :] <= i[:, None], tl.exp(s - lse[:, None]), 0.0)",
            },
        ),
        Answer(
            "counts tiles, and scales each",
            {
                KEY_LOOP: "for tile in range(tl.cdiv(end, KEYS)):",
                "j = start +": "j = tile * KEYS +",
                "product(ds, k)": "product(ds * scale, k)",
                "dq * scale": "dq",
            },
        ),
    ],
    "flash-key-gradients": [
        Answer(
            "starts at a whole tile of queries",
            {QUERY_LOOP: "range(first // QUERIES * QUERIES, length, QUERIES)"},
        ),
        Answer(
            "a row of scores for each key",
            {
                "j[None, :] <= i[:, None]": "j[:, None] <= i[None, :]",
                "product(q, tl.trans(k))": "product(k, tl.trans(q))",
                "lse[:, None]": "lse[None, :]",
                "product(do, tl.trans(v)) - delta[:, None]": "product(v, do.T) - delta[None, :]",
                "tl.trans(p)": "p",
                "tl.trans(ds)": "ds",
            },
        ),
    ],
}
