"""Each answer in CUDA is a build."""

from . import Answer

WARM_UP = "    work()\n    synchronize()\n    start"
LAST_WAIT = "    synchronize()\n    return"
GROUPS = "for (int64_t i = first; i < n / 4; i += step) {"
TAIL = "for (int64_t i = n / 4 * 4 + first; i < n; i += step) out[i] = a[i] + b[i];"
WIDE_STORE = (
    "reinterpret_cast<float4*>(out)[i] = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);"
)
BY_MEMBER = {
    "const float4 ": "const float4& ",
    WIDE_STORE: "float4& o = reinterpret_cast<float4*>(out)[i];\n"
    "    o.x = p.x + q.x; o.y = p.y + q.y; o.z = p.z + q.z; o.w = p.w + q.w;",
}
UNROLLED = "for (int k = 0, j = lane(); k < 32; ++k, j += 32) {"
ARRAYS = "float h[32] = {}, x_hat[32] = {};"
RESULT = "r * (h[k] - mean_h - x_hat[k] * mean_hx)"
ROWS = "for (int64_t row = warp_index(); row < rows; row += warp_count()) {"
OWN = "float own[32] = {}, squares = 0;"
SQUARES = "squares += own[k] * own[k];"

WRONG = {
    "gpu-timer": [
        Answer(
            "No wait at the end",
            {LAST_WAIT: "    return"},
            "The clock stops while",
            reply="When the loop ends, how many of the kernels have run?",
        ),
        Answer(
            "No warm-up",
            {WARM_UP: "    synchronize()\n    start"},
            "also loads the code",
            reply="What does the first call do that the others do not?",
        ),
        Answer(
            "waits before the warm-up",
            {WARM_UP: "    synchronize()\n    work()\n    start"},
            "The clock starts while",
        ),
        Answer("waits in the loop", {LAST_WAIT: f"    {LAST_WAIT}"}, "stands idle"),
        Answer("never waits", {"    synchronize()\n": ""}, "never waits"),
        Answer("the total", {" / calls": ""}, "Divide the time"),
    ],
    "occupancy-by-hand": [
        Answer(
            "The registers are one pool",
            {"4 * (16_384 // of_warp)": "65_536 // of_warp"},
            "each quarter",
            reply="Can a warp take some of its registers from one quarter, and some from another?",
        ),
        Answer(
            "Shared memory is not rounded",
            {"256 * math.ceil(shared_bytes / 256)": "shared_bytes"},
            "of the SM's 65,536",
            reply="How many bytes does a block get when it asks for 13,100?",
        ),
        Answer(
            "registers not rounded",
            {"256 * math.ceil(32 * registers / 256)": "32 * registers"},
            "each quarter",
        ),
        Answer("no shared memory", {" if of_block else 16": ""}, "sets no limit"),
        Answer("counts threads", {"32 // warps": "1024 // threads"}, "whole warps"),
    ],
    "kernel-wide-loads": [
        Answer(
            "Wide loads and narrow stores",
            {
                WIDE_STORE: "out[4 * i] = p.x + q.x; out[4 * i + 1] = p.y + q.y;\n"
                "    out[4 * i + 2] = p.z + q.z; out[4 * i + 3] = p.w + q.w;"
            },
            "requests for `out`",
            reply="It is right. How many instructions store one group of four?",
        ),
        Answer(
            "The last elements are forgotten",
            {TAIL: ""},
            "3 of the 8195 elements",
            reply="With 7 elements, who adds the last three?",
        ),
        Answer(
            "four loads through a `float*`",
            {
                "reinterpret_cast<const float4*>(b)[i]": (
                    "{b[4 * i], b[4 * i + 1], b[4 * i + 2], b[4 * i + 3]}"
                )
            },
            "requests for `b`",
        ),
        Answer(
            "the tail needs three threads",
            {TAIL: "if (first < n % 4) out[n - 1 - first] = a[n - 1 - first] + b[n - 1 - first];"},
            "2 of the 11 elements",
        ),
        Answer("rounds the groups up", {"i < n / 4;": "i < (n + 3) / 4;"}, "whole groups of four"),
        Answer(
            "a run of groups for each thread",
            {
                GROUPS: "const int64_t each = (n / 4 + step - 1) / step;\n"
                "  for (int64_t i = first * each; i < n / 4 && i < (first + 1) * each; ++i) {"
            },
            "sectors for `a`",
        ),
    ],
    "kernel-five-passes": [
        Answer(
            "Only the gradient is kept",
            {RESULT: "r * (h[k] - mean_h - (x[start + j] - mu) * r * mean_hx)"},
            "sectors for `x`",
            reply="It is right. Which tensors does your last loop still load?",
        ),
        Answer(
            "The arrays are indexed by the column",
            {RESULT: "r * (h[j] - mean_h - x_hat[j] * mean_hx)"},
            "of 32 elements",
            reply="Lane 3 has columns 3, 35 and 67. Where in its array is column 67?",
        ),
        Answer(
            "sums h for the bias",
            {"of_bias[k] += g;": "of_bias[k] += h[k];", "+= g * x_hat[k]": "+= h[k] * x_hat[k]"},
            "before it meets the weight",
        ),
        Answer(
            "keeps g in place of h",
            {"of_bias[k] += g;": "of_bias[k] += g;\n      h[k] = g;"},
            "starts from `g`",
        ),
        Answer(
            "parks h in grad_x",
            {
                "sum_h += h[k];": "sum_h += h[k];\n      grad_x[start + j] = h[k];",
                RESULT: "r * (grad_x[start + j] - mean_h - x_hat[k] * mean_hx)",
            },
            "in its loads for `grad_x`",
        ),
        Answer(
            "one warp takes every row",
            {ROWS: "for (int64_t row = 0; row < rows && warp_index() == 0; ++row) {"},
            "should divide the rows",
        ),
        Answer(
            "the last loop runs to `columns`",
            {
                f"{UNROLLED}\n      if (j < columns) grad_x": (
                    "for (int j = lane(); j < columns; j += 32) {\n      grad_x"
                ),
                RESULT: RESULT.replace("[k]", "[j / 32]"),
            },
            "`h` would be in local memory",
        ),
        Answer(
            "too long for nvcc to unroll",
            {"float h[32]": "float hs[32]", "h[k]": "hs[k]", "k < 32": "j < columns"},
            "`hs` would be in local memory",
        ),
    ],
    "kernel-add-rms-norm": [
        Answer(
            "The sum is read back from memory",
            {
                "    total[start + j] = own[k];\n": "",
                SQUARES: f"{SQUARES}\n    if (j < columns) total[start + j] = own[k];",
                "own[k] * r": "total[start + j] * r",
            },
            "in its loads for `total`",
            reply="It is right. Who had that value a moment ago?",
        ),
        Answer(
            "Spare warps have no guard",
            {"if (warp_index() >= rows) return;": ""},
            "warps with no row",
            reply="Seven rows take two blocks. What does the eighth warp do?",
        ),
        Answer("no epsilon", {" + 1e-5f": ""}, "under the square root"),
        Answer(
            "epsilon outside the root",
            {"rsqrtf(": "1 / (sqrtf(", " + 1e-5f": ") + 1e-5f"},
            "after the square root",
        ),
        Answer("no mean", {"warp_sum(squares) / columns": "warp_sum(squares)"}, "to make a mean"),
        Answer(
            "as many rounds as the row needs",
            {"k < 32": "k < (columns + 31) / 32"},
            "in local memory",
        ),
    ],
}

