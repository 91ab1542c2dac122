from typing import Any

from torch import Tensor

from ...checkers.python.functions import require_by_hand, require_fit_for_a_model
from ...checkers.python.suspects import with_gradient_of
from ...trial import Trial, Wrong

STUB = """\
class DirectionAndLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return ...
"""

SOLUTION = """\
class DirectionAndLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        r = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        u = x / r
        ctx.save_for_backward(u, r)
        return u, r

    @staticmethod
    def backward(ctx, grad_u, grad_r):
        u, r = ctx.saved_tensors
        along = (grad_u * u).sum(-1, keepdim=True)
        return (grad_u - along * u) / r + grad_r * u
"""


def length(x: Tensor) -> Tensor:
    return x.square().sum(-1, keepdim=True).sqrt()


def split(x: Tensor) -> tuple[Tensor, Tensor]:
    return x / length(x), length(x)


def diagonal_only(x: Tensor) -> tuple[Tensor, Tensor]:
    u, r = split(x)
    return with_gradient_of(u, x * ((1 - u**2) / r).detach()), r


def undivided(x: Tensor) -> tuple[Tensor, Tensor]:
    u, r = split(x)
    return with_gradient_of(u, u * r.detach()), r


SUSPECTS = {
    "`grad_r` is ignored. The loss may use both outputs, so add a term for each of them.": (
        lambda x: (x / length(x), with_gradient_of(length(x), 0 * length(x)))
    ),
    "`grad_u` is ignored. The loss may use both outputs, so add a term for each of them.": (
        lambda x: (with_gradient_of(x / length(x), 0 * x), length(x))
    ),
    "This treats r as a constant in u = x / r. But r also depends on x.": (
        lambda x: (x / length(x).detach(), length(x))
    ),
    "This uses only the diagonal of the Jacobian. Each element of u depends on r, and r depends on "
    "the whole vector. So the gradient needs a sum over the last dimension.": diagonal_only,
    "The part that comes from `grad_u` has lost its factor 1 / r.": undivided,
}


def verify(answer: Any, trial: Trial) -> None:
    apply = trial.autograd_function(answer)
    for shape in [(5, 7), (7,), (3, 2, 11)]:
        x = trial.randn(*shape, scale=2)
        trial.trying(f"`x` of shape {shape}")
        outputs = apply(x)
        if isinstance(outputs, tuple) and not all(
            y.requires_grad for y in outputs if isinstance(y, Tensor)
        ):
            raise Wrong(
                "One output is marked as non-differentiable. Both have a derivative. If a loss "
                "used the marked output, that part of the gradient would be missing, with no "
                "error."
            )
        trial.compare(apply, split, {"x": x}, suspects=SUSPECTS, outputs=["u", "r"])
    require_by_hand(apply, x)
    trial.probe("reentrancy", apply, {"x": x})
    advice = (
        "If the loss does not use an output, its gradient arrives as zeros. After "
        "`set_materialize_grads(False)`, it arrives as None."
    )
    trial.probe("outputs", apply, {"x": x}, advice=advice)
    require_fit_for_a_model(apply, {"x": x}, trial)


NAME = "direction-and-length"
HINTS = (
    "`backward(ctx, grad_u, grad_r)` returns one tensor. Compute a vector-Jacobian product for "
    "each output, and add the two.",
    "Differentiate r² = Σ xⱼ² to get ∂r/∂xⱼ = uⱼ. The quotient rule then gives ∂uᵢ/∂xⱼ = (δᵢⱼ − "
    "uᵢuⱼ) / r.",
    "As with softmax, the sum over i gives one number for each vector: `(grad_u * u).sum(-1, "
    "keepdim=True)`. Multiply that by u, and subtract the result from `grad_u`. Then divide by r, "
    "and add `grad_r * u`.",
)
PRAISE = "The gradient of `x` is right, and it includes the effect of both outputs."
