"""Do the registrations of the operators that it calls agree with what their kernels do?"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..calling.runner import Runner
from ..calling.usable_sizes import extents
from ..examples import Example
from ..examples.layouts import REARRANGED
from ..examples.shapes import at_size
from ..kinds import ADVICE
from ..memory_errors import memory_error_in
from ..report import Finding
from ..tensors import all_finite, copy_of, describe, dtype_name, is_dense, nodes_behind
from ..tracing import OperatorCalls, is_registered

_MOST_CALLS = 6  # for each example
_NO_FAKE = r"no fake impl|UnsupportedOperatorException|no Meta kernel|abstract impl"
_MEANINGS = {
    "test_schema": ("schema", "The schema of `{}` does not say what its kernel does"),
    "test_faketensor": ("fake", "The fake kernel of `{}` disagrees with the real one"),
    "test_autograd_registration": ("autograd", "`{}` has no backward registered for autograd"),
    "test_aot_dispatch_dynamic": ("autograd", "Compiled, `{}` fails or gives other results"),
}


@dataclass
class _Use:
    """One call of a registered operator, with copies of its arguments as they were before."""

    operator: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    grad_enabled: bool
    finite: bool = False  # whether it returned, and left only finite numbers

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self.arguments) if is_dense(leaf)]

    def has_kernel(self, key: str) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(self.operator.name(), key)


def _copy(tensor: Tensor) -> Tensor:
    return copy_of(tensor).requires_grad_(tensor.requires_grad) if is_dense(tensor) else tensor


class _Uses(OperatorCalls):
    def __init__(self) -> None:
        super().__init__()
        self.uses: dict[object, _Use] = {}

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_registered(func):
            return func(*args, **kwargs)
        use = _Use(func, tree_map_only(Tensor, _copy, (args, kwargs)), torch.is_grad_enabled())
        result = func(*args, **kwargs)
        use.finite = all(all_finite(t) for t in tree_leaves((args, kwargs, result)) if is_dense(t))
        self.uses.setdefault((func, *map(describe, use.tensors())), use)
        return result


def _examples(runner: Runner) -> Iterator[Example]:
    base = runner.base
    yield base
    for name in ("transposed", "channels-last"):
        changes = {i: REARRANGED[name](t) for i, t in base.tensor_arguments() if t.numel() > 1}
        yield base.but(f"the inputs {name}", changes)
    for dtype in (torch.float64, torch.bfloat16, torch.float16):
        yield base.cast(dtype).but(f"{dtype_name(dtype)} inputs")
    for whole, *parts in extents(runner)[:4]:
        yield from (at_size(base, {whole: n}) for n in (whole.size + 1, 1))
        # Where sizes are equal by chance, a fake kernel may have taken the wrong one.
        yield from (at_size(base, {part: part.size + 2}) for part in parts)


def _failure(use: _Use, test: str, differentiate: bool) -> BaseException | None:
    """The error of one of `opcheck`'s tests."""
    args, kwargs = tree_map_only(Tensor, _copy if differentiate else Tensor.detach, use.arguments)
    outcome: Any = torch.library.opcheck(
        use.operator, args, kwargs, test_utils=test, raise_exception=False
    )[test]
    return outcome if isinstance(outcome, BaseException) else None


def _in_words(error: BaseException) -> str:
    text = str(error).strip().split("\n\n")[0]
    # The comparison of a fake kernel begins by printing whole tensors.
    text = re.sub(r"(?s)^.*(found mismatch)", r"\1", text)
    return textwrap.shorten(text, 300, placeholder="...")


def _tests(runner: Runner, use: _Use, is_base: bool, in_graph: bool) -> Iterator[tuple[str, bool]]:
    """Those of `opcheck`'s tests that apply, each with whether to ask for gradients."""
    yield "test_schema", False
    if is_base and use.grad_enabled:
        yield "test_autograd_registration", True
    if use.has_kernel("Meta"):
        yield "test_faketensor", False
        if is_base and use.finite and runner.repeats and not runner.is_random:
            yield "test_aot_dispatch_dynamic", in_graph
    elif use.operator._schema.returns:
        runner.skip("bad-registration", f"`{use.operator.name()}` has no fake kernel to check")


def _check(runner: Runner, example: Example, use: _Use, nodes: list[str]) -> Iterator[Finding]:
    name, is_base = use.operator.name(), example is runner.base
    in_graph = any(str(use.operator).replace(".", "_") in node for node in nodes)
    for test, differentiate in _tests(runner, use, is_base, in_graph):
        runner.pulse()
        if (error := _failure(use, test, differentiate)) is None or memory_error_in(error):
            continue
        if re.search(_NO_FAKE, f"{error!r} {error.__cause__!r}"):
            runner.skip("bad-registration", f"`{name}` has no fake kernel to check")
            return
        advice, meaning = _MEANINGS[test]
        what = f"{meaning.format(name)}. `opcheck`'s `{test}` says: {_in_words(error)}"
        explains = ("mutates-input", "mutates-gradient", "view-output") * (advice == "schema")
        yield Finding(
            "bad-registration", what, str(example), explains=explains, advice=ADVICE[advice]
        )
    keys = ("Autograd", "AutogradCPU", "AutogradCUDA")
    is_asked = use.grad_enabled and any(tensor.requires_grad for tensor in use.tensors())
    if is_asked and runner.base_fault == "broken-graph" and not any(map(use.has_kernel, keys)):
        what = f"`{name}` is given a tensor that requires a gradient, and has no backward."
        explains, autograd = ("broken-graph",), ADVICE["autograd"]
        yield Finding("bad-registration", what, str(example), explains=explains, advice=autograd)


def _findings(runner: Runner) -> Iterator[Finding]:
    has_backward = bool(runner.base.wanted) and not runner.usual.error
    nodes = [node.name() for node in nodes_behind(runner.call(runner.base).outputs)] * has_backward
    seen: set[object] = set()
    for example in _examples(runner):
        with _Uses() as trace:
            error = runner.run(example).error
        if error and "may not alias any inputs" in str(error):
            what = "A registered operator returns one of its inputs, or a view of one, and raises."
            yield Finding("bad-registration", what, str(example), advice=ADVICE["schema"])
        for key in [key for key in trace.uses if key not in seen][:_MOST_CALLS]:
            seen.add(key)
            yield from _check(runner, example, trace.uses[key], nodes)


def opcheck(runner: Runner) -> Iterator[Finding]:
    if runner.calls_registered and (finding := next(_findings(runner), None)):
        yield finding
