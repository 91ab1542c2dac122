from typing import Any

import torch
from torch import Tensor, nn

from ...checkers.python.devices import mark_on_cpu
from ...trial import Trial, Wrong

STUB = """\
class LearnedGate(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta = torch.tensor(1.702, requires_grad=True)

    def forward(self, x):
        return x * torch.sigmoid(self.beta.item() * x)
"""

SOLUTION = """\
class LearnedGate(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta = nn.Parameter(torch.tensor(1.702))

    def forward(self, x):
        return x * torch.sigmoid(self.beta * x)
"""


def gate(x: Tensor, beta: Tensor) -> Tensor:
    return x * torch.sigmoid(beta * x)


def verify(answer: Any, trial: Trial) -> None:
    if not (isinstance(answer, type) and issubclass(answer, nn.Module)):
        raise Wrong("Pass the class `LearnedGate` to `check`, not an instance of it.")
    module = answer().to(trial.device)
    beta = dict(module.named_parameters()).get("beta")
    if beta is None:
        raise Wrong(
            "`beta` is not among the module's `parameters()`, so no optimiser would update it, and "
            "`state_dict()` would leave it out. Setting `requires_grad=True` does not make a "
            "tensor a parameter."
        )
    if not beta.requires_grad:
        raise Wrong("`beta` is a parameter, but its `requires_grad` is `False`.")
    if beta.numel() != 1 or abs(beta.item() - 1.702) > 1e-4:
        raise Wrong("`beta` should be a single number that starts at 1.702.")
    for name, value in vars(module).items():
        if isinstance(value, Tensor):
            why = (
                f"A new tensor starts on the CPU, and `.to(device)` leaves `{name}` there because "
                "it is a plain attribute. Keep it with `register_buffer`."
            )
            mark_on_cpu(value, why)

    def call(x: Tensor, beta: Tensor) -> Tensor:
        return torch.func.functional_call(module, {"beta": beta}, (x,))

    for other in (beta.detach(), 0.4 * beta.detach()):  # training moves it
        trial.compare(call, gate, {"x": trial.randn(5, 7), "beta": other.requires_grad_()})


NAME = "learned-gate"
HINTS = (
    "There are two bugs. Try `list(LearnedGate().parameters())`, and then look for `beta` in "
    "the graph that `plots.graph` draws for an output.",
    "A Module lists a tensor in `parameters()` only if it is wrapped in `nn.Parameter`.",
    "`item()` turns a tensor into a Python number, and autograd cannot follow a number. "
    "Multiply by the tensor itself.",
)
PRAISE = "`beta` is now a parameter, and it gets the right gradient."
