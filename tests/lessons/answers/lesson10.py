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
        Answer("misses +=", {BOTH: '("average",)'}, "writes to `steps`"),
        Answer("everything", {BOTH: '"unknown"'}, "`x` is only read"),
        Answer("int", {"rate: float": "rate: int"}, "only whole numbers"),
        Answer("tensor", {"rate: float": "rate: Tensor"}, "as a Python number"),
        Answer("a union", {"rate: float": "rate: float | int"}, "one plain type"),
        Answer("own name", {"(name, ": '("mine::track", '}, "Pass `name`"),
        Answer("rebinds", {"steps += 1": "steps = steps + 1"}, "Leave the body"),
    ],
    "library-fake": [
        Answer("rounds down", {ROUNDED_UP: "n // group"}, "round the division up"),
        Answer("always one more", {ROUNDED_UP: "n // group + 1"}, "divides evenly"),
        Answer("float codes", {CODES: "x.new_empty(rows, n)"}, "`codes` the dtype float32"),
        Answer("empty_like", {CODES: "torch.empty_like(x, dtype=torch.int8)"}, "the strides"),
        Answer("default dtype", {SCALES: "torch.empty(rows, (n"}, "a device of its own"),
        Answer("len", {"rows, n = x.shape": "rows, n = len(x), x.shape[1]"}, "pins a size"),
        Answer("reads", {"rows, n = x.shape": "rows, n = x.shape; x.max().item()"}, "the values"),
        Answer("bends the real one", {".contiguous()": ".float()"}, "Repair the fake one"),
    ],
    "library-bias-gelu": [
        Answer(
            "launches in backward",
            {GRADIENT: 'grad_x = launch("gelu_backward", grad, x + bias)'},
            "Backward is traced too",
        ),
        Answer("no fake", {FORWARD_FAKE: ""}, "no fake kernel for the forward"),
        Answer("no second fake", {BACKWARD_FAKE: ""}, "no fake kernel for the backward"),
        Answer("no autograd", {AUTOGRAD: ""}, "no backward yet"),
        Answer("empty_like", {"x.new_empty(x.shape)": "torch.empty_like(x)"}, "the strides"),
        Answer("no bias", {"grad, x + bias": "grad, x"}, "slope at `x`"),
        Answer("sums the rows", {"sum_to_size(bias.shape)": "sum(0)"}, "no rows to add up"),
        Answer("sums inside", SUMS_INSIDE, "one tensor twice"),
        Answer("mean", {"sum_to_size(bias.shape)": "view(-1, len(bias)).mean(0)"}, "a mean"),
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
    ],
    "library-vmap": [
        Answer("as for GELU", {DOTS: "row_dots(a, b)"}, FOLD),
        Answer("assumes 0", {"t.movedim(dim, 0)": "t"}, MOVE),
        Answer("takes 0 for None", {"dim is None": "not dim"}, FOLD),
        Answer("transposes", {"movedim(": "transpose("}, MOVE),
        Answer("no None", {EXPANDED: ""}, "every sample shares"),
        Answer("passes the place on", {":2]), 0": ":2]), in_dims[0]"}, "comes out transposed"),
        Answer("loops", {DOTS: "torch.stack([*map(row_dots, a, b)])"}, "3 times"),
        Answer("built in", {DOTS: "(a * b).sum(-1)"}, "never calls"),
    ],
    "library-transforms": [
        Answer("only the operator", {"return public": "return operator"}, "Send a tensor that"),
        Answer("only the formula", {TANGENT: "True"}, "should use the kernels"),
        Answer("only the Function", {ROUTES: "Gelu.apply(x)"}, "does not compile as one graph"),
        Answer("no rule", {"def vmap(": "def unused("}, "a static method `vmap`"),
        Answer("kernel always", {"torch.is_grad_enabled()": "False"}, "When grad mode is on"),
        Answer(
            "asks in the wrong order",
            {TANGENT: f"not torch.compiler.is_compiling() and {TANGENT}"},
            "Look for a tangent before",
        ),
        Answer("a jvp method", JVP_METHOD, "in forward mode again"),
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
        Answer("the notebook's operator", {GRADIENT: "grad_x = gelu_backward(grad, x + bias)"})
    ],
    "library-vmap": [Answer("batch last", {"a.shape[:2]), 0": "a.shape[:2]).T, 1"})],
    "library-transforms": [Answer("the operator inside", {'launch("gelu", x)': "operator(x)"})],
}
