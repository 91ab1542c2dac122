from . import Answer

GATE = "x * torch.sigmoid(2 * u)"
LIMIT = "x.clamp(-30, 30)"
CONVERT = "torch.as_tensor(COEFFICIENTS, dtype=x.dtype, device=x.device)"


def with_root(constant, use):
    """The exact GELU, with its √2 made once at the top of the cell."""
    return {"math.sqrt(2)": use, "def exact_gelu": f"{constant}\n\n\ndef exact_gelu"}


ROOT = "ROOT = torch.tensor([math.sqrt(2)], dtype=torch.float64)"

WRONG = {
    "gelu-exact": [
        Answer(
            "`erf(x)`",
            {"x / math.sqrt(2)": "x"},
            "yours is x itself",
            reply="Compare what is inside your `erf` with the formula, symbol by symbol.",
        ),
        Answer("a global tensor", with_root(ROOT, "ROOT.to(x.dtype)"), "`ROOT` is made on the CPU"),
        Answer(
            "a class's tensor, by way of NumPy",
            with_root(
                "class C:\n    two = np.array([2.0])\n    root = torch.from_numpy(two).sqrt()",
                "C.root.to(x.dtype)",
            ),
            "`root` is made on the CPU",
        ),
        Answer(
            "`1 + erf(…)`",
            {"0.5 * ": ""},
            "the half is missing",
            reply="Φ is a probability. What are the smallest and largest values of your `cdf`?",
        ),
        Answer(
            "Calls `F.gelu`",
            {"x * cdf": "F.gelu(x)"},
            "PyTorch's own `gelu`",
            reply="The values are right. The point is to watch autograd differentiate a formula "
            "of your own.",
        ),
        Answer(
            "a root on the CPU",
            {"math.sqrt(2)": "torch.tensor([2.0]).sqrt()"},
            "A new tensor starts on the CPU",
        ),
    ],
    "learned-gate": [
        Answer(
            "Adds `nn.Parameter` and keeps `item()`",
            {"self.beta * x": "self.beta.item() * x"},
            "`beta` gets no gradient",
            reply="What type does `item()` return? Can that have a `grad_fn`?",
        ),
        Answer(
            "Removes `item()` and keeps the plain tensor",
            {"nn.Parameter(torch.tensor(1.702))": "torch.tensor(1.702, requires_grad=True)"},
            "not among the module's `parameters()`",
            reply="Print `list(LearnedGate().parameters())`. That is all that the optimiser is "
            "given.",
        ),
        Answer(
            "a constant left behind",
            {
                "__init__()\n": "__init__()\n        self.one = torch.ones(1)\n",
                "x *": "x * self.one *",
            },
            "A new tensor starts on the CPU",
        ),
    ],
    "gelu-lean": [
        Answer(
            "`sigmoid(u)`",
            {"2 * u": "u"},
            "the identity has σ(2u)",
            reply="Look at the end of the equation again. What is inside the sigmoid?",
        ),
        Answer(
            "`x * x * x`",
            {"x**3": "x * x * x"},
            "how you form the cube",
            reply="A product keeps both its factors. Which of these factors is a new tensor?",
        ),
        Answer(
            "The original formula",
            {GATE: "0.5 * x * (1 + torch.tanh(u))"},
            "`tanh` saves its result",
            reply="Draw the graph, and name each saved tensor. Which of them would a sigmoid "
            "avoid?",
        ),
        Answer(
            "`x / (1 + exp(-2 * u))`",
            {GATE: "x / (1 + torch.exp(-2 * u))"},
            "A sigmoid that is spelt out",
            reply="How many nodes does your formula record? How many does `torch.sigmoid` record?",
        ),
        Answer("packaged", {GATE: 'ops.gelu(x, "tanh", backend="function")'}, "autograd Function"),
    ],
    "numpy-operands": [
        Answer(
            "Follows the error's advice to `detach()`",
            {"torch.tanh(u)": "torch.from_numpy(np.tanh(u.detach().numpy()))"},
            "treats the tanh as a constant",
            reply="`detach()` removed the error, but it also cut the graph. Which PyTorch function "
            "can replace `np.tanh`?",
        ),
        Answer(
            "`torch.from_numpy(COEFFICIENTS)`",
            {CONVERT: "torch.from_numpy(COEFFICIENTS)"},
            "comes out as float64",
            reply="Which dtype does NumPy use by default? Which dtype does `x` have?",
        ),
        Answer(
            "Converts the dtype only",
            {", device=x.device": ""},
            "A new tensor starts on the CPU",
            reply="It works on your laptop. Where is the constant when `x` is on a GPU?",
        ),
        Answer(
            "Mends the product only",
            {"torch.tanh": "np.tanh"},
            "NumPy was handed a tensor",
            reply="The function mixes NumPy with a tensor on two lines. You have fixed one.",
        ),
        Answer("still an array", {CONVERT: "COEFFICIENTS"}, "A NumPy array met a tensor"),
    ],
    "gelu-any-input": [
        Answer("unguarded", {LIMIT: "x"}, "still overflows float16"),
        Answer(
            "Computes in float32",
            {LIMIT: "x.float()", GATE: f"({GATE}).to(x.dtype)"},
            "only moves the overflow",
            reply="bfloat16 holds 1e30. What is the cube of that in float32?",
        ),
        Answer(
            "`torch.where` round the whole formula",
            {LIMIT: "x", GATE: f"torch.where(x.abs() > 10, x.relu(), {GATE})"},
            "visits the branch that lost",
            reply="The branch that `where` did not choose gets a gradient of 0. What is zero times "
            "infinity?",
        ),
        Answer(
            "Clamps `x` everywhere",
            {"return x *": "return near *"},
            "Large inputs are cut off",
            reply="What should GELU return for 1,000? Only the gate needs the clamp.",
        ),
        Answer("clamps at 5", {LIMIT: "x.clamp(-5, 5)"}, "has to be exactly 0"),
        Answer("clamps at 10", {LIMIT: "x.clamp(-10, 10)"}, "has to be exactly 0"),
        Answer(
            "halves last", {GATE: "x * (1 + torch.tanh(u)) / 2"}, "although the result would fit"
        ),
        Answer("by exp", {GATE: "x / (1 + torch.exp(-2 * u))"}, "comes from `exp`"),
    ],
}

