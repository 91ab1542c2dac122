from . import Answer

CAP = "torch.where(h < 6, uncapped, 0)"
LEAK = "torch.where(h > 0, grad, 0.1 * grad)"
BY_ELEMENT = "g if v > 0 else 0.1 * g"
X_ROWS = "x.reshape(-1, x.shape[-1])"
PRODUCT = f"rows.T @ {X_ROWS}"
INDEX_ADD = "return grad_table.index_add_(0, ids.flatten(), rows)"
SAVE_H = "ctx.save_for_backward(x, w1, w2, h)"
UNPACK_H = "x, w1, w2, h = ctx.saved_tensors"
SLOPE = "(s + a * (1 - s))"
FORWARD_CHUNKS = "as_rows(x).split(64), as_rows(y).split(64)"
BACKWARD_CHUNKS = "as_rows(x).split(64), as_rows(grad_y).split(64)"


def lines(*statements, indent=1):
    return ("\n" + "    " * indent).join(statements)


def leak_over(pairs):
    return {LEAK: f"grad.new_tensor([{BY_ELEMENT} for g, v in {pairs}]).view(h.shape)"}


WRONG = {
    "capped-mask": [
        Answer("no cap", {CAP: "uncapped"}, "The cap is missing"),
        Answer("no leak", {"0.1 * grad": "0"}, "The leak is missing"),
        Answer("bare slope", {"0.1 * grad": "0.1"}, "returns the slope, 0.1"),
        Answer(
            "Tests `grad > 0`",
            {"h > 0": "grad > 0"},
            "A mask was made from `grad`",
            reply="Which tensor does the loop's `if` look at?",
        ),
        Answer(
            "`0 < h < 6`",
            {"h < 6": "-1e9 < h < 6"},
            "one yes or no",
            reply="Python reads that as two tests joined by `and`, which needs a single truth "
            "value. Use two masks.",
        ),
        Answer(
            "`h >= 0`",
            {"h > 0": "h >= 0"},
            "At exactly 0",
            reply="Follow the loop by hand for h = 0.",
        ),
        Answer(
            "Multiplies by the mask",
            {CAP: "uncapped * (h < 6)"},
            "infinity times 0",
            reply='Try `float("inf") * 0`. Choose with `torch.where`, which multiplies nothing.',
        ),
        Answer("in place", {CAP: "grad.copy_(uncapped).masked_fill_(h >= 6, 0)"}, "in place"),
        Answer("loop", leak_over("zip(grad.flatten(), h.flatten())"), "still a loop"),
        Answer(
            "A comprehension over `tolist()`",
            leak_over("zip(grad.flatten().tolist(), h.flatten().tolist())"),
            "out of the profiler's sight",
            reply="A comprehension is also a loop. Does Python still visit each element?",
        ),
        Answer(
            "np.vectorize",
            {
                LEAK: f"grad.new_tensor(__import__('numpy').vectorize(lambda g, v: {BY_ELEMENT})"
                "(grad.cpu(), h.cpu()))"
            },
            "out of the profiler's sight",
        ),
        Answer(
            "NumPy's mask",
            {"h > 0": "torch.from_numpy(h.cpu().numpy() > 0).to(h.device)"},
            "leave PyTorch through `numpy`",
        ),
        Answer(
            "added branches",
            {LEAK: "grad * (h > 0) + 0.1 * grad * (h <= 0)"},
            "lets an infinite gradient through",
        ),
        Answer(
            "zeros on the CPU",
            {"uncapped, 0)": "uncapped, torch.zeros(h.shape))"},
            "A new tensor starts on the CPU",
        ),
        Answer(
            "float32 slopes",
            {LEAK: "grad * torch.where(h > 0, 1.0, 0.1)"},
            "float32 whatever the inputs are",
        ),
    ],
    "linear-any-batch": [
        Answer(
            "`view(-1, n)`",
            {"reshape": "view"},
            "`view` needs suitable strides",
            reply="Try it on a transposed input. What may `reshape` do that `view` may not?",
        ),
        Answer("mean", {"rows.sum(0)": "rows.mean(0)"}, "a mean where a sum belongs"),
        Answer(
            "Python's own `sum(rows)`",
            {"rows.sum(0)": "sum(rows)"},
            "still a loop",
            reply="Python's `sum` loops over the rows. Use the tensor's own `sum` method.",
        ),
        Answer(
            "`x.T @ grad`",
            {PRODUCT: f"{X_ROWS}.T @ rows"},
            "`grad_w` has shape (7, 11)",
            reply="Write the shapes down. Only one order gives the shape of `w`.",
        ),
        Answer("flat grad_x", {"return grad_x": "return rows @ w"}, "`grad_x` has shape (15, 7)"),
        Answer(
            "A batched product, summed afterwards",
            {PRODUCT: "(torch.atleast_2d(grad).mT @ torch.atleast_2d(x)).sum_to_size(w.shape)"},
            "shape (13, 59, 53)",
            reply="The result is right. How large is the tensor just before your sum?",
        ),
        Answer(
            "outer products",
            {PRODUCT: f"sum(torch.outer(g, row) for g, row in zip(rows, {X_ROWS}))"},
            "still a loop",
        ),
    ],
    "lookup-backward": [
        Answer(
            "`grad_table[ids] += grad`",
            {INDEX_ADD: lines("grad_table[ids] += grad", "return grad_table")},
            "only one of its gradients survives",
            reply="Try `ids = [0, 0]`. That line reads, adds and then assigns, so one write "
            "replaces the other.",
        ),
        Answer(
            "averaged",
            {INDEX_ADD: f"{INDEX_ADD} / ids.flatten().bincount(minlength=7).clamp_min(1)[:, None]"},
            "not their average",
        ),
        Answer(
            "Sizes the table by `ids.max()`",
            {"(table_rows,": "(ids.max() + 1,"},
            "not (7, 11)",
            reply="What if the last word of the vocabulary is not in this batch?",
        ),
        Answer(
            "A loop over the table's rows",
            {INDEX_ADD: "return torch.stack([grad[ids == i].sum(0) for i in range(table_rows)])"},
            "still a loop",
            reply="How many iterations does that loop run for a table of 50,000 words?",
        ),
        Answer(
            "built in",
            {
                INDEX_ADD: "return torch.ops.aten.embedding_backward"
                "(grad, ids, table_rows, -1, False, False)"
            },
            "PyTorch's own",
        ),
        Answer(
            "no device",
            {"grad.new_zeros": "torch.zeros"},
            "A new tensor starts on the CPU",
        ),
        Answer(
            "a mask on the CPU",
            {INDEX_ADD: "return (torch.arange(table_rows)[:, None] == ids.ravel()).float() @ rows"},
            "A new tensor starts on the CPU",
        ),
        Answer("view", {"ids.flatten()": "ids.view(-1)"}, "`view` needs suitable strides"),
        Answer(
            "float32 table",
            {"grad.new_zeros": "torch.zeros", ".index_add_": ".to(grad.device).index_add_"},
            "float32 whatever the inputs are",
        ),
    ],
    "silu-recompute": [
        Answer(
            "The slope σ(h)",
            {SLOPE: "s"},
            "a second term",
            reply="SiLU is a product, and both its factors depend on h.",
        ),
        Answer("the sigmoid's slope", {SLOPE: "s * (1 - s)"}, "the sigmoid's own"),
        Answer("the other half", {SLOPE: "a * (1 - s)"}, "the h in front"),
        Answer("ReLU's mask", {SLOPE: "(h > 0)"}, "This is ReLU's mask"),
        Answer(
            "Uses `h` for `grad_w2`",
            {"as_rows(a)": "as_rows(h)"},
            "Recompute it for `grad_w2`",
            reply="What was the second layer's input in forward?",
        ),
        Answer(
            "Saves `h` and `a`",
            {SAVE_H: SAVE_H.replace("h)", "h, F.silu(h))"), "w2, h = ctx": "w2, h, a = ctx"},
            "saves 2 hidden tensors",
            reply="Can you compute `a` from `h`? Can you compute `h` from `a`?",
        ),
        Answer(
            "on ctx",
            {SAVE_H: f"{SAVE_H}; ctx.a = F.silu(h)", "a = h * s": "a = ctx.a"},
            "is a plain attribute",
        ),
        Answer(
            "Saves neither",
            {
                SAVE_H: "ctx.save_for_backward(x, w1, w2)",
                UNPACK_H: "x, w1, w2 = ctx.saved_tensors; h = x @ w1.T",
            },
            "7 matrix products",
            reply="That repeats a matrix product, as `checkpoint` does. Which step is cheaper to "
            "repeat?",
        ),
        Answer("view", {"as_rows(x)": "x.view(-1, x.shape[-1])"}, "`view` needs suitable strides"),
    ],
    "chunked-mlp": [
        Answer(
            "`grad_w1 = …` in the loop",
            {"grad_w1 +=": "grad_w1 ="},
            "Only the last chunk counts",
            reply="Every chunk uses the same weights. What happens to the gradients from the "
            "earlier chunks?",
        ),
        Answer("row by row", {"split(64)": "split(1)"}, "should handle 64 rows at once"),
        Answer(
            "forward at once",
            {FORWARD_CHUNKS: "[as_rows(x)], [as_rows(y)]"},
            "at its peak forward",
        ),
        Answer(
            "Chunks in forward only",
            {BACKWARD_CHUNKS: "[as_rows(x)], [as_rows(grad_y)]"},
            "at its peak backward",
            reply="How large is the largest tensor that backward makes?",
        ),
        Answer(
            "Keeps each chunk's `h` in a list",
            {
                "ctx.save_for": "ctx.hs = [r @ w1.T for r in as_rows(x).split(64)]; ctx.save_for",
            },
            "still held after forward",
            reply="Add up the sizes of the chunks in your list. Is that less than the whole of "
            "`h`?",
        ),
        Answer(
            "keeps the mask",
            {"ctx.save_for": "ctx.mask = x @ w1.T > 0; ctx.save_for"},
            "still held after forward",
        ),
        Answer("large chunks", {"split(64)": "split(200)"}, "the task allows 64"),
        Answer(
            "sums on the CPU",
            {"torch.zeros_like(w1)": "torch.zeros(w1.shape)"},
            "A new tensor starts on the CPU",
        ),
    ],
}

