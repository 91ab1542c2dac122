from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ....diagnosis.lab import Step
from ....diagnosis.probes import PROBES
from ....diagnosis.report import Finding, fold
from ....diagnosis.session import run_probes
from ....diagnosis.subject import Subject
from ...exercise import Exercise
from ...kernel_checks import SECONDS
from ...trial import Operator, Trial, Wrong, relative_error
from ..lesson10.shared import define, require_true_fake
from .swiglu import MATHS, compare_operator, draw, forward, require_only_inputs_saved

STUB = """\
def define_swiglu(name):
    return ...
"""

SOLUTION = """\
TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}


def define_swiglu(name):
    kernels = ops.load_kernels(SWIGLU_CUDA)

    def launch(kernel, inputs, count):
        first = inputs[0]
        if first.dtype not in TYPES:
            raise TypeError(f"swiglu does not support the dtype {first.dtype}")
        if any(t.shape != first.shape for t in inputs):
            raise ValueError("gate and up must have the same shape")
        inputs = [t.contiguous() for t in inputs]
        outputs = [first.new_empty(first.shape) for _ in range(count)]
        if n := first.numel():
            kernels[f"{kernel}<{TYPES[first.dtype]}>"][(n + 255) // 256, 256](*inputs, *outputs, n)
        return outputs

    @torch.library.custom_op(name, mutates_args=())
    def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        return launch("swiglu_forward", (gate, up), 1)[0]

    @torch.library.custom_op(name + "_backward", mutates_args=())
    def backward(grad: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> list[torch.Tensor]:
        return launch("swiglu_backward", (grad, gate, up), 2)

    swiglu.register_fake(lambda gate, up: gate.new_empty(gate.shape))
    backward.register_fake(lambda grad, gate, up: [t.new_empty(t.shape) for t in (gate, up)])
    swiglu.register_autograd(
        lambda ctx, grad: tuple(backward(grad, *ctx.saved_tensors)),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return swiglu
"""

Call = tuple[Any, tuple[Any, ...]]


class _Watch(TorchDispatchMode):
    """Notes the calls of registered operators, and the names of ATen's, inside those too."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.keys = torch.DispatchKeySet(getattr(torch.DispatchKey, device.type.upper()))
        self.registered: list[Call] = []
        self.native: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace in ("aten", "prim", "profiler"):
            self.native.add(func.overloadpacket.__name__.rstrip("_"))
            return func(*args, **kwargs)
        self.registered.append((func, args))
        with self:
            return func.redispatch(self.keys, *args, **kwargs)


def _registered_calls(swiglu: Operator, trial: Trial, device: torch.device) -> list[Call]:
    """Those of both passes, for transposed tensors, whose strides a fake may wrongly keep."""
    trial.trying("a trace of both passes, on transposed matrices")
    gate, up, grad = (trial.randn(5, 7, device=device).T for _ in range(3))
    with _Watch(device) as first:
        y = swiglu(gate, up)
    with _Watch(device) as second:
        torch.autograd.grad(y, (gate, up), grad.detach())
    if borrowed := sorted(MATHS & (first.native | second.native)):
        raise Wrong(f"This leaves the maths to PyTorch's `{borrowed[0]}`. Launch your own kernels.")
    if not second.registered:
        raise Wrong(
            "Backward launches its kernel directly. The compiler traces backward too, on tensors "
            "without memory, so that launch needs an operator of its own."
        )
    return first.registered + second.registered


def _require_shapes_checked(swiglu: Operator, trial: Trial, device: torch.device) -> None:
    trial.trying("`gate` of shape (5, 7) and `up` of shape (3, 7)")
    gate, up = draw(trial, 5, 7, device=device).values()
    try:
        swiglu(gate, up[:3])  # a kernel that reads on stays inside this memory
    except (RuntimeError, ValueError, TypeError, AssertionError):
        return
    raise Wrong(
        "It accepts them, and the kernel reads past the end of `up`. Check before launching."
    )


def _require_no_finding(swiglu: Operator, trial: Trial, device: torch.device) -> None:
    """All of `diagnose`'s probes, in this process: it is a child already, and has the operator."""

    def receive(event: Any) -> None:
        if isinstance(event, Step):
            trial.trying(event.tried)
        elif isinstance(event, Finding):
            findings.append(event)
        elif isinstance(event, Exception):
            raise event

    findings: list[Finding] = []
    subject = Subject(swiglu, tuple(draw(trial, 3, 5, 7, device=device).values()), {}, forward)
    for_faults = [name for name, probe in PROBES.items() if probe.kinds]
    run_probes(subject, for_faults, False, receive)
    for cause in fold(findings)[:1]:
        trial.trying(cause.tried)
        raise Wrong(f"`diagnose` finds `{cause.kind}`. {cause.what}\n{cause.fix}")


