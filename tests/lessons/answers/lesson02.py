from . import Answer

SLOPE = "grad * (0.5 * (1 + t) + 0.5 * x * (1 - t**2) * du_dx)"
SETUP_CONTEXT = """\
    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

"""
BY_AUTOGRAD = """\
with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(MyGelu.forward(x), x, grad)"""
BIAS = "grad.sum(0, keepdim=True)"
GRAD_B = "(-grad * (a / b) / b).sum_to_size(b.shape)"
GRAD_X = "(grad_u - along * u) / r + grad_r * u"
CLAMP = "        x.clamp_(-limit, limit)\n"
RECOMPUTE = "h = torch.tanh(x @ w1.T + b1)  #"
SAVE_HIDDEN = {
    "ctx.save_for_backward(x, w1, b1, w2)": (
        "h = torch.tanh(x @ w1.T + b1)\n        ctx.save_for_backward(x, w1, h, w2)"
    ),
    "x, w1, b1, w2 = ctx": "x, w1, h, w2 = ctx",
    RECOMPUTE: "#",
}
ONCE = "@torch.autograd.function.once_differentiable\n    def backward"

WRONG = {
    "gelu-backward": [
        Answer(
            "Returns the slope",
            {"grad * (0.5": "(0.5"},
            "ignores the incoming gradient",
            reply="That passes with `.sum()`, whose gradient is all ones. If the loss were "
            "doubled, would your result double?",
        ),
        Answer(
            "Leaves out du/dx",
            {" * du_dx": ""},
            "The chain rule stops early",
            reply="You differentiated with respect to u. Which variable was the input?",
        ),
        Answer("no 3", {"3 * 0.044715": "0.044715"}, "the 3 is missing"),
        Answer(
            "`grad * a + b`",
            {"grad * (0.5": "(grad * 0.5"},
            "multiplies only the first term",
            reply="With a `grad` of zero, does your result come to zero?",
        ),
        Answer(
            "Saves `output`",
            {"(*inputs)": "(output)"},
            "taken at the output",
            reply="Is your slope a function of x or of y? Which did you save?",
        ),
        Answer("tuple", {"(x,) = ctx": "x = ctx"}, "are tuples even when"),
        Answer(
            "`forward(ctx, x)` beside `setup_context`",
            {"forward(x)": "forward(ctx, x)"},
            "The two styles do not mix",
            reply="Either `forward` or `setup_context` takes `ctx`, but never both. Choose a "
            "style.",
        ),
        Answer("saves nothing", {"ctx.save_for_backward(*inputs)": "pass"}, "Nothing was saved"),
        Answer(
            "attribute",
            {"ctx.save_for_backward(*inputs)": "ctx.kept = inputs", "saved_tensors": "kept"},
            "as a plain attribute",
        ),
        Answer(
            "built in",
            {SLOPE: 'torch.ops.aten.gelu_backward(grad, x, approximate="tanh")'},
            "PyTorch's own `gelu_backward`",
        ),
        Answer("autograd inside", {f"return {SLOPE}": BY_AUTOGRAD}, "asks autograd"),
        Answer(
            "saves two",
            {"(*inputs)": "(*inputs, output)", "(x,) = ctx": "x, y = ctx"},
            "the task allows one",
        ),
        Answer(
            "views the gradient",
            {"return grad *": "return grad.view(-1).view(x.shape) *"},
            "`view` needs suitable strides",
        ),
    ],
    "bias-gradient": [
        Answer(
            "Keeps the mean",
            {"grad.sum": "grad.mean"},
            "8 times too small, and 8 is the batch",
            reply="Increase one element of the bias. How many outputs change, and by how much? The "
            "loss has already divided by the batch size.",
        ),
        Answer(
            "`grad.sum(0)`",
            {BIAS: "grad.sum(0)"},
            "must have its shape",
            reply="Print the shape of the bias and the shape of your gradient. Are they equal?",
        ),
        Answer("first row", {BIAS: "grad[:1]"}, "Only the first row"),
        Answer(
            "Fixes the sum only",
            {"ctx.save_for_backward(x, weight)": "ctx.kept = x, weight", "saved_tensors": "kept"},
            "as a plain attribute",
            reply="What happens if `x` is changed between forward and backward? Look at "
            "`CarelessCube` again.",
        ),
        Answer(
            "ones on the CPU",
            {BIAS: "torch.ones(1, len(grad)) @ grad"},
            "A new tensor starts on the CPU",
        ),
        Answer(
            "wrong flag", {BIAS: f"{BIAS} if ctx.needs_input_grad[1] else None"}, "Check the index"
        ),
        Answer(
            "float32 ones",
            {BIAS: "torch.ones(1, len(x), device=x.device) @ grad"},
            "float32 whatever the inputs are",
        ),
    ],
    "broadcast-divide": [
        Answer(
            "Drops the minus",
            {"-grad *": "grad *"},
            "the wrong sign",
            reply="If b grows, does a / b grow?",
        ),
        Answer("unsquared", {"(a / b) / b": "a / b"}, "b unsquared"),
        Answer(
            "Returns the output's shape",
            {".sum_to_size(b.shape)": ""},
            "Sum over every dimension",
            reply="What forward copies, backward sums. Where was `b` copied?",
        ),
        Answer(
            "Tests `needs_input_grad[0]` twice",
            {"if needs_b": "if needs_a"},
            "Check the index",
            reply="Freeze `a`. Which gradient do you return then?",
        ),
        Answer("always both", {" if needs_a else None": ""}, "that nobody wants"),
        Answer(
            "Computes both, and then returns `None`",
            {f"grad_b = {GRAD_B}": f"full = {GRAD_B}\n        grad_b = full"},
            "Skip the calculation",
            reply="`needs_input_grad` lets you skip work. Which lines still run when it is false?",
        ),
        Answer(
            "skips only the sum",
            {
                f"grad_b = {GRAD_B}": (
                    "full = -grad * a / b**2\n        grad_b = full.sum_to_size(b.shape)"
                )
            },
            "Skip the calculation",
        ),
        Answer(
            "skips only the other sum",
            {"grad_a = (grad / b)": "full = grad / b\n        grad_a = full"},
            "Skip the calculation",
        ),
    ],
    "direction-and-length": [
        Answer(
            "Uses only `grad_u`",
            {" + grad_r * u": ""},
            "`grad_r` is ignored",
            reply="Suppose that the loss is `r.sum()`. What does your backward return?",
        ),
        Answer(
            "`grad_u / r`",
            {" - along * u": ""},
            "treats r as a constant",
            reply="Double x. Does u change? Does your formula agree?",
        ),
        Answer(
            "One factor for each element",
            {"along * u": "grad_u * u * u"},
            "only the diagonal",
            reply="Nudge one element of x. How many elements of u move? Where is your sum over "
            "them?",
        ),
        Answer("undivided", {") / r +": ") +"}, "lost its factor 1 / r"),
        Answer("one gradient", {"grad_u, grad_r)": "grad_u)"}, "one gradient for each output"),
        Answer(
            "marked",
            {"return u, r": "ctx.mark_non_differentiable(r)\n        return u, r"},
            "Both have a derivative",
        ),
        Answer(
            "None not handled",
            {"u = x / r": "u = x / r\n        ctx.set_materialize_grads(False)"},
            "NoneType",
        ),
    ],
    "clip-in-place": [
        Answer(
            "No `mark_dirty`",
            {"ctx.mark_dirty(x)": "pass"},
            "autograd has not been told",
            reply="The caller's tensor has new values. Does its `grad_fn` know about the change?",
        ),
        Answer("unmarked", {"ctx.mark_non_differentiable(share)": "pass"}, "The share requires"),
        Answer(
            "`x = x.clamp(…)`",
            {"x.clamp_(": "x = x.clamp(", "ctx.mark_dirty(x)": "pass"},
            "The caller's `x` is unchanged",
            reply="That makes a new tensor. Has the caller's tensor changed?",
        ),
        Answer(
            "Makes the mask after the clamp",
            {"backward(clipped)": "backward(x.abs() > limit)"},
            "find those",
            reply="After clamping, how many elements are beyond the limit?",
        ),
        Answer(
            "late count",
            {CLAMP: "", "        clipped =": f"{CLAMP}        clipped ="},
            "count before",
        ),
        Answer("inverted", {"fill(clipped": "fill(~clipped"}, "the wrong way round"),
        Answer(
            "Returns one gradient",
            {"0), None": "0)"},
            "one value for each argument",
            reply="Count the arguments of `forward`. `limit` is one of them.",
        ),
        Answer(
            "zeros on the CPU",
            {"grad.masked_fill(clipped, 0)": "torch.where(clipped, torch.zeros(grad.shape), grad)"},
            "A new tensor starts on the CPU",
        ),
    ],
    "mlp-double-backward": [
        Answer(
            "Saves `h` from the middle of `forward`",
            SAVE_HIDDEN,
            "a tensor that has no history",
            reply="Print `h.grad_fn` inside backward. How would autograd know that `h` depends on "
            "`x`?",
        ),
        Answer(
            "history only if grad has one",
            {"(1 - h**2)": "(1 - (h if grad.requires_grad else h.detach()) ** 2)"},
            "a tensor that has no history",
        ),
        Answer(
            "grad detached once", {"grad.T @": "grad.detach().T @"}, "a tensor that has no history"
        ),
        Answer(
            "Adds `once_differentiable`",
            {"def backward": ONCE},
            "the gradients have no graph",
            reply="That gives up the second derivative, and the task is to get it right.",
        ),
        Answer(
            "A mean for a bias",
            {"grad_z.sum": "grad_z.mean"},
            "a mean where a sum belongs",
            reply="This is exercise 2 again. Get `gradcheck` to pass on several rows first.",
        ),
        Answer(
            "returns h, and ignores its gradient",
            {
                **SAVE_HIDDEN,
                "return torch.tanh(x @ w1.T + b1) @ w2.T + b2": "return h @ w2.T + b2, h",
                "(ctx, grad)": "(ctx, grad, grad_h)",
            },
            "ignores the gradient that arrives",
        ),
    ],
}

