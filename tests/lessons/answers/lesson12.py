from . import Answer

BETWEEN = "    y = operator(x)\n    operator(other)\n"
OWN_TANH = "t = torch.tanh(x)"
LOSS = "(losses * real).sum() * ranks / total"
WIDE = "gate.to(torch.promote_types(gate.dtype, torch.float32))"
GRADIENTS = "(s + silu * (1 - s)) * up * grad, silu * grad"
NATIVE = "torch.ops.aten.silu_backward(grad * up, gate)"
THREADS = "at::parallel_for(0, n, 1024,"
INDEX = "int64_t(blockIdx.x) * blockDim.x + threadIdx.x"
BACKWARD_OP = "tuple(backward(grad, *ctx.saved_tensors))"
DIRECT = 'tuple(launch("swiglu_backward", (grad, *ctx.saved_tensors), 2))'
FAKE = "swiglu.register_fake(lambda gate, up: gate.new_empty(gate.shape))"
LAUNCH = 'launch("swiglu_forward", (gate, up), 1)[0]'

SHARES_A_BUFFER = {OWN_TANH: "t = scratch(x.shape, like=x)\n        torch.tanh(x, out=t.data)"}
SCALES_TOO_SOON = {
    "grad * scale * (1": "grad * (1",
    "grad_scale = (": "grad = grad * scale\n        grad_scale = (",
}
ON_TRITON = {
    "ops.load_kernels(SWIGLU_CUDA)": (
        "dict(swiglu_forward=triton_forward, swiglu_backward=triton_backward)"
    ),
    'kernels[f"{kernel}<{TYPES[first.dtype]}>"][(n + 255) // 256, 256](*inputs, *outputs, n)': (
        "kernels[kernel][((n + 4095) // 4096,)](*inputs, *outputs, n, BLOCK=4096)"
    ),
}
SAVES_THE_SIGMOID = {
    "(gate, up)\n": "(gate, up, gate.sigmoid())\n",
    "gate, up = ctx": "gate, up, s = ctx",
}