def _require_compiled(swiglu: Operator, trial: Trial, device: torch.device) -> None:
    def layers(activation: Operator, x: Tensor, weight: Tensor) -> Tensor:
        for _ in range(2):
            x = x + activation(*(x @ weight).chunk(2, -1))
        return x

    trial.trying("two residual layers, compiled with `fullgraph=True`")
    x, weight = trial.randn(3, 5, 7, device=device), trial.randn(7, 14, scale=0.3, device=device)
    grad = trial.randn(3, 5, 7, requires_grad=False, device=device)
    torch.compiler.reset()
    compiled = torch.compile(layers, fullgraph=True, backend="aot_eager")
    outputs = compiled(swiglu, x, weight), layers(forward, x, weight)
    ours, right = ([y, *torch.autograd.grad(y, (x, weight), grad)] for y in outputs)
    if not all(relative_error(a, b) < 1e-3 for a, b in zip(ours, right, strict=True)):
        raise Wrong("It is right alone, and wrong here. Does backward use only what `ctx` saved?")


def verify(answer: Any, trial: Trial) -> None:
    operator = define(answer, trial)

    def swiglu(gate: Tensor, up: Tensor) -> Tensor:  # so that the reports have the names
        return operator(gate, up)

    device = trial.device if trial.device.type == "cuda" else torch.device("cpu")
    compare_operator(trial, swiglu, torch.float32, torch.float16, device=device)
    calls = _registered_calls(swiglu, trial, device)
    _require_shapes_checked(swiglu, trial, device)
    trial.trying("the fake kernels, on transposed matrices")
    for called, args in calls:
        whose = "the forward operator" if called is operator else "the backward operator"
        require_true_fake(called, args, whose)
    require_only_inputs_saved(trial, swiglu, device=device)

    trial.trying("`gate` and `up` of shape (0, 7)")
    try:
        swiglu(*draw(trial, 0, 7, device=device).values()).sum().backward()
    except (RuntimeError, ValueError) as error:
        raise Wrong(f"An empty batch should skip the launch, and it raises: {error}") from None

    _require_no_finding(swiglu, trial, device)
    _require_compiled(swiglu, trial, device)


EXERCISE = Exercise(
    name="swiglu-registered",
    stub=STUB,
    solution=SOLUTION,
    hints=(
        "It takes two operators, one for each kernel, and each has a fake. `register_autograd` on "
        "the first calls the second.",
        "One launcher can serve both: check the shapes and the dtype, make the inputs contiguous, "
        "allocate the outputs, and skip the launch if there are no elements.",
        '`ops.load_kernels(SWIGLU_CUDA)["swiglu_forward<float>"][blocks, 256](gate, up, y, n)` is '
        "a launch. The outputs are contiguous, so the fakes return `t.new_empty(t.shape)`.",
    ),
    verify=verify,
    praise="Your own kernels, registered, past `diagnose` and compiled. That is the whole course.",
    seconds=SECONDS,
)
