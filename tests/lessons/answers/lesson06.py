from . import Answer

SOFTMAX = "aten._softmax_backward_data(grad, saved, ctx.dim, saved.dtype)"
SAVE = "ctx.save_for_backward(x, mean, rstd, w, b)"
MASK = "ctx.needs_input_grad[:3]"
WITH_TRAINING = {
    "w, b, eps):": "w, b, eps, training):",
    "self.eps)": "self.eps, self.training)",
    "*grads, None": "*grads, None, None",
}
CONVERSION = "grad, x, w = (t.to(rstd.dtype).contiguous() for t in (grad, x, w))"
CORRECTION = "grad_x += rstd * (grad * w).mean(-1, keepdim=True)"

WRONG = {
    "native-softmax": [
        Answer(
            "Saves `x`",
            {"backward(y)": "backward(x)"},
            "handed the input",
            reply="Print the schema, and read the name of the second argument. Is that the input "
            "or the output of softmax?",
        ),
        Answer(
            "Passes the output first",
            {"(grad, saved,": "(saved, grad,"},
            "arguments are swapped",
            reply="The two tensors have the same shape, so there is no error. In which order "
            "does the schema name them?",
        ),
        Answer(
            "Writes −1 for `dim`",
            {"saved, ctx.dim": "saved, -1"},
            "and backward along -1",
            reply="Why did forward store `dim` on `ctx`?",
        ),
        Answer(
            "by formula",
            {SOFTMAX: "saved * (grad - (grad * saved).sum(ctx.dim, keepdim=True))"},
            "never calls ATen's kernel",
        ),
        Answer("always float32", {"saved.dtype": "torch.float32"}, "but CUDA's raises"),
    ],
    "group-norm-strides": [  # each of these is a build
        Answer(
            "Still calls `at::native::`",
            {"return at::": "return at::native::"},
            "dispatcher never saw",
            reply="Compare `at::native_` with `at::native::`. Which starts the name of an "
            "operator, and which the name of a kernel?",
        ),
        Answer(
            "Makes only some arguments dense",
            {"weight.contiguous()": "weight"},
            "`weight` reached",
            reply="From how many tensors does the kernel take a pointer?",
        ),
        Answer("clones", {" x.contiguous()": " x.clone()"}, "`x` reached"),
    ],
    "layer-norm-wrapper": [
        Answer(
            "still clears",
            {
                SAVE: "ctx.kept = x, mean, rstd, w, b",
                "ctx.saved_tensors": "ctx.kept\n        ctx.kept = None",
            },
            "A second backward fails",
        ),
        Answer(
            "Deletes `ctx.kept = None` and stops",
            {SAVE: "ctx.kept = x, mean, rstd, w, b", "ctx.saved_tensors": "ctx.kept"},
            "as a plain attribute",
            reply="The tensors now stay in memory after backward. How can you let autograd "
            "decide when to free them?",
        ),
        Answer(
            "Keeps `if training`",
            {**WITH_TRAINING, SAVE: f"if training:\n            {SAVE}"},
            "fails in eval mode",
            reply="Does `eval()` turn gradients off? What does?",
        ),
        Answer(
            "Keeps the mask of three `True`",
            {MASK: "[True, True, True]"},
            "`output_mask` is [True, True, True]",
            reply="Suppose that the weight is frozen. What happens to the gradient that you "
            "computed for it?",
        ),
        Answer(
            "built in",
            {"MendedFunction.apply(x, self.weight, self.bias, self.eps)": "super().forward(x)"},
            "does not come from your Function",
        ),
    ],
    "native-layer-norm-2d": [
        Answer(
            "Moves `x` and not `grad`",
            {"grad.movedim(1, -1)": "grad"},
            "Move the gradient's channels",
            reply="Four tensors need their channels moved. Which are they?",
        ),
        Answer(
            "`reshape` to put the channels last",
            {
                "x.movedim(1, -1)": "x.reshape(2, 3, 5, 7)",
                "y.movedim(-1, 1)": "y.reshape(x.shape)",
            },
            "regroup numbers",
            reply="Try both `reshape` and `movedim` on an `arange`. Which keeps a pixel's "
            "channels together?",
        ),
        Answer(
            "views the gradient",
            {"grad.movedim": "grad.view(-1).view(grad.shape).movedim"},
            "needs suitable strides",
        ),
        Answer(
            "Always moves `grad_x` back",
            {"if grad_x is not None": "if True"},
            "comes back as None",
            reply="What does the kernel return where the mask is false?",
        ),
        Answer("all three", {MASK: "[True] * 3"}, "`output_mask` is [True, True, True]"),
        Answer(
            "one flag for both parameters",
            {MASK: "[*ctx.needs_input_grad[:2], ctx.needs_input_grad[1]]"},
            "autograd needs [True, False, True]",
        ),
        Answer(
            "on the CPU",
            {"return y.": "return torch.empty(x.shape).to(x.dtype).copy_(y.", ".clone()": ")"},
            "on a GPU",
        ),
    ],
    "native-rms-norm": [
        Answer(
            "Passes a mean of zeros and stops",
            {CORRECTION: "pass"},
            "Add that term back",
            reply="The kernel still computes three paths. Which of them does RMSNorm lack?",
        ),
        Answer(
            "Expands one zero to be the mean",
            {"torch.zeros_like(rstd)": "rstd.new_zeros(()).expand_as(rstd)"},
            "one number for each of the 15 rows",
            reply="How many bytes does that tensor occupy? Compare it with the gradient of a "
            "sum, which caused the lesson's crash.",
        ),
        Answer(
            "Squares `x` in float16",
            {"x.to(wide)": "x"},
            "overflows float16",
            reply="What is 300² in float16?",
        ),
        Answer("always float32", {"x.to(wide)": "x.float()"}, "rounds float64 too"),
        Answer("mixes dtypes", {"t.to(rstd.dtype)": "t"}, "refuses this mixture"),
        Answer(
            "zeros on the CPU",
            {"torch.zeros_like(rstd)": "torch.zeros(rstd.shape, dtype=rstd.dtype)"},
            "makes a tensor on the CPU",
        ),
        Answer(
            "the CPU's mixture",
            {CONVERSION: "grad, x, w = grad.contiguous(), x.contiguous(), w.to(rstd.dtype)"},
            "only one of the CPU and a GPU",
        ),
        Answer(
            "the weight's gradient by hand",
            {
                "[*ctx.needs_input_grad[:2], False]": "[True, False, False]",
                "grad_x, grad_w, None": "grad_x, (grad * x * rstd).sum_to_size(w.shape), None",
            },
            "both gradients from the kernel",
        ),
        Answer("corrects None", {"if grad_x is not None": "if True"}, "comes back as None"),
        Answer("product in half", {"x * rstd * weight": "x * weight * rstd"}, "not finite"),
    ],
}

