"""An answer that is right in the interpreter costs a run of the compiler."""

from . import Answer

OFFSETS = "tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)"
LOAD_X = "x = tl.load(x_ptr + offsets, mask=mask)"
LOWEST = '-float("inf")'
ZEROS = "squares = tl.zeros([BLOCK], tl.float32)"
BRANCH = "factor = 1.0\n    if norm > limit:\n        factor = limit / norm"
CLEARED = "tl.where(j < columns, x - mean, 0.0)"
SECOND_LOAD = "x = tl.load(x_ptr + j, mask=j < columns)"
MEAN_SQUARE = "tl.sum(squares, axis=0) / columns"
STRIDED = "i * grad_row_stride + j[None, :] * grad_column_stride"
WIDE_ROW = "row.to(tl.int64) * columns"
ROW_LOOP = "for start in range(0, columns, BLOCK):"
STORE_BIAS = "tl.store(grad_bias_ptr + j, tl.sum(total, axis=0), mask=j < columns)"
STORE_VARIANCE = f"tl.store(variance_ptr + row, {MEAN_SQUARE})"

ATOMICS = {
    "total += grad_x": "tl.atomic_add(grad_bias_ptr + j, tl.sum(grad_x, 0), j < columns)",
    STORE_BIAS: "",
}

SECOND_PASS = """tl.debug_barrier()
        total += tl.load(grad_x_ptr + dense, mask=mask, other=0.0)"""

TANH_SLOPE = """t = libdevice.tanh(C * (x + A * libdevice.pow(x, 3.0)))
    slope = 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * (1 + 3 * x * x * A) * C
    tl.store"""

