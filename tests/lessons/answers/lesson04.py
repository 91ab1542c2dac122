from . import Answer

GRAD_X = "rstd * (grad - through_mean - through_variance)"
WIDEN = "x.to(torch.promote_types(x.dtype, torch.float32))"
VARIANCE = "wide.var(1, correction=0, keepdim=True)"
FORWARD = '    @torch.amp.custom_fwd(device_type="cpu")\n'
BACKWARD = '    @torch.amp.custom_bwd(device_type="cpu")\n'
SETUP_CONTEXT = """\
    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
"""
ROUNDED_AFTERWARDS = """\
dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        with torch.autocast("cpu", enabled=False):
            return (x.float() @ w.T).to(dtype)"""
M2 = "m2_a + m2_b + delta * delta * n_a * share"
JOINT = "(mean_a + delta * share)"

WRONG = {
    "layer-norm-backward": [
        Answer(
            "`rstd * grad`",
            {GRAD_X: "rstd * grad"},
            "both statistics as constants",
            reply="Add 1 to every channel of a pixel. Does y change? Does your gradient agree?",
        ),
        Answer("no mean", {" - through_mean": ""}, "path through the mean"),
        Answer(
            "Two terms of the three",
            {" - through_variance": ""},
            "path through the variance",
            reply="The Jacobian has three terms. Point to each in your code.",
        ),
        Answer(
            "Sums for the means",
            {"grad.mean": "grad.sum", "y).mean": "y).sum"},
            "a factor of 1/C",
            reply="Where has the Jacobian's 1/C gone?",
        ),
        Answer(
            "One factor for each element",
            {GRAD_X: "rstd * grad * (1 - (1 + y * y) / y.shape[1])"},
            "diagonal",
            reply="The original Function had the same bug. Where is your sum over i?",
        ),
        Answer(
            "no keepdim",
            {
                "grad.mean(1, keepdim=True)": "grad.mean(1)",
                "y).mean(1, keepdim=True)": "y).mean(1)",
            },
            "Without `keepdim=True`",
        ),
    ],
    "float32-statistics": [
        Answer(
            "`x.var(…).float()`",
            {VARIANCE: "x.var(1, correction=0, keepdim=True).to(wide.dtype)"},
            "still overflows float16",
            reply="Which dtype does `var` return, and when does your conversion run?",
        ),
        Answer(
            "Widens for the variance only",
            {"wide.mean": "x.mean"},
            "the mean is far above the spread",
            reply="How far apart are float16's numbers near 4,444? How good can that mean be?",
        ),
        Answer("stays wide", {".to(x.dtype)": ""}, "Convert the result back"),
        Answer(
            "Keeps `.half()` at the end",
            {".to(x.dtype)": ".half()"},
            "is float16, and should be float32",
            reply="Which dtype did the caller give you?",
        ),
        Answer(
            "`x.float()` for every dtype",
            {WIDEN: "x.float()"},
            "only float32's digits",
            reply="What does that do to float64? Look up `torch.promote_types`.",
        ),
        Answer("always double", {WIDEN: "x.double()"}, "float32 is enough"),
        Answer("unbiased", {"correction=0, ": ""}, "divides by C − 1"),
        Answer(
            "built in",
            {
                "(wide - mean) * (var + 1e-6).rsqrt()": (
                    "F.layer_norm(x.movedim(1, -1), x.shape[1:2], eps=1e-6).movedim(-1, 1)"
                )
            },
            "PyTorch's own",
        ),
        Answer("another ε", {"1e-6": "2e-6"}, "the place of ε"),
    ],
    "autocast-function": [
        Answer(
            "Only `custom_fwd`",
            {BACKWARD: ""},
            "Backward runs outside autocast",
            reply="In backward, which dtypes do `grad` and `w` have, and who casts them?",
        ),
        Answer("backward only", {FORWARD: ""}, "cannot be used alone"),
        Answer(
            "`cast_inputs=torch.float32`",
            {"custom_fwd(": "custom_fwd(cast_inputs=torch.float32, "},
            "gives up half",
            reply="The error is gone. But is the product still in half precision?",
        ),
        Answer(
            "always float16",
            {"custom_fwd(": "custom_fwd(cast_inputs=torch.float16, "},
            "Leave the choice",
        ),
        Answer(
            "Adds the decorators and stops",
            {"ctx.save_for_backward(x, w)": "ctx.kept = x, w", "saved_tensors": "kept"},
            "as a plain attribute",
            reply="The task also asks you to keep the tensors safely. How do they get to backward?",
        ),
        Answer(
            "with setup_context",
            {
                "forward(ctx, x, w):\n        ctx.save_for_backward(x, w)": "forward(x, w):",
                "return x @ w.T\n": f"return x @ w.T\n\n{SETUP_CONTEXT}",
            },
            "does not work with `setup_context`",
        ),
        Answer("rounded afterwards", {"return x @ w.T": ROUNDED_AFTERWARDS}, "gives up half"),
    ],
    "welford-merge": [
        Answer(
            "The mean of the two means",
            {"delta * share,": "delta / 2,"},
            "do not count equally",
            reply="Merge a thousand zeros with a single 1. Is the mean a half?",
        ),
        Answer(
            "`m2_a + m2_b`",
            {M2: "m2_a + m2_b"},
            "its own group's mean",
            reply="Merge {0, 0} with {1, 1}. Each group has M = 0. What is M for all four values?",
        ),
        Answer("group of one", {"n_a * share": "n_a / (n_a + n_b)"}, "for a group of one"),
        Answer("variance", {M2: f"({M2}) / (n_a + n_b)"}, "This is the variance"),
        Answer(
            "Adds and subtracts the squares of the means",
            {M2: f"m2_a + m2_b + n_a * mean_a**2 + n_b * mean_b**2 - (n_a + n_b) * {JOINT}**2"},
            "squares of the means cancel",
            reply="The algebra is right. How large are the terms at a mean of 4,444? Subtract "
            "before you square.",
        ),
    ],
    "layer-norm-affine": [
        Answer("no weight", {"g = grad * weight[:, None, None]": "g = grad"}, "passes through"),
        Answer(
            "Multiplies by the weight at the end",
            {
                "g = grad * weight[:, None, None]": "g = grad",
                "return grad_x,": "return grad_x * weight[:, None, None],",
            },
            "inside the two means",
            reply="Backward takes the steps in reverse. Which was the last step of forward?",
        ),
        Answer(
            "`grad * x` for the weight",
            {"(grad * y).sum": "(grad * x).sum"},
            "and not `x`",
            reply="What does the weight multiply in forward?",
        ),
        Answer("not widened", {WIDEN: "x"}, "still overflows float16"),
        Answer(
            "Leaves `grad` in float16",
            {"grad = grad.to(mean.dtype)": "pass"},
            "widen `grad`",
            reply="The loss is scaled. How large is a sum of those gradients over every pixel?",
        ),
        Answer(
            "Saves the float32 copy of `x`",
            {"backward(x,": "backward(wide,"},
            "times the bytes",
            reply="Could backward make that copy again from `x`?",
        ),
        Answer("another ε", {"1e-6": "1e-5"}, "the place of ε"),
        Answer("the weight's dtype", {".to(x.dtype)": ".to(weight.dtype)"}, "last of all"),
    ],
}

