from . import Answer

COPIES = "[t.contiguous() for t in (q, k, v, weights, grad_context)]"
OUTPUTS = "[t.new_empty(t.shape) for t in (q, k, v)]"
ADDRESSES = "[t.data_ptr() for t in (*inputs, *outputs)]"
PERMUTE = ".permute(0, 2, 1, 3)"
MEAN = "(weights * grad_weights).sum(-1, keepdim=True)"
SCORE = "warp_sum(mine ? query * k[j * D + d] : 0)"
TILES = "for keys, values in zip(k.split(tile, -2), v.split(tile, -2), strict=True):"
REBUILT = "(scale * q @ keys.mT - lse[..., None]).exp()"

ONE_NAME = """[]
    for t in (q, k, v, weights, grad_context, *outputs):
        dense = t.contiguous()
        addresses.append(dense.data_ptr())"""

TWO_PASSES = f"""\
  for (int j = 0; j < keys; ++j) m = fmaxf(m, {SCORE});
  for (int64_t j"""

STORED = f"""\
  float scores[128];
  for (int j = 0; j < keys; ++j) m = fmaxf(m, scores[j] = {SCORE});
  for (int64_t j"""

ONE_LANE = """\
  if (d > 0) return;
  float m = -INFINITY, l = 0, a[32] = {}, s;
  for (int j = 0; j < keys; ++j) {
    s = 0;
    for (int f = 0; f < D; ++f) s += q[row + f] * k[j * D + f] / sqrtf(D);
    const float largest = fmaxf(m, s), shrink = expf(m - largest), p = expf(s - largest);
    for (int f = 0; f < D; ++f) a[f] = shrink * a[f] + p * v[j * D + f];
    l = shrink * l + p, m = largest;
  }
  for (int f = 0; f < D; ++f) out[row + f] = a[f] / l;
  lse[i] = m + logf(l);
}
__device__ void unused(const float* q, const float* k, const float* v, float* out, float* lse,
                       int keys, int D, int i, int d, int row, bool mine) {
  const float query"""

BUILT_IN = """\
    leaves = [t.detach().requires_grad_() for t in (q, k, v)]
    return torch.autograd.grad(F.scaled_dot_product_attention(*leaves), leaves, grad)
    scale ="""

FILLS_COPIES = {
    "t.new_empty(t.shape)": "torch.empty_like(t)",
    "    addresses =": "    copies = [t.contiguous() for t in outputs]\n    addresses =",
    "*inputs, *outputs": "*inputs, *copies",
}

