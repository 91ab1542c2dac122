from . import Answer

BOTH = '("average", "steps")'
ROUNDED_UP = "(n + group - 1) // group"
CODES = "x.new_empty(rows, n, dtype=torch.int8)"
SCALES = "x.new_empty(rows, (n"
GRADIENT = "grad_x = gradient(grad, x, bias)"
FORWARD_FAKE = "    bias_gelu.register_fake(lambda x, bias: x.new_empty(x.shape))\n"
BACKWARD_FAKE = "    gradient.register_fake(lambda grad, x, bias: x.new_empty(x.shape))\n"
AUTOGRAD = "    bias_gelu.register_autograd(backward, setup_context=setup_context)\n"
DOTS = "row_dots(a.flatten(0, 1), b.flatten(0, 1))"
EXPANDED = "t.expand(info.batch_size, *t.shape) if dim is None else "
FOLD = "say where its batch is. In `in_dims`, 0 is a place"
MOVE = "where it is in each argument. Move it, and keep the other dimensions in their order"
TANGENT = "forward_ad.unpack_dual(x).tangent is not None"
ROUTES = "operator(x) if torch.compiler.is_compiling() else Gelu.apply(x)"

SUMS_INSIDE = {
    """-> Tensor:
        return launch("gelu_backward", grad, x + bias)""": """-> tuple[Tensor, Tensor]:
        grad_z = launch("gelu_backward", grad, x + bias)
        return grad_z, grad_z.sum_to_size(bias.shape)""",
    GRADIENT: "return gradient(grad, x, bias)",
    "grad, x, bias: x.new_empty(x.shape)": "grad, x, b: (x.new_empty(x.shape), b.clone())",
}

JVP_METHOD = {
    TANGENT: f"torch.compiler.is_compiling() and {TANGENT}",
    "ctx.save_for_backward(*inputs)": """ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def jvp(ctx, tangent):
            return torch.ops.aten.gelu_backward(tangent, *ctx.saved_tensors)""",
}