WRONG = {
    "second-call-test": [
        Answer("no second call", {"    operator(other)\n": ""}, "never sees `other`"),
        Answer("same input", {"operator(other)": "operator(x)"}, "the same values in the buffer"),
        Answer(
            "too early", {BETWEEN: "    operator(other)\n    y = operator(x)\n"}, "between the two"
        ),
        Answer("stacked", {BETWEEN: "    y = operator(operator(x))\n"}, "false alarm"),
        Answer("not unpacked", {"(in_company,)": "in_company"}, "returns a tuple"),
    ],
    "residual-branch": [
        Answer("only the gradient mended", SHARES_A_BUFFER, "belongs to this one call"),
        Answer("only the buffer mended", {"grad * scale *": "grad.mul_(scale) *"}, "An addition"),
        Answer("in place", {OWN_TANH: "t = x.data.tanh_()"}, "`x` was changed in place"),
        Answer("scales too soon", SCALES_TOO_SOON, "as it came in"),
    ],
    "rank-loss": [
        Answer("own mean", {LOSS: "losses[real].mean()"}, "a rank with few"),
        Answer("as if summed", {" * ranks": ""}, "DDP averages"),
        Answer("averaged twice", {"* ranks": "/ ranks"}, "Undo that"),
        Answer("padding", {"(losses * real)": "losses"}, "padding is counted"),
        Answer("constant", {LOSS: f"{LOSS} if real.any() else torch.zeros(())"}, "would wait"),
        Answer(
            "reweighted mean",
            {"(losses * real).sum()": "losses[real].mean() * real.sum()"},
            "mean of no tokens",
        ),
    ],
    "swiglu-composed": [
        Answer("GLU", {"wide * torch": "torch"}, "the older GLU"),
        Answer("built in", {"wide * torch.sigmoid(wide)": "F.silu(wide)"}, "own `silu`"),
        Answer("quotient", {"* torch.sigmoid(wide)": "/ (1 + (-wide).exp())"}, "An exponential"),
        Answer("stays in half", {WIDE: "gate"}, "A product overflows"),
        Answer("always float32", {WIDE: "gate.float()"}, "has lost digits"),
    ],
    "swiglu-function": [
        Answer("no product rule", {"(s + silu * (1 - s))": "s"}, "a second term"),
        Answer("half the product rule", {"(s + silu": "(silu"}, "also gives the term σ"),
        Answer("no up", {"* up * grad": "* grad"}, "`up` is missing"),
        Answer("sigmoid for up", {", silu * grad": ", s * grad"}, "only the sigmoid"),
        Answer("swapped", {GRADIENTS: f"({GRADIENTS})[::-1]"}, "changed places"),
        Answer("saves the sigmoid", SAVES_THE_SIGMOID, "saves 1 tensor"),
    ],
    "swiglu-aten": [
        Answer("the output", {"up, gate), grad": "up, F.silu(gate)), grad"}, "at SiLU's output"),
        Answer("arguments swapped", {"(grad * up, gate)": "(gate, grad * up)"}, "Exchange the two"),
        Answer(
            "by hand",
            {NATIVE: "grad * up * gate.sigmoid() * (1 + gate * (-gate).sigmoid())"},
            "never calls the kernel",
        ),
        Answer(
            "half by hand", {"torch.ops.aten.silu(gate)": "gate * gate.sigmoid()"}, "still calls"
        ),
    ],
    "swiglu-cpp": [
        Answer("whole vectors", {"y + i, count": "y + i"}, "It writes `y["),
        Answer("from the start", {"begin + p": "p"}, "its own `begin`"),
        Answer("one thread", {THREADS: "at::parallel_for(0, n, n,"}, "One thread does all"),
    ],
    "swiglu-cuda": [
        Answer("no guard", {"  if (i >= n) return;\n": ""}, "spare threads"),
        Answer("every block the same", {INDEX: "threadIdx.x"}, "never stored"),
        Answer("one gradient", {"  grad_up[i] = T(g * silu);\n": ""}, "stored in `grad_up`"),
        Answer("quotient", {"1 / (1 + expf(-x))": "expf(x) / (1 + expf(x))"}, "An exponential"),
    ],
    "swiglu-triton": [
        Answer("plain functions", {"@triton.jit\n": ""}, "needs `@triton.jit`"),
        Answer("plain BLOCK", {"BLOCK: tl.constexpr": "BLOCK"}, "known when the kernel is"),
        Answer("unmasked store", {"* up, mask=i < n)": "* up)"}, "needs a mask"),
        Answer("GLU", {"gate * tl.sigmoid(gate) * up": "tl.sigmoid(gate) * up"}, "the older GLU"),
        Answer("no product rule", {"(s + silu * (1 - s))": "s"}, "a second term"),
    ],
    "swiglu-registered": [
        Answer("another name", {"custom_op(name,": 'custom_op("mine::swiglu",'}, "Pass `name`"),
        Answer("built in", {LAUNCH: "(F.silu(gate) * up).contiguous()"}, "leaves the maths"),
        Answer("bare backward", {BACKWARD_OP: DIRECT}, "an operator of its own"),
        Answer("no fake", {FAKE: ""}, "no fake kernel"),
        Answer(
            "empty_like",
            {"gate.new_empty(gate.shape)": "torch.empty_like(gate)"},
            "copies the strides",
        ),
        Answer("any shapes", {"t.shape != first.shape": "False"}, "reads past the end"),
        Answer("no copies", {"t.contiguous()": "t"}, "contiguous()"),
        Answer(
            "empty", {"if n := first.numel():": "if (n := first.numel()) >= 0:"}, "skip the launch"
        ),
    ],
}

RIGHT = {
    "second-call-test": [
        Answer(
            "one backward",
            {"operator(other)": "z = operator(other)", "(y, x, grad)": "([y, z], x, [grad, grad])"},
        )
    ],
    "residual-branch": [
        Answer("in place on its own copy", {"grad * scale *": "grad.clone().mul_(scale) *"})
    ],
    "rank-loss": [Answer("indexed", {"(losses * real)": "losses[real]"})],
    "swiglu-composed": [Answer("tanh", {"torch.sigmoid(wide)": "(1 + torch.tanh(wide / 2)) / 2"})],
    "swiglu-function": [Answer("factored", {"(s + silu * (1 - s))": "s * (1 + gate - silu)"})],
    "swiglu-aten": [Answer("functional", {"torch.ops.aten.silu(": "F.silu("})],
    "swiglu-cuda": [
        Answer("tanh", {"1 / (1 + expf(-x))": "0.5f + 0.5f * tanhf(0.5f * x)"}),
    ],
    "swiglu-registered": [Answer("on the Triton kernels", ON_TRITON)],
}