RIGHT = {
    "capped-mask": [
        Answer("masked_fill", {CAP: "uncapped.masked_fill(h >= 6, 0)"}),
        Answer(
            "indexed by masks",
            {
                LEAK: lines("grad.clone()", "uncapped[h <= 0] *= 0.1", "uncapped[h >= 6] = 0"),
                CAP: "uncapped",
            },
        ),
        Answer("a 0-dim zero", {"uncapped, 0)": "uncapped, torch.tensor(0.0))"}),
    ],
    "linear-any-batch": [
        Answer("einsum", {PRODUCT: 'torch.einsum("...o,...i->oi", grad, x)'}),
        Answer("contiguous", {"reshape": "contiguous().view"}),
    ],
    "lookup-backward": [
        Answer("index_put", {INDEX_ADD: "return grad_table.index_put((ids,), grad, True)"}),
        Answer(
            "one-hot", {INDEX_ADD: "return F.one_hot(ids.flatten(), table_rows).to(grad).T @ rows"}
        ),
        Answer(
            "scatter_add",
            {"index_add_(0, ids.flatten()": "scatter_add(0, ids.reshape(-1, 1).expand_as(rows)"},
        ),
        Answer(
            "moved afterwards",
            {"grad.new_zeros": "torch.zeros", ".index_add_": ".to(grad).index_add_"},
        ),
    ],
    "silu-recompute": [
        Answer(
            "ATen's derivative",
            {f"(grad_y @ w2) * {SLOPE}": "torch.ops.aten.silu_backward(grad_y @ w2, h)"},
        ),
        Answer("F.linear", {"x @ w1.T": "F.linear(x, w1)", "a = h * s": "a = F.silu(h)"}),
        Answer("no guard", {"torch.is_grad_enabled()": "False"}),
    ],
    "chunked-mlp": [
        Answer("smaller chunks", {"split(64)": "split(32)"}),
        Answer("addmm", {"grad_w1 += grad_h.T @ rows": "grad_w1.addmm_(grad_h.T, rows)"}),
        Answer("returns a view", {"return y": "return y.view(y.shape)"}),
    ],
}