WRONG = {
    "ctypes-pointers": [
        Answer(
            "Names each copy in a loop",
            {COPIES: "None", ADDRESSES: ONE_NAME},
            "`weights`, `grad_context` was freed",
            reply="When the variable is given the next copy, what keeps the previous copy alive?",
        ),
        Answer(
            "Removes `contiguous()`",
            {"t.contiguous()": "t"},
            "reads `weights` as if it were dense",
            reply="No pointer dangles now. But are the weights contiguous?",
        ),
        Answer(
            "Outputs from `empty_like`",
            {"t.new_empty(t.shape)": "torch.empty_like(t)"},
            "copies the strides",
            reply="`q` is transposed. Which strides does its output get?",
        ),
        Answer(
            "Makes the outputs contiguous afterwards",
            FILLS_COPIES,
            "returns the original",
            reply="Which tensor does the kernel fill, and which do you return?",
        ),
        Answer("reshape", {"t.contiguous()": "t.reshape(-1)"}, "reads `q` as if it were dense"),
        Answer("no device", {"t.new_empty(t.shape)": "torch.empty(t.shape)"}, "on a GPU"),
        Answer("one output", {OUTPUTS: "3 * [q.new_empty(q.shape)]"}, "shares its memory"),
        Answer("tensors", {"t.data_ptr() for": "t for"}, "takes the addresses of"),
        Answer("float64", {"t.contiguous()": "t.double().contiguous()"}, "as float32"),
    ],
    "ctypes-layout": [
        Answer(
            "Calls `contiguous()`",
            {PERMUTE: ".contiguous()"},
            "gets a (2, 7, 3, 5)",
            reply="Print the shapes of `grad_context` and `q`. Does `contiguous` change a shape?",
        ),
        Answer(
            "`reshape(q.shape)`",
            {PERMUTE: ".reshape(q.shape)"},
            "only relabel",
            reply="The shape is right. Did any number move? Look at the picture above.",
        ),
        Answer(
            "Another permutation",
            {PERMUTE: ".permute(0, 2, 3, 1)"},
            "gets a (2, 3, 5, 7)",
            reply="Apply forward's permutation and then yours to (B, H, S, D). Are you back where "
            "you began?",
        ),
    ],
    "ctypes-weights-gradient": [
        Answer(
            "Takes `grad_weights` for the scores' gradient",
            {f"weights * (grad_weights - {MEAN})": "grad_weights"},
            "softmax first",
            reply="Which operation turns the scores into the weights?",
        ),
        Answer("diagonal", {f" - {MEAN}": ""}, "Subtract the row's"),
        Answer(
            "`grad_weights.mean(-1)`",
            {MEAN: "grad_weights.mean(-1, keepdim=True)"},
            "mean is weighted",
            reply="Read the sum in the formula. What multiplies each G?",
        ),
        Answer("down the columns", {"sum(-1,": "sum(-2,"}, "along the last dimension"),
        Answer("q for k", {"@ k,": "@ q,", "mT @ q": "mT @ k"}, "made of the keys"),
        Answer(
            "Leaves out 1/√D",
            {" / math.sqrt(q.shape[-1])": ""},
            "divided by √D",
            reply="List forward's steps from `q` to the scores. Does your backward handle each "
            "one?",
        ),
        Answer(
            "The same matrix for `dq` and `dk`",
            {"scaled.mT": "scaled"},
            "needs their transpose",
            reply="The matrix is square, so a missing transpose raises no error. Which index "
            "belongs to the keys?",
        ),
        Answer(
            "root of the length",
            {"sqrt(q.shape[-1])": "sqrt(weights.shape[-1])"},
            "sequence's length",
        ),
        Answer("no root", {"math.sqrt(q.shape[-1])": "q.shape[-1]"}, "its square root"),
    ],
    "kernel-online-attention": [
        Answer(
            "Rescales ℓ and not a",
            {"shrink * a": "a"},
            "the sum of values has to shrink",
            reply="Both sums were computed with the old maximum. Which of them did you rescale?",
        ),
        Answer("stale total", {"shrink * l": "l"}, "the total has to shrink"),
        Answer(
            "Starts from m = 0",
            {"m = -INFINITY": "m = 0"},
            "underflowed",
            reply="What are your exponentials if every score is −200?",
        ),
        Answer("from a low number", {"m = -INFINITY": "m = -1e4f"}, "underflowed"),
        Answer("no lse", {"  if (d == 0) lse[i] = m + logf(l);\n": ""}, "this element is stored"),
        Answer("one lane does it all", {"  const float query": ONE_LANE}, "only 1 of the 32 lanes"),
        Answer("first score", {"fmaxf(m, score)": "j == 0 ? score : m"}, "not a fixed one"),
        Answer(
            "Lanes beyond D return",
            {"  float m =": "  if (!mine) return;\n  float m ="},
            "all 32 have",
            reply="`warp_sum` needs all 32 lanes. What could a lane with no feature pass to it?",
        ),
        Answer("no guard", {"if (mine) a =": "a ="}, "have no feature"),
        Answer("m never moves", {"    m = largest;\n": ""}, "Only the last key"),
        Answer(
            "stores the scores", {SCORE: "scores[j]", "  for (int64_t j": STORED}, "a whole row"
        ),
        Answer(
            "Finds the maximum first",
            {"  for (int64_t j": TWO_PASSES},
            "Once is enough",
            reply="That is ordinary softmax. How often do you read each key?",
        ),
    ],
    "attention-tiled-backward": [
        Answer(
            "A softmax of each tile",
            {REBUILT: "(scale * q @ keys.mT).softmax(-1)"},
            "knows nothing",
            reply="Should one tile's weights add up to 1? What was `lse` kept for?",
        ),
        Answer(
            "The weighted mean over one tile",
            {"- mean)": "- (weights * (grad @ values.mT)).sum(-1, keepdim=True))"},
            "runs over all the keys",
            reply="Write G as `grad · v`, and take `grad` out of the sum. Has forward computed "
            "what is left?",
        ),
        Answer(
            "`exp(s) / exp(lse)`",
            {REBUILT: "(scale * q @ keys.mT).exp() / lse[..., None].exp()"},
            "overflows",
            reply="What is e¹⁰⁰ in float32? Subtract `lse` before you take the exponential.",
        ),
        Answer("no device", {"torch.zeros_like(q)": "torch.zeros(q.shape)"}, "on a GPU"),
        Answer("built in", {"    scale =": BUILT_IN}, "Write the loop"),
        Answer("overwrites", {"dq +=": "dq ="}, "only the last one's share"),
        Answer("no tiles", {TILES: "for keys, values in [(k, v)]:"}, "every query and key"),
        Answer(
            "keeps the tiles",
            {
                "dv.append(weights.mT @ grad)": "dv.append(weights)",
                "torch.cat(dv, -2)": "torch.cat([p.mT @ grad for p in dv], -2)",
            },
            "alive at once",
        ),
        Answer(
            "as many keys as queries",
            {
                TILES: "for start in range(0, q.shape[-2], tile):\n"
                "        keys, values = (t[..., start : start + tile, :] for t in (k, v))",
                "    return dq,": "    rest = torch.zeros_like(k[..., start + tile :, :])\n"
                "    dk, dv = [*dk, rest], [*dv, rest]\n    return dq,",
            },
            "not the number of queries",
        ),
    ],
}

