import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ....diagnosis.advice import in_brief
from ...checkers.python.registered import plain_function, require_any_device, unused_name
from ...trial import TRACE_SECONDS, Operator, Trial, Wrong, finished, fresh
from ..gelu import COMPOSED

STUB = """\
def make_public(operator):
    return ...
"""

SOLUTION = """\
def make_public(operator):
    def cdf(x):
        return (1 + torch.erf(x / 2**0.5)) / 2

    class Gelu(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return launch("gelu", x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            if torch.is_grad_enabled():
                return grad * (cdf(x) + x * torch.exp(-x * x / 2) / (2 * torch.pi) ** 0.5)
            return launch("gelu_backward", grad, x)

        @staticmethod
        def vmap(info, in_dims, x):
            return Gelu.apply(x), in_dims[0]

    def public(x):
        if forward_ad.unpack_dual(x).tangent is not None:
            return x * cdf(x)
        return operator(x) if torch.compiler.is_compiling() else Gelu.apply(x)

    return public
"""


def _registered_gelu(name: str) -> Any:
    """An operator with all that the lesson registered for its own, and the same blind spots."""

    @torch.library.custom_op(name, mutates_args=())
    def gelu(x: Tensor) -> Tensor:
        return F.gelu(x.contiguous())

    @torch.library.custom_op(f"{name}_gradient", mutates_args=())
    def gradient(grad: Tensor, x: Tensor) -> Tensor:
        return torch.ops.aten.gelu_backward(grad, x).contiguous()

    gelu.register_fake(lambda x: x.new_empty(x.shape))
    gradient.register_fake(lambda grad, x: x.new_empty(x.shape))
    gelu.register_autograd(
        lambda ctx, grad: gradient(grad, *ctx.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    gelu.register_vmap(lambda info, in_dims, x: (gelu(x), in_dims[0]))
    return gelu


def _compile_and_record(function: Operator) -> tuple[Operator, list[Any]]:
    """`function` compiled without a break, and a list that gathers its graphs."""
    graphs: list[Any] = []

    def record(graph: Any, example_inputs: Any) -> Any:
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    return torch.compile(function, backend=record, fullgraph=True), graphs


def _jvp(f: Operator, x: Tensor, v: Tensor) -> Tensor:
    return torch.func.jvp(f, (x,), (v,))[1]


def _compiled_jvp(f: Operator, x: Tensor, v: Tensor) -> Tensor:
    return _compile_and_record(_jvp)[0](f, x, v)


def _compiled_step(f: Operator, x: Tensor, v: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    y = _compile_and_record(lambda x: f(x))[0](x)
    return torch.stack([y, *torch.autograd.grad(y, x, v)])


def _second_derivative(f: Operator, x: Tensor, v: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    # The square gives the incoming gradient a graph too.
    (slope,) = torch.autograd.grad(f(x).square(), x, v, create_graph=True)
    return torch.autograd.grad(slope + 0 * x, x, v)[0]  # zeros, if `slope` is a constant


def _grad(f: Operator, x: Tensor, v: Tensor) -> Tensor:
    return torch.func.grad(lambda x: (f(x) * v).sum())(x)


def _vmap(f: Operator, x: Tensor, v: Tensor) -> Tensor:
    return torch.vmap(f, -1, -1)(x)


class _Use(NamedTuple):
    run: Callable[[Operator, Tensor, Tensor], Tensor]
    advice: str
    may_raise: bool = False


_USES = {
    "`jvp`": _Use(_jvp, "Send a tensor that carries a tangent to a formula that PyTorch knows."),
    "`vmap`": _Use(
        _vmap,
        "For `vmap` a Function needs `setup_context`, and a static method `vmap` with the rule.",
    ),
    "a second derivative": _Use(
        _second_derivative,
        "When grad mode is on in backward, compute the gradient with differentiable calls.",
    ),
    "`torch.func.grad`": _Use(_grad, "It needs a Function, and one that has `setup_context`."),
    "`jvp` inside a compiled function": _Use(
        _compiled_jvp, "Look for a tangent before you ask whether this is being compiled."
    ),
    "a compiled training step": _Use(_compiled_step, "Return `operator(x)` as it is."),
    "`jvp` of `jvp`": _Use(
        lambda f, x, v: _jvp(lambda x: _jvp(f, x, v), x, v),
        "PyTorch does not differentiate a Function's `jvp` method in forward mode again. Send a "
        "tensor with a tangent to PyTorch's own calls, in eager mode too.",
        may_raise=True,
    ),
    "`jvp` of `grad`": _Use(
        lambda f, x, v: _jvp(lambda x: _grad(f, x, v), x, v),
        "The backward operator also drops tangents. Use PyTorch's own operators when grad mode "
        "is on.",
        may_raise=True,
    ),
}


def _nested(outer: Operator, inner: Operator) -> _Use:
    return _Use(
        lambda f, x, v: outer(lambda x: inner(f, x, x.cos()), x, v),
        "One transform inside another has to be right, or raise.",
        may_raise=True,
    )


_TRANSFORMS = {"`jvp`": _jvp, "`grad`": _grad, "`vmap`": _vmap}
for _outer, _inner in itertools.product(_TRANSFORMS, repeat=2):
    _USES.setdefault(f"{_outer} of {_inner}", _nested(_TRANSFORMS[_outer], _TRANSFORMS[_inner]))


def _require_operator_in_graph(public: Operator, name: str, x: Tensor) -> None:
    compiled, graphs = _compile_and_record(lambda x: public(x))
    try:
        compiled(x)
    except RuntimeError as error:
        raise Wrong(
            f"It does not compile as one graph: {in_brief(error)}\n"
            "While `torch.compiler.is_compiling()`, call the operator."
        ) from None
    called = {str(node.target) for graph in graphs for node in graph.graph.nodes}
    if f"{name.replace('::', '.')}.default" not in called:
        raise Wrong("It compiles, but the graph does not contain `operator`.")


def _require_right(what: str, use: _Use, public: Operator, x: Tensor, v: Tensor) -> None:
    expected = use.run(F.gelu, x, v)
    try:
        actual = use.run(public, x, v)
    except (RuntimeError, ValueError) as error:
        if use.may_raise:
            return
        raise Wrong(f"Under {what} it raises {in_brief(error)}\n{use.advice}") from None
    if actual.shape != expected.shape or not torch.allclose(actual, expected, atol=1e-9):
        result = "a wrong result" if actual.any() else "zeros"
        raise Wrong(f"Under {what} it gives {result}, and raises no error.\n{use.advice}")


def verify(answer: Any, trial: Trial) -> None:
    name = unused_name()
    public = finished(plain_function(answer, trial)(_registered_gelu(name)))
    if not callable(public):
        raise Wrong("`make_public` should return a function of one tensor.")

    x = trial.randn(5, 7, device="cpu")
    trial.compare(lambda x: public(x), F.gelu, {"x": x})
    trial.forbid(COMPOSED, public, x, because="An ordinary training step should use the kernels.")
    require_any_device(public, [x], trial)
    trial.trying("`fullgraph=True`")
    _require_operator_in_graph(public, name, fresh(x))
    for what, use in _USES.items():
        trial.trying(what)
        x, v = (trial.cpu_randn(5, 7, dtype=torch.float64) for _ in range(2))
        _require_right(what, use, public, x, v)


NAME = "library-transforms"
HINTS = (
    "Test for three cases, in this order. If the tensor has a tangent, use a formula made of "
    "PyTorch's operators. While compiling, call `operator`. Otherwise, call a Function.",
    "`torch.func` needs a Function that has a separate `setup_context`. Give it a static method "
    "`vmap(info, in_dims, x)`, which works like `gelu_rule` in the lesson.",
    "In backward, `torch.is_grad_enabled()` means that the gradient may be differentiated. In "
    "that case, return `grad` times GELU's slope, written with PyTorch's operators. The CUDA "
    "kernel `gelu_backward` has the formula.",
)
PRAISE = "It trains with the kernels, compiles as one graph, and no transform is wrong."
SECONDS = TRACE_SECONDS
