"""An answer that is right in the interpreter costs a run of the compiler."""

from . import Answer

OFFSETS = "tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)"
LOAD_X = "x = tl.load(x_ptr + offsets, mask=mask)"
LOWEST = '-float("inf")'
ZEROS = "squares = tl.zeros([BLOCK], tl.float32)"
BRANCH = "factor = 1.0\n    if norm > limit:\n        factor = limit / norm"
CLEARED = "tl.where(j < columns, x - mean, 0.0)"
SECOND_LOAD = "x = tl.load(x_ptr + j, mask=j < columns)"
MEAN_SQUARE = "tl.sum(squares, axis=0) / columns"
STRIDED = "i * grad_row_stride + j[None, :] * grad_column_stride"

WRONG = {
    "triton-gelu-backward": [
        Answer("unmasked load", {LOAD_X: "x = tl.load(x_ptr + offsets)"}, "needs a mask"),
        Answer("mask one too long", {"offsets < n": "offsets <= n"}, "needs a mask"),
        Answer("mask one too short", {"offsets < n": "offsets < n - 1"}, "every offset below"),
        Answer("no program number", {OFFSETS: "tl.arange(0, BLOCK)"}, "begins at element"),
        Answer("stays in float16", {".to(tl.float32)": ""}, "takes no float16"),
        Answer("loads x twice", {"load(grad_ptr": "load(x_ptr"}, "Both loads read `x_ptr`"),
        Answer("no decorator", {"@triton.jit\n": ""}, "the kernel itself"),
    ],
    "triton-repair-softmax": [
        Answer("unmasked store", {"axis=0), mask=mask)": "axis=0))"}, "keeps them from storing"),
        Answer("pads with zero", {LOWEST: "0.0"}, "whose exponential is 0"),
        Answer("pads with a low number", {LOWEST: "-1e4"}, "win the maximum here"),
        Answer("no other", {f", other={LOWEST}": ""}, "has no `other`"),
        Answer(
            "clears only for the sum",
            {LOWEST: "0.0", "axis=0))\n": "axis=0))\n    e = tl.where(mask, e, 0.0)\n"},
            "may have won",
        ),
        Answer("no column stride", {"j * column_stride": "j"}, "neighbours in memory"),
        Answer(
            "strides for y too",
            {"row * columns + j": "row * row_stride + j * column_stride"},
            "`y` is contiguous",
        ),
    ],
    "triton-make-it-compile": [
        Answer("a scalar total", {ZEROS: "squares = 0.0"}, "one turn of a loop"),
        Answer("an integer factor", {"factor = 1.0": "factor = 1"}, "Both branches"),
        Answer(
            "converts columns",
            {"row.to(tl.int64) * columns": "row * columns.to(tl.int64)"},
            "equals 1 is compiled in",
        ),
        Answer("drops the conversion", {"row.to(tl.int64)": "row"}, "wraps round"),
        Answer("no branch", {BRANCH: "factor = limit / norm"}, "is scaled up"),
        Answer("forgets the total", {"squares += x": "squares = x"}, "Only the last block"),
    ],
    "triton-row-variance": [
        Answer(
            "trusts other",
            {CLEARED: "x - mean", SECOND_LOAD: SECOND_LOAD.replace(")", ", other=0.0)")},
            "Clear it again",
        ),
        Answer("unbiased", {MEAN_SQUARE: "tl.sum(squares) / (columns - 1)"}, "`columns - 1`"),
        Answer("one block", {"range(0, columns, BLOCK)": "range(1)"}, "Loop over the rest"),
        Answer(
            "whole blocks",
            {"range(0, columns, BLOCK)": "range(0, columns // BLOCK * BLOCK, BLOCK)"},
            "partly filled block",
        ),
        Answer(
            "mean of squares",
            {"x - mean, 0.0": "x, 0.0", MEAN_SQUARE: f"{MEAN_SQUARE} - mean * mean"},
            "lost in rounding",
        ),
        Answer(
            "float16 totals",
            {"tl.float32": "x_ptr.dtype.element_ty"},
            "overflow float16",
        ),
    ],
    "triton-bias-gelu-backward": [
        Answer("no bias", {"x + bias[None, :]": "x"}, "GELU was given `x + bias`"),
        Answer("sums grad", {"total += grad_x": "total += grad"}, "needs the slope too"),
        Answer("no running total", {"total += grad_x": "total = grad_x"}, "Only the last tile"),
        Answer("dense grad", {STRIDED: "dense"}, "as if it were contiguous"),
        Answer("and", {") & (": ") and ("}, "join masks with `&`"),
        Answer("masks rows only", {" & (j[None, :] < columns)": ""}, "Mask both indices"),
        Answer("no other", {", other=0.0": ""}, "has no `other`"),
    ],
}

RIGHT = {
    "triton-gelu-backward": [
        Answer("wide offsets", {"tl.program_id(0)": "tl.program_id(axis=0).to(tl.int64)"}),
    ],
    "triton-repair-softmax": [
        Answer(
            "where",
            {f", other={LOWEST}": "", "    e = ": f"    x = tl.where(mask, x, {LOWEST})\n    e = "},
        ),
    ],
    "triton-make-it-compile": [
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