RIGHT = {
    "ctypes-pointers": [
        Answer(
            "flat copies, and ctypes' own pointers",
            {
                "t.contiguous()": "t.flatten().clone()",
                ADDRESSES: "[ctypes.c_void_p(t.detach().data_ptr()) for t in (*inputs, *outputs)]",
                "def kernel": "import ctypes\n\n\ndef kernel",
            },
        ),
        Answer(
            "batch and heads joined, and one buffer for the results",
            {
                "t.contiguous()": "t.flatten(0, 1).contiguous()",
                OUTPUTS: "q.new_empty(3, *q.shape).unbind()",
            },
        ),
        Answer(
            "copies the results back",
            FILLS_COPIES | {"tuple(outputs)": "tuple(map(torch.Tensor.copy_, outputs, copies))"},
        ),
    ],
    "ctypes-layout": [Answer("transpose", {PERMUTE: ".transpose(1, 2).contiguous()"})],
    "ctypes-weights-gradient": [
        Answer(
            "ATen's softmax backward",
            {
                f"weights * (grad_weights - {MEAN})": (
                    "torch.ops.aten._softmax_backward_data(grad_weights, weights, -1, q.dtype)"
                )
            },
        ),
    ],
    "kernel-online-attention": [
        Answer(
            "powers of two, and spare lanes that read the last feature",
            {
                "/ sqrtf(D)": "* 1.44269504f / sqrtf(D)",
                SCORE: "warp_sum(query * k[j * D + min(d, D - 1)])",
                "expf(": "exp2f(",
                "m + logf(l)": "(m + log2f(l)) * 0.69314718f",
            },
        ),
        Answer(
            "the query in shared memory, and a mean kept normalised",
            {
                "const float query = mine ? q[row + d] / sqrtf(D) : 0;": (
                    "__shared__ float query[32];\n"
                    "  if (mine) query[D - 1 - d] = q[i * D + D - 1 - d] * rsqrtf(D);\n"
                    "  __syncthreads();"
                ),
                "query * k": "query[d] * k",
                "a = shrink * a + p * v[j * D + d]": "a += p / l * (v[j * D + d] - a)",
                "a / l": "a",
            },
        ),
    ],
    "attention-tiled-backward": [
        Answer(
            "tiles of queries",
            {
                "    mean =": (
                    "    if q.shape[-2] > tile:\n"
                    "        rows = [t.split(tile, 2) for t in (q, out, lse, grad)]\n"
                    "        dq, dk, dv = [], 0, 0\n"
                    "        for part, *rest in zip(*rows):\n"
                    "            a, b, c = tiled_backward(part, k, v, *rest, k.shape[-2] + tile)\n"
                    "            dq, dk, dv = [*dq, a], dk + b, dv + c\n"
                    "        return torch.cat(dq, 2), dk, dv\n"
                    "    mean ="
                )
            },
        ),
    ],
}

NOTES = {
    "ctypes-pointers": (
        "Exercises 2 and 3 call this function, so paste the solution for anyone who is stuck."
    ),
}
