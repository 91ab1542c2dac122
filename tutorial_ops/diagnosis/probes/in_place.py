"""Can the output be changed in place, as by `relu_` or `+=` in the next layer?"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..calling.calls import Key
from ..calling.runner import Runner
from ..examples import Example
from ..examples.shapes import at_other_ranks
from ..report import Finding
from ..tensors import is_dense


class _HiddenViews(TorchFunctionMode):
    """Notes the views that nobody asked for: `einsum` and others return one of their own result."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[int, tuple[Tensor, str]] = {}

    def maker_of(self, tensor: Tensor) -> str:
        return self._made.get(id(tensor), (None, ""))[1]

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        given = list(filter(is_dense, tree_leaves((args, kwargs))))
        for view in (t for t in tree_leaves(result) if is_dense(t) and t._is_view()):
            source = next((t for t in given if view._base is t or view._base is t._base), None)
            if source is None:
                # A kernel of the user's own is no function of PyTorch's.
                is_own = hasattr(func, "_schema") or hasattr(func, "overloads")
                self._made[id(view)] = view, "" if is_own else func.__name__
            elif torch.is_grad_enabled():  # outside the Function, where a view does no harm
                self._made[id(view)] = view, self.maker_of(source)
        return result


def _is_forbidden(
    runner: Runner, example: Example, position: int, by_reference: bool = False
) -> bool:
    outputs = runner.call(example, runner.reference if by_reference else None).outputs
    if position >= len(outputs):
        return False
    made_by_function = isinstance(outputs[position].grad_fn, BackwardCFunction)
    try:
        outputs[position].mul_(1)
    except RuntimeError as error:
        is_view = "is a view and is being modified inplace" in str(error)
        return by_reference or (is_view and (made_by_function or "custom Function" in str(error)))
    return False


def _goes_unnoticed(runner: Runner, position: int) -> bool:
    """Whether backward silently uses the output's new values. Raising, as `tanh` does, is fair."""
    call = runner.call(runner.base)
    try:
        with torch.no_grad():
            call.outputs[position].mul_(-0.6).add_(0.1)
        gradients = call.backward()
    except Exception:
        return False
    expected = {key: t for key, t in runner.usual.results.items() if key.is_gradient}
    return bool(runner.differing(gradients, expected))


def _forbidden_view(runner: Runner, example: Example, position: int) -> Iterator[Finding]:
    """The finding for an output that refuses an in-place operation, if the operator is to blame."""
    with _HiddenViews() as views:
        output = runner.call(example).outputs[position]
    if maker := views.maker_of(output):
        if example is runner.base:
            reason = f"PyTorch's `{maker}` returns a view, so `+=` on the output would raise"
            runner.skip("view-output", reason)
    elif runner.reference is None or not _is_forbidden(runner, example, position, True):
        what = (
            f"{runner.name(Key(False, position))} is a view that was made inside a Function, or "
            "an input returned as it is. An in-place operation on it, such as `+=` or `relu_`, "
            "raises."
        )
        yield Finding("view-output", what, str(example))


def _other_ranks(runner: Runner) -> list[Example]:
    """A reshape often depends on the rank. A kernel may never check that, so it is spared."""
    examples = () if runner.has_foreign_code else at_other_ranks(runner.base)
    return [example for example in examples if runner.accepts(example)]


def on_the_output(runner: Runner) -> Iterator[Finding]:
    if runner.usual.error or not runner.has_own_backward:
        return
    is_reported = bool(runner.found & {"unsafe-save", "not-reentrant"})
    others = _other_ranks(runner)
    for position in [i for i, has_graph in enumerate(runner.usual.has_graph) if has_graph][:6]:
        name = runner.name(Key(False, position))
        if _is_forbidden(runner, runner.base, position):
            yield from _forbidden_view(runner, runner.base, position)
        elif not is_reported and _goes_unnoticed(runner, position):
            what = (
                f"{name} was kept in a way that has no version check. If it is changed in "
                "place after forward, backward uses the new values without complaint."
            )
            yield Finding("unsafe-save", what, str(runner.base))
        else:
            for example in [e for e in others if _is_forbidden(runner, e, position)][:1]:
                yield from _forbidden_view(runner, example, position)