WRONG = {
    "triton-gelu-backward": [
        Answer(
            "Masks only the store",
            {LOAD_X: "x = tl.load(x_ptr + offsets)"},
            "needs a mask",
            reply="Which addresses does the last tile read, past the end of `x`?",
        ),
        Answer("mask one too long", {"offsets < n": "offsets <= n"}, "needs a mask"),
        Answer("mask one too short", {"offsets < n": "offsets < n - 1"}, "every offset below"),
        Answer(
            "`tl.arange` alone",
            {OFFSETS: "tl.arange(0, BLOCK)"},
            "begins at element",
            reply="Which offsets does program 1 get?",
        ),
        Answer(
            "No `.to(tl.float32)`",
            {".to(tl.float32)": ""},
            "takes no float16",
            reply="A tile has the dtype of its tensor. Convert to float32 as you load.",
        ),
        Answer(
            "a product in float16",
            {
                "(grad_ptr + offsets, mask=mask).to(tl.float32)": "(grad_ptr + offsets, mask=mask)",
                "gelu_slope(x)": "gelu_slope(x).to(grad.dtype)",
            },
            "takes no float16",
        ),
        Answer("loads x twice", {"load(grad_ptr": "load(x_ptr"}, "Both loads read `x_ptr`"),
        Answer("no decorator", {"@triton.jit\n": ""}, "the kernel itself"),
    ],
    "triton-repair-softmax": [
        Answer(
            "Leaves the store unmasked",
            {"axis=0), mask=mask)": "axis=0))"},
            "keeps them from storing",
            reply="Where are the elements past the end of a row stored?",
        ),
        Answer(
            "Keeps `other=0.0`",
            {LOWEST: "0.0"},
            "whose exponential is 0",
            reply="Follow one masked element. What does it hold after `tl.exp`?",
        ),
        Answer("pads with a low number", {LOWEST: "-1e4"}, "win the maximum here"),
        Answer("no other", {f", other={LOWEST}": ""}, "has no `other`"),
        Answer(
            "clears only for the sum",
            {LOWEST: "0.0", "axis=0))\n": "axis=0))\n    e = tl.where(mask, e, 0.0)\n"},
            "may have won",
        ),
        Answer(
            "no other, and cleared only for the sum",
            {f", other={LOWEST}": "", "axis=0))\n": "axis=0))\n    e = tl.where(mask, e, 0.0)\n"},
            "has no `other`",
        ),
        Answer(
            "Ignores `column_stride`",
            {"j * column_stride": "j"},
            "neighbours in memory",
            reply="Which parameter is never used?",
        ),
        Answer(
            "Uses the strides of `x` for `y`",
            {"row * columns + j": "row * row_stride + j * column_stride"},
            "`y` is contiguous",
            reply="Are those the strides of `x`, or of `y`?",
        ),
    ],
    "triton-make-it-compile": [
        Answer(
            "`squares = 0.0`",
            {ZEROS: "squares = 0.0"},
            "one turn of a loop",
            reply="Write down its dtype and its shape before the loop, and after one iteration.",
        ),
        Answer(
            "Keeps `factor = 1`",
            {"factor = 1.0": "factor = 1"},
            "Both branches",
            reply="What type is `factor` if the branch is taken, and what type if it is not?",
        ),
        Answer(
            "Keeps `columns.to(…)`",
            {"row.to(tl.int64) * columns": "row * columns.to(tl.int64)"},
            "equals 1 is compiled in",
            reply="What does the lesson's table say about an argument that equals 1? What else "
            "could you convert?",
        ),
        Answer("drops the conversion", {"row.to(tl.int64)": "row"}, "wraps round"),
        Answer("converts too late", {WIDE_ROW: "(row * columns).to(tl.int64)"}, "wraps round"),
        Answer("converts back", {WIDE_ROW: f"({WIDE_ROW}).to(tl.int32)"}, "wraps round"),
        Answer("unsigned", {"tl.int64)": "tl.uint32)"}, "wraps round"),
        Answer("divides 0 by 0", {BRANCH: "factor = tl.minimum(norm, limit) / norm"}, "or even 0"),
        Answer(
            "promises alignment",
            {WIDE_ROW: f"tl.multiple_of({WIDE_ROW}, 16)"},
            "promises a multiple of 16",
        ),
        Answer("no branch", {BRANCH: "factor = limit / norm"}, "is scaled up"),
        Answer("forgets the total", {"squares += x": "squares = x"}, "Only the last block"),
    ],
    "triton-row-variance": [
        Answer(
            "Relies on `other=0.0` in the second pass",
            {CLEARED: "x - mean", SECOND_LOAD: SECOND_LOAD.replace(")", ", other=0.0)")},
            "Clear it again",
            reply="What do the masked elements hold after you subtract the mean? The lesson's "
            "first kernel has the same bug.",
        ),
        Answer("unbiased", {MEAN_SQUARE: "tl.sum(squares) / (columns - 1)"}, "`columns - 1`"),
        Answer(
            "converts a size that can be 1",
            {MEAN_SQUARE: f"{MEAN_SQUARE}.to(tl.float32)"},
            "equals 1 is compiled in",
        ),
        Answer(
            "adds to the output",
            {MEAN_SQUARE: f"tl.load(variance_ptr + row) + {MEAN_SQUARE}"},
            "nothing has been stored yet",
        ),
        Answer(
            "counts on the last lane's store",
            {STORE_VARIANCE: "tl.store(variance_ptr + row + 0 * j, squares.cumsum(0) / columns)"},
            "from several lanes",
        ),
        Answer(
            "Loads one tile",
            {"range(0, columns, BLOCK)": "range(1)"},
            "Loop over the rest",
            reply="What if the row is longer than `BLOCK`?",
        ),
        Answer(
            "whole blocks",
            {"range(0, columns, BLOCK)": "range(0, columns // BLOCK * BLOCK, BLOCK)"},
            "partly filled block",
        ),
        Answer(
            "E[x²] − E[x]²",
            {"x - mean, 0.0": "x, 0.0", MEAN_SQUARE: f"{MEAN_SQUARE} - mean * mean"},
            "lost in rounding",
            reply="Try a mean of 4,444 and a variance of 1. How many digits does float32 keep?",
        ),
        Answer(
            "float16 totals",
            {"tl.float32": "x_ptr.dtype.element_ty"},
            "overflow float16",
        ),
        Answer("a power", {"deviation * deviation": "deviation**2"}, "has no `**`"),
    ],
    "triton-bias-gelu-backward": [
        Answer("no bias", {"x + bias[None, :]": "x"}, "GELU was given `x + bias`"),
        Answer(
            "Sums `grad` for the bias",
            {"total += grad_x": "total += grad"},
            "needs the slope too",
            reply="Is the bias added before GELU or after it?",
        ),
        Answer("no running total", {"total += grad_x": "total = grad_x"}, "Only the last tile"),
        Answer("atomics", ATOMICS, "nothing has been stored yet"),
        Answer("two passes", {"total += grad_x": SECOND_PASS}, "a single pass"),
        Answer(
            "adds the bias in float16",
            {".to(tl.float32)": "", "x + bias[None, :]": "(x + bias[None, :]).to(tl.float32)"},
            "sum is taken in float16",
        ),
        Answer(
            "One set of offsets for every tensor",
            {STRIDED: "dense"},
            "as if it were contiguous",
            reply="Which strides does the gradient of a sum have?",
        ),
        Answer(
            "Joins the masks with `and`",
            {") & (": ") and ("},
            "join masks with `&`",
            reply="`and` needs a single True or False. Which operator works on each element?",
        ),
        Answer("masks rows only", {" & (j[None, :] < columns)": ""}, "Mask both indices"),
        Answer(
            "Loads without `other`",
            {", other=0.0": ""},
            "has no `other`",
            reply="The masked rows are included in your sum. What do they hold on a GPU?",
        ),
    ],
}