RIGHT = {
    "layer-norm-backward": [
        Answer("centred last", {GRAD_X: "(grad - through_variance) * rstd - rstd * through_mean"})
    ],
    "float32-statistics": [
        Answer("by a condition", {WIDEN: "x if x.dtype == torch.float64 else x.float()"}),
        Answer("two passes", {VARIANCE: "(wide - mean).square().mean(1, keepdim=True)"}),
    ],
    "autocast-function": [
        Answer(
            "cast by hand",
            {
                FORWARD: "",
                BACKWARD: "",
                "grad @ w, grad.T @ x": "grad @ w.to(grad.dtype), grad.T @ x.to(grad.dtype)",
            },
        )
    ],
    "welford-merge": [
        Answer(
            "from the joint mean",
            {M2: f"m2_a + m2_b + n_a * (mean_a - {JOINT})**2 + n_b * (mean_b - {JOINT})**2"},
        ),
        Answer(
            "weighted", {"mean_a + delta * share": "(n_a * mean_a + n_b * mean_b) / (n_a + n_b)"}
        ),
    ],
    "layer-norm-affine": [
        Answer("plain float", {WIDEN: "x.float()"}),
        Answer(
            "saves y in half",
            {
                "ctx.save_for_backward(x, weight, mean, rstd)": (
                    "ctx.save_for_backward(((wide - mean) * rstd).to(x.dtype), weight, mean, rstd)"
                ),
                "y = (x - mean) * rstd": "y = x.to(mean.dtype)",
            },
        ),
        Answer(
            "saves x and y in half",
            {
                "mean, rstd)": "mean, rstd, ((wide - mean) * rstd).to(x.dtype))",
                "rstd = ctx": "rstd, _ = ctx",
            },
        ),
    ],
}

NOTES = {
    "layer-norm-backward": (
        "Lessons 06, 07, 08 and 11 all use this formula, so finish it with the whole room."
    ),
}
