"""LayerNorm over the channels, and the inputs that show its bugs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ....diagnosis.tensors import dtype_name, exact, percent
from ...trial import Operator, Trial, Wrong, fresh, relative_error

EPS = 1e-6


def rstd_of(x: Tensor) -> Tensor:
    return (x.var(1, correction=0, keepdim=True) + EPS).rsqrt()


def normalise(x: Tensor) -> Tensor:
    return (x - x.mean(1, keepdim=True)) * rstd_of(x)


def forbid_built_in_norms(operator: Operator, trial: Trial, *args: Tensor) -> None:
    norms = ("layer_norm", "group_norm", "batch_norm")
    names = [f"native_{norm}{suffix}" for norm in norms for suffix in ("", "_backward")]
    trial.forbid(names, operator, *args, because="The exercise is to write that arithmetic out.")


def require_eps(
    operator: Operator, reference: Operator, others: Mapping[str, Tensor], trial: Trial
) -> None:
    """ε shows only where the variance is as small as it is."""
    inputs = {"x": trial.randn(3, 13, 5, 7, scale=EPS**0.5), **others}
    situation = "a variance near 1e-6, where the size and the place of ε matter"
    trial.compare(operator, reference, inputs, situation=situation)


def compare_in_half(
    operator: Operator, reference: Operator, others: Mapping[str, Tensor], trial: Trial
) -> None:
    """Try a normalisation of 13 channels on inputs that half-precision statistics get wrong.

    `others` are the arguments after `x`.
    """
    for dtype, mean, spread in [
        (torch.float16, 0, 1),
        (torch.float16, 0, 300),
        (torch.float16, 0, 9000),
        (torch.float16, 1500, 2),
        (torch.bfloat16, 200, 2),
    ]:
        x = (mean + trial.randn(3, 13, 5, 7, scale=spread, requires_grad=False)).to(dtype)
        inputs = {name: t.detach().to(dtype).requires_grad_() for name, t in others.items()}
        inputs = {"x": x.requires_grad_(), **inputs}
        situation = f"a mean of {mean} and a spread of {spread}"
        trial.trying(f"{dtype_name(dtype)} inputs with {situation}")
        y = operator(*map(fresh, inputs.values()))
        if y.dtype != dtype:
            raise Wrong(
                f"A {dtype_name(dtype)} input comes out as {dtype_name(y.dtype)}, which the next "
                "half-precision layer would refuse. Convert the result back to the input's dtype."
            )
        right = reference(*map(exact, inputs.values()))
        _explain_output(y, right, offset=bool(mean), large=spread > 255)
        # As large as a scaled loss would make it, so that a wrong `grad_x` is not lost near zero.
        grad = trial.randn(*x.shape, scale=min(spread, 300), dtype=dtype, requires_grad=False)
        trial.compare(operator, reference, inputs, incoming=[grad], situation=situation)


def _explain_output(y: Tensor, right: Tensor, *, offset: bool, large: bool) -> None:
    error = relative_error(y, right)
    if error <= 4 * torch.finfo(y.dtype).eps:
        return
    flat = (exact(y) - exact(y)[:1, :, :1, :1]).abs().amax(1) == 0
    if large and (not y.isfinite().all() or flat.sum() > 3 or not exact(y).any(1).all()):
        raise Wrong(
            "Some pixels lose their values, because the variance still overflows float16. "
            "Convert `x` to float32 before you compute its mean and variance."
        )
    if offset:
        raise Wrong(
            f"The output is off by {percent(error)} when the mean is far above the spread. Either "
            f"the mean is rounded to {dtype_name(y.dtype)} before it is subtracted, or the "
            "variance is a difference of two large numbers."
        )