RIGHT = {
    "triton-gelu-backward": [
        Answer(
            "int32 offsets, and libdevice's tanh",
            {
                ".to(tl.int64)": "",
                "@triton": "from triton.language.extra import libdevice\n@triton",
                "tl.store": TANH_SLOPE,
                "gelu_slope(x)": "slope",
            },
        ),
    ],
    "triton-repair-softmax": [
        Answer(
            "where",
            {f", other={LOWEST}": "", "    e = ": f"    x = tl.where(mask, x, {LOWEST})\n    e = "},
        ),
    ],
    "triton-make-it-compile": [
        Answer(
            "a loop over wide offsets, and a method of the float",
            {
                f"x_ptr += {WIDE_ROW}": "first = row * tl.cast(columns, tl.int64)",
                ROW_LOOP: "for start in tl.range(first, first + columns, step=BLOCK):",
                "j < columns": "j < first + columns",
                "limit / norm": "limit.to(tl.float32) / norm",
            },
        ),
        Answer(
            "scalars throughout",
            {
                ZEROS: "squares = 0.0",
                "+= x * x": "+= tl.sum(x * x)",
                "tl.sum(squares, axis=0)": "squares",
                BRANCH: "factor = tl.minimum(limit / norm, 1.0)",
            },
        ),
    ],
    "triton-row-variance": [
        Answer(
            "pads with the mean",
            {
                CLEARED: "x - mean",
                f"{SECOND_LOAD}.to(tl.float32)": (
                    "x = tl.where(j < columns, tl.load(x_ptr + j, j < columns), mean)"
                ),
            },
        ),
    ],
    "triton-bias-gelu-backward": [
        Answer(
            "atomics into an output that it has cleared, and a method of the counter",
            ATOMICS
            | {
                "    for start": (
                    "    tl.store(grad_bias_ptr + j, 0.0, j < columns)\n"
                    "    tl.debug_barrier()\n"
                    "    for start"
                ),
                "i = start +": "i = start.to(tl.int64) +",
            },
        ),
        Answer(
            "sums each tile",
            {
                "[ROWS, COLUMNS]": "[COLUMNS]",
                "total += grad_x": "total += tl.where(mask, grad_x, 0.0).sum(0)",
                "tl.sum(total, axis=0)": "total",
                ", other=0.0": "",
            },
        ),
    ],
}

NOTES = {
    "triton-gelu-backward": (
        "Have them run `check` before any launch of their own, since a missing mask can "
        "crash the notebook."
    ),
    "triton-make-it-compile": (
        "The stub gives the right numbers in the interpreter. `triton_ptx` shows the compiler's "
        "error."
    ),
}