RIGHT = {
    "gpu-timer": [
        Answer("a longer warm-up", {WARM_UP: f"    work()\n    work()\n{WARM_UP}"}),
    ],
    "occupancy-by-hand": [
        Answer(
            "rounds a thread's registers to 8",
            {"256 * math.ceil(32 * registers / 256)": "32 * ((registers + 7) // 8 * 8)"},
        ),
    ],
    "kernel-wide-loads": [
        Answer("reads through references", {"const float4 ": "const float4& "}),
        Answer("stores through a reference", {WIDE_STORE: BY_MEMBER[WIDE_STORE]}),
        Answer("loads and stores by member", BY_MEMBER),
        Answer(
            "one thread takes the tail",
            {TAIL: "if (first == 0) for (int64_t i = n - n % 4; i < n; ++i) out[i] = a[i] + b[i];"},
        ),
        Answer(
            "one loop over the elements",
            {
                GROUPS: "for (int64_t i = 4 * first; i < n; i += 4 * step) {\n"
                "    if (i + 4 > n) {\n"
                "      for (int64_t j = i; j < n; ++j) out[j] = a[j] + b[j];\n"
                "      break;\n"
                "    }",
                "const float4 p = reinterpret_cast<const float4*>(a)[i];": (
                    "float4 p = *(const float4*)(a + i);"
                ),
                "reinterpret_cast<const float4*>(b)[i]": "*(const float4*)(b + i)",
                WIDE_STORE: "p.x += q.x; p.y += q.y; p.z += q.z; p.w += q.w;\n"
                "    *(float4*)(out + i) = p;",
                TAIL: "",
            },
        ),
    ],
    "kernel-five-passes": [
        Answer(
            "the row waits in shared memory",
            {
                ARRAYS: "__shared__ float kept[2][128][33];\n"
                "    float *h = kept[0][threadIdx.x], *x_hat = kept[1][threadIdx.x];"
            },
        ),
        Answer(
            "each warp takes a run of rows, and clamps its loads",
            {
                ROWS: "const int64_t each = (rows + warp_count() - 1) / warp_count();\n"
                "  const int64_t first = warp_index() * each;\n"
                "  for (int64_t row = first; row < rows && row < first + each; ++row) {",
                "if (j < columns) h[k] = grad[start + j];": (
                    "h[k] = grad[start + min(j, columns - 1)];"
                ),
            },
        ),
    ],
    "kernel-add-rms-norm": [
        Answer("nvcc finds the limit of `k` by itself", {"k < 32": "j < columns"}),
        Answer("both limits in the loop's condition", {"k < 32": "k < 32 && j < columns"}),
        Answer(
            "stores the sum at once",
            {
                "    total[start + j] = own[k];\n": "",
                SQUARES: f"{SQUARES}\n    if (j < columns) total[start + j] = own[k];",
            },
        ),
        Answer(
            "the row waits in shared memory",
            {
                OWN: "__shared__ float kept[4][1024];\n"
                "  float *own = kept[threadIdx.x / 32], squares = 0;",
                SQUARES: "if (j < columns) squares += own[j] * own[j];",
                "own[k]": "own[j]",
            },
        ),
    ],
}

NOTES = {
    "gpu-timer": "Draw the host and the GPU as two lines, and mark both readings of the clock.",
    "kernel-five-passes": (
        "Without nvcc, the check finds an array in local memory only if its index comes from the "
        "column. With nvcc, have the learner read the local bytes in the table after the check."
    ),
}
