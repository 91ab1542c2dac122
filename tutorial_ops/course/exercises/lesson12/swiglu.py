"""What the steps of the stretch task share: SwiGLU, and the usual ways to get it wrong."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....bench import saved_bytes
from ...checkers.launches import UNWRITTEN, require_any_stored
from ...checkers.python.suspects import with_backward
from ...trial import Operator, Trial, Wrong, counted

Backward = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]  # of (grad, gate, up)

GRADIENTS = ("grad_gate", "grad_up")
MATHS = frozenset({"silu", "silu_backward", "sigmoid", "exp", "mul"})  # a kernel does these itself


def forward(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def _slope(gate: Tensor) -> Tensor:
    return gate.sigmoid() + F.silu(gate) * (1 - gate.sigmoid())


def _with_slope(slope: Operator) -> Backward:
    return lambda grad, gate, up: (grad * up * slope(gate), grad * F.silu(gate))


backward = _with_slope(_slope)

WRONG_FORWARDS: dict[str, Operator] = {
    "SiLU is applied to `up`, and belongs on `gate`.": lambda gate, up: forward(up, gate),
    "This is σ(gate) · up, the older GLU. SiLU also multiplies by `gate` itself.": (
        lambda gate, up: gate.sigmoid() * up
    ),
    "This is SiLU alone, without the factor `up`.": lambda gate, up: F.silu(gate),
    "This uses σ(−gate). The sigmoid is 1 / (1 + exp(−gate)), with a minus sign.": (
        lambda gate, up: gate * (-gate).sigmoid() * up
    ),
}

WRONG_BACKWARDS: dict[str, Backward] = {
    "The slope used is σ alone. `gate` appears twice, so the product rule gives a second term.": (
        _with_slope(torch.sigmoid)
    ),
    "The slope used is `gate` times σ′ alone. The product rule also gives the term σ.": (
        _with_slope(lambda gate: _slope(gate) - gate.sigmoid())
    ),
    "The slope used is the sigmoid's own, and SiLU is `gate` times the sigmoid.": (
        _with_slope(lambda gate: gate.sigmoid() * (1 - gate.sigmoid()))
    ),
    "The slope is taken at SiLU's output, and belongs at its input.": (
        _with_slope(lambda gate: _slope(F.silu(gate)))
    ),
    "The factor `up` is missing. What reaches the SiLU is `grad` times `up`.": (
        lambda grad, gate, up: backward(grad, gate, torch.ones_like(up))
    ),
    "`up` is multiplied by the whole SiLU, and its gradient here has only the sigmoid.": (
        lambda grad, gate, up: (grad * up * _slope(gate), grad * gate.sigmoid())
    ),
    "The slope is taken at `grad * up`, and multiplies `gate`. Exchange the two.": (
        lambda grad, gate, up: (gate * _slope(grad * up), grad * F.silu(gate))
    ),
    "The slope is taken at `grad`, and multiplies `gate`. Exchange the two.": (
        lambda grad, gate, up: (gate * _slope(grad) * up, grad * F.silu(gate))
    ),
    "The two gradients have changed places.": lambda *tensors: backward(*tensors)[::-1],
}


_WRONG_GRADIENTS = {why: with_backward(forward, f) for why, f in WRONG_BACKWARDS.items()}


def draw(trial: Trial, *shape: int, **options: Any) -> dict[str, Tensor]:
    return {name: trial.randn(*shape, scale=2, **options) for name in ("gate", "up")}


def compare_operator(
    trial: Trial, operator: Operator, *dtypes: torch.dtype, **options: Any
) -> None:
    """Both passes of a differentiable answer."""
    for dtype in dtypes:
        for shape in ((3, 5, 7), (331,)):
            # Forward alone at first, since a wrong one can have the gradient of a wrong backward.
            inputs = draw(trial, *shape, dtype=dtype, requires_grad=False, **options)
            trial.compare(operator, forward, inputs, suspects=WRONG_FORWARDS)
            inputs = {name: tensor.requires_grad_() for name, tensor in inputs.items()}
            trial.compare(operator, forward, inputs, suspects=_WRONG_GRADIENTS)


def compare_kernels(
    trial: Trial, forward_kernel: Operator, backward_kernel: Operator, n: int, **options: Any
) -> None:
    """Two functions that launch an answer's kernels, on vectors of `n` elements."""
    inputs = draw(trial, n, requires_grad=False, **options)
    trial.compare(forward_kernel, forward, inputs, suspects=WRONG_FORWARDS, outputs=["y"])
    inputs = {"grad": trial.randn(n, requires_grad=False, **options), **inputs}
    trial.compare(backward_kernel, backward, inputs, suspects=WRONG_BACKWARDS, outputs=GRADIENTS)