WRONG = {
    "library-schema": [
        Answer("nothing", {BOTH: "()"}, "`add_` writes to `average`"),
        Answer(
            "Lists only `average`",
            {BOTH: '("average",)'},
            "writes to `steps`",
            reply="What does `+=` do to a tensor?",
        ),
        Answer(
            "Declares everything written",
            {BOTH: '"unknown"'},
            "`x` is only read",
            reply="That is safe, but the compiler must then assume that `x` changes too. Which "
            "tensor does `sub_` change?",
        ),
        Answer("int", {"rate: float": "rate: int"}, "only whole numbers"),
        Answer("tensor", {"rate: float": "rate: Tensor"}, "as a Python number"),
        Answer("a union", {"rate: float": "rate: float | int"}, "one plain type"),
        Answer(
            "Registers under a name of their own",
            {"(name, ": '("mine::track", '},
            "Pass `name`",
            reply="The check calls your function with a fresh name each time. Use the one that it "
            "gives you.",
        ),
        Answer("rebinds", {"steps += 1": "steps = steps + 1"}, "Leave the body"),
        Answer("CPU only", {"(name, ": '(name, device_types="cpu", '}, "no kernel for CUDA"),
    ],
    "library-fake": [
        Answer(
            "`n // group`",
            {ROUNDED_UP: "n // group"},
            "round the division up",
            reply="Split 11 numbers into groups of 4. How many scales are there?",
        ),
        Answer("always one more", {ROUNDED_UP: "n // group + 1"}, "divides evenly"),
        Answer("float codes", {CODES: "x.new_empty(rows, n)"}, "`codes` the dtype float32"),
        Answer(
            "`empty_like` for the codes",
            {CODES: "torch.empty_like(x, dtype=torch.int8)"},
            "the strides",
            reply="Give the real kernel a transposed input. Which strides come back?",
        ),
        Answer(
            "`torch.empty(…)`",
            {SCALES: "torch.empty(rows, (n"},
            "a device of its own",
            reply="Where does that tensor get its dtype and device?",
        ),
        Answer(
            "Keeps `len(x)`",
            {"rows, n = x.shape": "rows, n = len(x), x.shape[1]"},
            "pins a size",
            reply="`len` must return a real integer. What becomes of the symbol?",
        ),
        Answer("reads", {"rows, n = x.shape": "rows, n = x.shape; x.max().item()"}, "the values"),
        Answer("bends the real one", {".contiguous()": ".float()"}, "Repair the fake one"),
        Answer(
            "on meta",
            {CODES: 'torch.empty(rows, n, dtype=torch.int8, device="meta")'},
            "on the `meta` device",
        ),
    ],
    "library-bias-gelu": [
        Answer(
            "Calls `launch` from `backward`",
            {GRADIENT: 'grad_x = launch("gelu_backward", grad, x + bias)'},
            "Backward is traced too",
            reply="On which kind of tensor does the compiler run your `backward`? Does that have "
            "an address?",
        ),
        Answer("no fake", {FORWARD_FAKE: ""}, "no fake kernel for the forward"),
        Answer(
            "One fake kernel",
            {BACKWARD_FAKE: ""},
            "no fake kernel for the backward",
            reply="How many operators have you made?",
        ),
        Answer("no autograd", {AUTOGRAD: ""}, "no backward yet"),
        Answer("empty_like", {"x.new_empty(x.shape)": "torch.empty_like(x)"}, "the strides"),
        Answer(
            "Takes the slope at `x`",
            {"grad, x + bias": "grad, x"},
            "slope at `x`",
            reply="What was GELU's input in forward?",
        ),
        Answer("sums the rows", {"sum_to_size(bias.shape)": "sum(0)"}, "no rows to add up"),
        Answer("sums inside", SUMS_INSIDE, "one tensor twice"),
        Answer(
            "A mean for the bias",
            {"sum_to_size(bias.shape)": "view(-1, len(bias)).mean(0)"},
            "a mean",
            reply="Forward adds the same bias to every row. So should backward take a mean or a "
            "sum?",
        ),
        Answer(
            "built in",
            {GRADIENT: "grad_x = torch.ops.aten.gelu_backward(grad, x + bias)"},
            "own `gelu_backward`",
        ),
        Answer(
            "built in, inside",
            {'launch("gelu", x + bias)': "F.gelu(x + bias).contiguous()"},
            "own `gelu`",
        ),
        Answer(
            "float32 fake",
            {"x.new_empty(x.shape)": "torch.empty(x.shape, device=x.device)"},
            "the dtype float32",
        ),
        Answer(
            "backward pins the batch",
            {"grad, x, bias: x.new_empty(x.shape)": "g, x, b: x.new_empty(len(x), *x.shape[1:])"},
            "pins a size",
        ),
        Answer(
            "sums on the CPU",
            {"grad_x.sum_to_size": "torch.zeros(bias.shape) + grad_x.sum_to_size"},
            "makes a tensor on the CPU",
        ),
        Answer(
            "launches on the CPU",
            {'"gelu", x + bias)': '"gelu", (x + bias).cpu())'},
            "`.cpu()` puts",
        ),
    ],
    "library-vmap": [
        Answer(
            "Passes the batch straight on",
            {DOTS: "row_dots(a, b)"},
            FOLD,
            reply="How many dimensions do `a` and `b` have inside the rule? Print their shapes.",
        ),
        Answer(
            "Takes the batch to come first",
            {"t.movedim(dim, 0)": "t"},
            MOVE,
            reply="Print `in_dims` for `vmap(…, in_dims=1)`.",
        ),
        Answer("takes 0 for None", {"dim is None": "not dim"}, FOLD),
        Answer("transposes", {"movedim(": "transpose("}, MOVE),
        Answer(
            "Expects a batch in both",
            {EXPANDED: ""},
            "every sample shares",
            reply="What is in `in_dims` for an argument that all the samples share?",
        ),
        Answer("passes the place on", {":2]), 0": ":2]), in_dims[0]"}, "comes out transposed"),
        Answer(
            "Loops over the batch",
            {DOTS: "torch.stack([*map(row_dots, a, b)])"},
            "3 times",
            reply="PyTorch already loops when there is no rule. Could one matrix hold all the "
            "rows?",
        ),
        Answer("built in", {DOTS: "(a * b).sum(-1)"}, "never calls"),
        Answer(
            "broadcasts on the CPU",
            {"t.expand(info.batch_size, *t.shape)": "t * torch.ones(info.batch_size, 1, 1)"},
            "on another device",
        ),
    ],
    "library-transforms": [
        Answer("only the operator", {"return public": "return operator"}, "Send a tensor that"),
        Answer(
            "Always takes the composed formula",
            {TANGENT: "True"},
            "should use the kernels",
            reply="It is all correct. When does your kernel run?",
        ),
        Answer("only the Function", {ROUTES: "Gelu.apply(x)"}, "does not compile as one graph"),
        Answer("no rule", {"def vmap(": "def unused("}, "a static method `vmap`"),
        Answer(
            "Launches the kernel in every backward",
            {"torch.is_grad_enabled()": "False"},
            "When grad mode is on",
            reply="Can autograd differentiate a kernel launch? How can backward tell that a "
            "second derivative may follow?",
        ),
        Answer(
            "Asks `is_compiling()` first",
            {TANGENT: f"not torch.compiler.is_compiling() and {TANGENT}"},
            "Look for a tangent before",
            reply="Which branch does a `jvp` inside a compiled function take?",
        ),
        Answer("a jvp method", JVP_METHOD, "in forward mode again"),
        Answer(
            "detaches the incoming gradient",
            {"return grad * (cdf": "return grad.detach() * (cdf"},
            "When grad mode is on",
        ),
    ],
}

RIGHT = {
    "library-schema": [Answer("a set", {BOTH: '{"steps", "average"}'})],
    "library-fake": [
        Answer(
            "other spellings",
            {
                ROUNDED_UP: "-(-n // group)",
                CODES: "torch.empty(x.shape, dtype=torch.int8, device=x.device)",
            },
        )
    ],
    "library-bias-gelu": [
        Answer("the notebook's operator", {GRADIENT: "grad_x = gelu_backward(grad, x + bias)"}),
        Answer("flattens the rows", {"sum_to_size(bias.shape)": "reshape(-1, x.size(-1)).sum(0)"}),
        Answer(
            "through torch.ops",
            {GRADIENT: "grad_x = torch.ops.lesson.gelu_backward(grad, x + bias)"},
        ),
    ],
    "library-vmap": [
        Answer("batch last", {"a.shape[:2]), 0": "a.shape[:2]).T, 1"}),
        Answer("repeats", {"expand(info.batch_size, *t.shape)": "repeat(info.batch_size, 1, 1)"}),
    ],
    "library-transforms": [Answer("the operator inside", {'launch("gelu", x)': "operator(x)"})],
}

NOTES = {
    "library-fake": (
        "Ask learners to make a table of the shape, dtype, device and strides of both results."
    ),
}