RIGHT = {
    "native-softmax": [
        Answer("public name", {"aten._softmax_backward": "torch._softmax_backward"}),
        Answer("recomputes", {"d(y)": "d(x)", "grad, saved,": "grad, saved.softmax(ctx.dim),"}),
    ],
    "layer-norm-wrapper": [
        Answer("keeps the flag", WITH_TRAINING),
        Answer("mask as a list", {MASK: f"list({MASK})"}),
        Answer(
            "flattens the rows",
            {
                "apply(x,": "apply(x.reshape(-1, *self.weight.shape),",
                "self.eps)": "self.eps).view(x.shape)",
            },
        ),
    ],
    "native-layer-norm-2d": [
        Answer("leaves strides to the kernel", {".contiguous()": ""}),
        Answer(
            "permutes",
            {"movedim(1, -1)": "permute(0, 2, 3, 1)", "movedim(-1, 1)": "permute(0, 3, 1, 2)"},
        ),
        Answer("returns a view, which the task allows", {".clone()": ""}),
    ],
    "native-rms-norm": [
        Answer("flat statistics", {"zeros_like(rstd), rstd,": "zeros_like(rstd).view(-1), rstd,"}),
        Answer("both gradients", {"[*ctx.needs_input_grad[:2], False]": "[True, True, False]"}),
    ],
}

NOTES = {
    "native-softmax": (
        "The exercise practises finding an operator with `Trace`, so do not tell learners its name."
    ),
    "group-norm-strides": (
        "Each edit needs a new build, which takes time. Recent versions of torch handle these "
        "strides, but the check still requires contiguous tensors."
    ),
}
