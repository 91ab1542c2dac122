import contextlib
from typing import Any

import torch
from torch import Tensor

from ....diagnosis.calling.operator_under_test import OperatorUnderTest
from ....diagnosis.calling.runner import Step
from ....diagnosis.probes import PROBES
from ....diagnosis.report import Finding, fold
from ....diagnosis.running.probe_loop import run_probes
from ....diagnosis.tensors import dtype_name
from ...checkers.python.registered import (
    Call,
    Calls,
    backward_calls,
    define,
    require_any_device,
    require_true_fake,
)
from ...trial import BUILD_SECONDS, Operator, Trial, Wrong, relative_error
from .swiglu import (
    MATHS,
    both_passes,
    compare_operator,
    draw,
    forward,
    require_extremes,
    require_only_inputs_saved,
)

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

_REFUSALS = (RuntimeError, ValueError, TypeError, AssertionError)


def _registered_calls(
    swiglu: Operator, trial: Trial, device: torch.device, dtype: torch.dtype
) -> list[Call]:
    """Those of both passes, for transposed tensors, whose strides a fake may wrongly keep."""
    trial.trying(f"a trace of both passes, on transposed {dtype_name(dtype)} tensors")
    gate, up, grad = (trial.randn(3, 5, 7, dtype=dtype, device=device).mT for _ in range(3))
    with Calls(device) as first:
        y = swiglu(gate, up)
    second = backward_calls(y, (gate, up), grad.detach())
    if borrowed := sorted(MATHS & {name.rstrip("_") for name in first.names + second.names}):
        raise Wrong(f"This leaves the maths to PyTorch's `{borrowed[0]}`. Launch your own kernels.")
    if not second.registered:
        raise Wrong(
            "Backward launches its kernel directly. The compiler traces backward too, on tensors "
            "without memory, so that launch needs an operator of its own."
        )
    return first.registered + second.registered


def _require_shapes_checked(swiglu: Operator, trial: Trial, device: torch.device) -> None:
    gate, up = draw(trial, 5, 7, device=device).values()
    for other, harm in (
        (up[:3], "reads past the end of `up`"),  # a kernel that reads on stays inside this memory
        (up.view(7, 5), "pairs up elements that do not belong together"),
        (torch.cat([up, up]), "ignores half of `up`"),
    ):
        trial.trying(f"`gate` of shape (5, 7) and `up` of shape {tuple(other.shape)}")
        with contextlib.suppress(*_REFUSALS):
            swiglu(gate, other)
            raise Wrong(f"It accepts them, and the kernel {harm}. Compare the shapes first.")


def _require_other_dtypes(swiglu: Operator, trial: Trial, device: torch.device) -> None:
    """Each is refused clearly, or gives SwiGLU."""
    f32, f16 = torch.float32, torch.float16
    for dtypes in ((torch.bfloat16,) * 2, (torch.float64,) * 2, (f32, f16), (f16, f32)):
        trial.trying("`gate` in {} and `up` in {}".format(*map(dtype_name, dtypes)))
        gate, up = (trial.randn(5, 7, dtype=dtype, device=device) for dtype in dtypes)
        try:
            y = swiglu(gate, up)
        except _REFUSALS:
            continue
        except KeyError as error:
            raise Wrong(
                f"It raises a bare `KeyError: {error}`. You may refuse this dtype, but with an "
                "error that says which ones are supported."
            ) from None
        if not relative_error(y, forward(gate.double(), up.double())) < 0.02:
            raise Wrong("It accepts these dtypes, and the result is wrong. Refuse them instead.")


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
    tested = OperatorUnderTest(
        swiglu, tuple(draw(trial, 3, 5, 7, device=device).values()), {}, forward
    )
    # The fake kernels and the compiled operator have checks of their own here.
    for_faults = [name for name, probe in PROBES.items() if probe.kinds and name != "registration"]
    run_probes(tested, for_faults, False, receive)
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
    for dtype in (torch.float32, torch.float16):
        calls = _registered_calls(swiglu, trial, device, dtype)
        compare_operator(trial, swiglu, dtype, device=device)
        require_extremes(trial, both_passes(swiglu), dtype, device)
        trial.trying(f"the fake kernels, on transposed {dtype_name(dtype)} tensors")
        for called, args in calls:
            whose = "the forward operator" if called is operator else "the backward operator"
            require_true_fake(called, args, whose)
    if device.type == "cpu":
        trial.trying("float32 matrices")
        require_any_device(swiglu, list(draw(trial, 5, 7, device=device).values()), trial)
    _require_shapes_checked(swiglu, trial, device)
    _require_other_dtypes(swiglu, trial, device)
    require_only_inputs_saved(trial, swiglu, device=device)

    trial.trying("`gate` and `up` of shape (0, 7)")
    try:
        swiglu(*draw(trial, 0, 7, device=device).values()).sum().backward()
    except (RuntimeError, ValueError) as error:
        raise Wrong(f"An empty batch should skip the launch, and it raises: {error}") from None

    _require_no_finding(swiglu, trial, device)
    _require_compiled(swiglu, trial, device)


NAME = "swiglu-registered"
HINTS = (
    "Register an operator for each of your two kernels, and give each a fake kernel. Then use "
    "`register_autograd` to make the forward operator's backward call the backward operator.",
    "One launcher can serve both: check the shapes and the dtype, make the inputs contiguous, "
    "allocate the outputs, and skip the launch if there are no elements.",
    '`ops.load_kernels(SWIGLU_CUDA)["swiglu_forward<float>"][blocks, 256](gate, up, y, n)` is '
    "a launch. The outputs are contiguous, so the fakes return `t.new_empty(t.shape)`.",
)
PRAISE = "Your kernels are now a registered operator that passes `diagnose` and compiles."
SECONDS = BUILD_SECONDS