RIGHT = {
    "gelu-backward": [
        Answer(
            "older style",
            {
                SETUP_CONTEXT: "",
                "forward(x):": "forward(ctx, x):\n        ctx.save_for_backward(x)",
            },
        ),
        Answer("once differentiable", {"def backward": ONCE}),
        Answer("cosh", {"(1 - t**2)": "torch.cosh(c * (x + 0.044715 * x**3)) ** -2"}),
        Answer("no clamp", {"x = x.clamp(-10, 10)": ""}),
    ],
    "bias-gradient": [
        Answer("sum_to_size", {BIAS: "grad.sum_to_size(1, len(weight))"}),
        Answer("left to autograd", {BIAS: "grad"}),
    ],
    "broadcast-divide": [
        Answer("summed first", {GRAD_B: "-(grad * a).sum_to_size(b.shape) / b.square()"}),
        Answer(
            "saves the quotient",
            {
                "ctx.save_for_backward(a, b)": "ctx.save_for_backward(a, b, y := a / b)",
                "return a / b": "return y",
                "a, b = ctx.saved": "a, b, y = ctx.saved",
                "(a / b) / b": "y / b",
            },
        ),
        Answer(
            "shared work",
            {
                "grad_a = (grad / b)": "scaled = grad / b\n        grad_a = scaled",
                "-grad * (a / b) / b": "-scaled * a / b",
            },
        ),
    ],
    "direction-and-length": [
        Answer(
            "by squares",
            {"torch.linalg.vector_norm(x, dim=-1, keepdim=True)": "(x * x).sum(-1, True).sqrt()"},
        ),
        Answer("regrouped", {GRAD_X: "grad_u / r + (grad_r - along / r) * u"}),
    ],
    "clip-in-place": [
        Answer(
            "saves the result",
            {"backward(clipped)": "backward(x.abs() >= limit)", "to(x.dtype)": "float()"},
        ),
        Answer(
            "counted in Python",
            {"clipped.to(x.dtype).mean()": "torch.tensor(clipped.sum().item() / x.numel())"},
        ),
    ],
    "mlp-double-backward": [
        Answer(
            "returns h",
            {
                **SAVE_HIDDEN,
                "return torch.tanh(x @ w1.T + b1) @ w2.T + b2": "return h @ w2.T + b2, h",
                "(ctx, grad)": "(ctx, grad, grad_h)",
                "(grad @ w2)": "(grad @ w2 + grad_h)",
            },
        ),
    ],
}

NOTES = {
    "bias-gradient": "Derive this at the board, because lessons 03, 10 and 12 use the same idea.",
    "direction-and-length": "Have learners derive it on paper first, in the same way as softmax.",
}