def require_written(advice: str, **outputs: Tensor) -> None:
    for name, output in outputs.items():
        missing, size = output.cpu() == UNWRITTEN, output.numel()
        require_any_stored(name, missing)
        if count := int(missing.sum()):
            raise Wrong(f"{count} of the {size} elements of `{name}` are never stored. {advice}")


def _extremes(dtype: torch.dtype) -> Iterator[tuple[str, list[list[float]], str]]:
    """Rows of (grad, gate, up) whose true results fit, with the usual cause of an overflow."""
    yield (
        "gates of ±200 and ±60,000",
        [[1, 1, 1, 1], [-200, 200, -60_000, 60_000], [1, 1, 0.5, 0.5]],
        "An exponential may overflow here, and then meet a zero or another infinity. Compute σ in "
        "a way that gives a clean 0 or 1, and write everything else in terms of it.",
    )
    if dtype == torch.float16:
        yield (
            "a `gate` of −300 in float16, with `up` and `grad` at 300",
            [[300], [-300], [300]],
            "A product overflows float16 before it is multiplied by the tiny σ. Compute in "
            "float32, and round only the results.",
        )


def require_extremes(
    trial: Trial, passes: Operator, dtype: torch.dtype, device: Any = None
) -> None:
    """`passes(grad, gate, up)` returns the output and both gradients."""
    for situation, rows, cause in _extremes(dtype):
        trial.trying(situation)
        tensors = [torch.tensor(row, dtype=dtype) for row in rows]
        grad, gate, up = (tensor.double() for tensor in tensors)
        expected = (forward(gate, up), *backward(grad, gate, up))
        with warnings.catch_warnings(action="ignore"):  # Triton's interpreter reports overflows
            results = passes(*(tensor.to(device or trial.device) for tensor in tensors))
        if not all(result.isfinite().all() for result in results):
            raise Wrong(f"It is right for ordinary values, and not finite for these. {cause}")
        for name, result, right in zip(("y", *GRADIENTS), results, expected, strict=True):
            result = result.detach().cpu().double()
            for i in (~torch.isclose(result, right, rtol=0.02, atol=0.01)).nonzero()[:1, 0]:
                raise Wrong(
                    f"It is right for ordinary values, but where `gate` is {gate[i]:g}, `{name}` "
                    f"is {result[i]:.4g} and should be {right[i].round(decimals=3) + 0:g}."
                )


def both_passes(operator: Operator) -> Operator:
    """A differentiable answer, as `require_extremes` takes it."""

    def passes(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        y = operator(gate.requires_grad_(), up.requires_grad_())
        return y, *torch.autograd.grad(y, (gate, up), grad)

    return passes


def require_only_inputs_saved(trial: Trial, operator: Operator, **options: Any) -> None:
    inputs = draw(trial, 13, 17, **options)
    trial.probe("saving", operator, inputs)
    trial.trying("a count of what forward saves")
    if extra := saved_bytes(lambda: operator(*inputs.values()), ignore=inputs.values()):
        count = extra / inputs["gate"].nbytes
        raise Wrong(
            f"The numbers are right, but beyond its inputs it saves {counted(count, 'tensor')} "
            "of their size. Compute the sigmoid again in backward."
        )