RIGHT = {
    "gelu-exact": [
        Answer("erfc", {"(1 + torch.erf(x /": "(torch.erfc(-x /"}),
        Answer("a global, moved when used", with_root(ROOT, "ROOT.to(x)")),
        Answer("a global on the device", with_root(f"{ROOT}.to(device)", "ROOT.to(x.dtype)")),
        Answer(
            "a global, moved later",
            with_root(f"{ROOT}\nROOT = ROOT.to(device)", "ROOT.to(x.dtype)"),
        ),
        Answer("a 0-dim global", with_root(f"{ROOT}[0]", "ROOT")),
        Answer("a 0-dim root", {"math.sqrt(2)": "torch.tensor(2.0).sqrt()"}),
    ],
    "learned-gate": [Answer("one element", {"tensor(1.702)": "tensor([1.702])"})],
    "gelu-lean": [
        Answer("multiplied out", {GATE: "0.5 * (x + x * torch.tanh(u))"}),
        Answer(
            "a tensor for a constant",
            {"math.sqrt(2 / math.pi)": "torch.tensor(2 / math.pi).sqrt()"},
        ),
    ],
    "numpy-operands": [Answer("new_tensor", {CONVERT: "x.new_tensor(COEFFICIENTS)"})],
    "gelu-any-input": [
        Answer("with tanh", {GATE: "0.5 * x * (1 + torch.tanh(u))"}),
        Answer(
            "tanh, clamped at 10",
            {LIMIT: "x.clamp(-10, 10)", GATE: "0.5 * x * (1 + torch.tanh(u))"},
        ),
        Answer(
            "ReLU far out",
            {
                LIMIT: "x.clamp(-8, 8)",
                GATE: "torch.where(x.abs() > 8, x.relu(), near * torch.sigmoid(2 * u))",
            },
        ),
    ],
}

NOTES = {
    "learned-gate": (
        "There are two bugs. If the learner fixes only one, `beta` still does not learn."
    ),
    "gelu-lean": (
        "Ask learners to draw their own graph. `plots.graph` marks the nodes that save tensors."
    ),
}
