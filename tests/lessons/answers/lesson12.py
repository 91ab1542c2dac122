from . import Answer

BETWEEN = "    y = operator(x)\n    operator(other)\n"
OWN_TANH = "t = torch.tanh(x)"
LOSS = "(losses * real).sum() * ranks / total"
WIDE = "gate.to(torch.promote_types(gate.dtype, torch.float32))"
GRADIENTS = "(s + silu * (1 - s)) * up * grad, silu * grad"
NATIVE = "torch.ops.aten.silu_backward(grad, gate) * up"
THREADS = "at::parallel_for(0, n, 1024,"
INDEX = "int64_t(blockIdx.x) * blockDim.x + threadIdx.x"
BACKWARD_OP = "tuple(backward(grad, *ctx.saved_tensors))"
DIRECT = 'tuple(launch("swiglu_backward", (grad, *ctx.saved_tensors), 2))'
FAKE = "swiglu.register_fake(lambda gate, up: gate.new_empty(gate.shape))"
LAUNCH = 'launch("swiglu_forward", (gate, up), 1)[0]'

TWO_SWEEPS = {
    "(silu * u).store(y + i, count);": """silu.store(y + i, count);
    });
    for_each_vector(end - begin, [&](int64_t p, int64_t count) {
      const int64_t i = begin + p;
      (Vec::loadu(y + i, count) * Vec::loadu(up + i, count)).store(y + i, count);"""
}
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
        Answer(
            "Calls it on `x` again",
            {"operator(other)": "operator(x)"},
            "the same values in the buffer",
            reply="Which values does the second call write into the buffer?",
        ),
        Answer(
            "Calls it on `other` first",
            {BETWEEN: "    operator(other)\n    y = operator(x)\n"},
            "between the two",
            reply="In a model of two layers, in which order do the four passes run?",
        ),
        Answer(
            "`operator(operator(x))`",
            {BETWEEN: "    y = operator(operator(x))\n"},
            "false alarm",
            reply="That is another function, with another gradient. Would a correct one pass?",
        ),
        Answer("not unpacked", {"(in_company,)": "in_company"}, "returns a tuple"),
    ],
    "residual-branch": [
        Answer(
            "Keeps the scratch buffer",
            SHARES_A_BUFFER,
            "belongs to this one call",
            reply="Which other layers call `scratch` before your backward runs?",
        ),
        Answer(
            "Keeps `grad *= scale`",
            {"grad * scale *": "grad.mul_(scale) *"},
            "An addition",
            reply="What does the backward of `+` hand to its two operands? Is it one tensor or "
            "two?",
        ),
        Answer(
            "Computes the tanh in `x`",
            {OWN_TANH: "t = x.data.tanh_()"},
            "`x` was changed in place",
            reply="Which operation still needs `x` after your forward returns?",
        ),
        Answer("scales too soon", SCALES_TOO_SOON, "as it came in"),
    ],
    "rank-loss": [
        Answer(
            "Each rank's own mean",
            {LOSS: "losses[real].mean()"},
            "a rank with few",
            reply="One rank has 1 token and the other 99. What weight does the lone token get?",
        ),
        Answer(
            "Divides by `total` only",
            {" * ranks": ""},
            "DDP averages",
            reply="Does DDP add the ranks' gradients, or average them?",
        ),
        Answer("averaged twice", {"* ranks": "/ ranks"}, "Undo that"),
        Answer("padding", {"(losses * real)": "losses"}, "padding is counted"),
        Answer(
            "Returns a bare 0 for an empty rank",
            {LOSS: f"{LOSS} if real.any() else torch.zeros(())"},
            "would wait",
            reply="That has no graph. What are the other ranks waiting for?",
        ),
        Answer(
            "reweighted mean",
            {"(losses * real).sum()": "losses[real].mean() * real.sum()"},
            "mean of no tokens",
        ),
        Answer(
            "a graph of its own",
            {LOSS: f"{LOSS} if real.any() else losses.new_zeros(()).requires_grad_() * 1"},
            "would wait",
        ),
        Answer(
            "hides the NaN",
            {"real).sum()": "real).sum().div(real.sum()).nan_to_num() * real.sum()"},
            "this rank's own count",
        ),
    ],
    "swiglu-composed": [
        Answer(
            "`sigmoid(gate) * up`",
            {"wide * torch": "torch"},
            "the older GLU",
            reply="Count the factors in the formula.",
        ),
        Answer("built in", {"wide * torch.sigmoid(wide)": "F.silu(wide)"}, "own `silu`"),
        Answer(
            "Spells out the sigmoid",
            {"* torch.sigmoid(wide)": "/ (1 + (-wide).exp())"},
            "An exponential",
            reply="The output is finite for a very negative gate. Is the gradient finite too?",
        ),
        Answer(
            "Computes in float16",
            {WIDE: "gate"},
            "A product overflows",
            reply="Which tensors does autograd multiply before it comes to the sigmoid's slope?",
        ),
        Answer("always float32", {WIDE: "gate.float()"}, "has lost digits"),
        Answer("clamps", {WIDE: f"{WIDE}.clamp(-50, 50)"}, "where `gate` is 200"),
    ],
    "swiglu-function": [
        Answer(
            "The slope σ(gate)",
            {"(s + silu * (1 - s))": "s"},
            "a second term",
            reply="How many times does `gate` appear in the formula?",
        ),
        Answer("half the product rule", {"(s + silu": "(silu"}, "also gives the term σ"),
        Answer(
            "Leaves `up` out of the first gradient",
            {"* up * grad": "* grad"},
            "`up` is missing",
            reply="If `up` is 0, can `gate` change the output?",
        ),
        Answer("sigmoid for up", {", silu * grad": ", s * grad"}, "only the sigmoid"),
        Answer("swapped", {GRADIENTS: f"({GRADIENTS})[::-1]"}, "changed places"),
        Answer(
            "Saves the sigmoid too",
            SAVES_THE_SIGMOID,
            "saves 1 tensor",
            reply="What would it cost to compute the sigmoid again in backward?",
        ),
        Answer(
            "quotient",
            {"s = torch.sigmoid(gate)": "s = gate.exp() / (1 + gate.exp())"},
            "An exponential",
        ),
    ],
    "swiglu-aten": [
        Answer(
            "Gives `silu_backward` the output",
            {"(grad, gate)": "(grad, F.silu(gate))"},
            "at SiLU's output",
            reply="Softmax's backward takes the output. What does this kernel's schema ask for?",
        ),
        Answer("arguments swapped", {"(grad, gate)": "(gate, grad)"}, "Exchange the two"),
        Answer("swapped, with up", {"(grad, gate) * up": "(gate, grad * up)"}, "Exchange the two"),
        Answer(
            "Keeps the formula of step 2",
            {NATIVE: "grad * up * gate.sigmoid() * (1 + gate * (-gate).sigmoid())"},
            "never calls the kernel",
            reply="Trace a backward pass of `F.silu`. Which operator does the work?",
        ),
        Answer(
            "half by hand", {"torch.ops.aten.silu(gate)": "gate * gate.sigmoid()"}, "still calls"
        ),
        Answer(
            "forward by tanh",
            {"return torch.ops.aten.silu(gate)": "return gate * (1 + (gate / 2).tanh()) / 2"},
            "still calls",
        ),
    ],
    "swiglu-cpp": [
        Answer(
            "Stores whole vectors",
            {"y + i, count": "y + i"},
            "It writes `y[",
            reply="What happens at the tail? Every load and store needs the count.",
        ),
        Answer(
            "Indexes from 0 in each piece",
            {"begin + p": "p"},
            "its own `begin`",
            reply="`for_each_vector` counts from 0. Where does this thread's piece begin?",
        ),
        Answer(
            "A grain of `n`",
            {THREADS: "at::parallel_for(0, n, n,"},
            "One thread does all",
            reply="Into how many pieces may that range be cut?",
        ),
        Answer("a larger grain", {THREADS: "at::parallel_for(0, n, 2048,"}, "One thread does all"),
        Answer("two sweeps", TWO_SWEEPS, "more than once"),
    ],
    "swiglu-cuda": [
        Answer(
            "No guard",
            {"  if (i >= n) return;\n": ""},
            "spare threads",
            reply="The grid is rounded up. What do the extra threads do?",
        ),
        Answer(
            "`i = threadIdx.x`",
            {INDEX: "threadIdx.x"},
            "never stored",
            reply="What is `i` for thread 0 of block 1?",
        ),
        Answer("32-bit index", {"int64_t(blockIdx.x)": "blockIdx.x"}, "wraps round"),
        Answer("rounds twice", {"T(silu * float(up[i]))": "T(silu) * up[i]"}, "nearest float16"),
        Answer("one gradient", {"  grad_up[i] = T(g * silu);\n": ""}, "stored in `grad_up`"),
        Answer(
            "`expf(x) / (1 + expf(x))`",
            {"1 / (1 + expf(-x))": "expf(x) / (1 + expf(x))"},
            "An exponential",
            reply="Work that out for x = 100, in float. Which form of the sigmoid is safe?",
        ),
        Answer(
            "product in half", {"g * float(up[i])": "float(grad[i] * up[i])"}, "A product overflows"
        ),
    ],
    "swiglu-triton": [
        Answer(
            "No decorator",
            {"@triton.jit\n": ""},
            "needs `@triton.jit`",
            reply="What makes a Python function a kernel? Start with the imports.",
        ),
        Answer("plain BLOCK", {"BLOCK: tl.constexpr": "BLOCK"}, "known when the kernel is"),
        Answer(
            "An unmasked store",
            {"* up, mask=i < n)": "* up)"},
            "needs a mask",
            reply="Where do the last tile's elements past `n` get stored?",
        ),
        Answer("GLU", {"gate * tl.sigmoid(gate) * up": "tl.sigmoid(gate) * up"}, "the older GLU"),
        Answer(
            "The slope σ(gate)",
            {"(s + silu * (1 - s))": "s"},
            "a second term",
            reply="You derived this in step 2. Copy it from there.",
        ),
        Answer("32-bit offsets", {".to(tl.int64)": ""}, "before you multiply"),
    ],
    "swiglu-registered": [
        Answer("another name", {"custom_op(name,": 'custom_op("mine::swiglu",'}, "Pass `name`"),
        Answer("built in", {LAUNCH: "(F.silu(gate) * up).contiguous()"}, "leaves the maths"),
        Answer(
            "Launches from `backward`",
            {BACKWARD_OP: DIRECT},
            "an operator of its own",
            reply="Backward is traced too. What may it contain?",
        ),
        Answer("no fake", {FAKE: ""}, "no fake kernel"),
        Answer(
            "empty_like",
            {"gate.new_empty(gate.shape)": "torch.empty_like(gate)"},
            "copies the strides",
        ),
        Answer(
            "Checks no shapes",
            {"t.shape != first.shape": "False"},
            "reads past the end",
            reply="Somebody passes a shorter `up`. What does the kernel read?",
        ),
        Answer(
            "Passes the tensors as they come",
            {"t.contiguous()": "t"},
            "contiguous()",
            reply="`gate` and `up` come from `chunk`. Print their strides.",
        ),
        Answer(
            "Launches for an empty tensor",
            {"if n := first.numel():": "if (n := first.numel()) >= 0:"},
            "skip the launch",
            reply="How many blocks is that, and does CUDA accept such a launch?",
        ),
        Answer(
            "outputs on the CPU",
            {"first.new_empty(first.shape)": "torch.empty(first.shape, dtype=first.dtype)"},
            "makes a tensor on the CPU",
        ),
        Answer(
            "float32 fake",
            {"gate.new_empty(gate.shape)": "torch.empty(gate.shape, device=gate.device)"},
            "the dtype float32",
        ),
        Answer(
            "counts elements",
            {"t.shape != first.shape": "t.numel() != first.numel()"},
            "do not belong together",
        ),
        Answer("any dtype", {"first.dtype not in TYPES": "False"}, "a bare `KeyError"),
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
    "swiglu-aten": [
        Answer("functional", {"torch.ops.aten.silu(": "F.silu("}),
        Answer("up first", {"(grad, gate) * up": "(grad * up, gate)"}),
    ],
    "swiglu-cuda": [
        Answer("tanh", {"1 / (1 + expf(-x))": "0.5f + 0.5f * tanhf(0.5f * x)"}),
    ],
    "swiglu-registered": [Answer("on the Triton kernels", ON_TRITON)],
    "swiglu-cpp": [
        Answer("loads twice", {"silu = x * s": "silu = Vec::loadu(gate + i, count) * s"}),
    ],
}

NOTES = {
    "swiglu-registered": "It needs the learner's own step 5 or step 6.",
}
