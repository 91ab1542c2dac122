"""Does the operator give the same results when no gradient is needed, and under a checkpoint?"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from ..advice import declined, explain_exception, is_refusal
from ..calling.calls import Call, Outcome
from ..calling.conditions import evaluating
from ..calling.containers import tensors_in
from ..calling.operator_under_test import Operator, module_of
from ..calling.runner import Runner
from ..calling.usable_sizes import extents
from ..comparison.mistakes import how_it_differs
from ..examples import Around, Example
from ..examples.shapes import at_size
from ..kinds import ADVICE
from ..report import Finding
from ..tensors import identical, is_dense, nodes_behind

Flat = Callable[..., Any]


def _within(mode: Callable[[], contextlib.AbstractContextManager[Any]]) -> Around:
    def around(call: Flat, arguments: list[Any], state: object) -> Any:
        with mode():
            return call(*arguments)

    return around


def _in_inference_mode(call: Flat, arguments: list[Any], state: object) -> Any:
    with torch.inference_mode():
        # What an earlier layer makes in this mode has no version counter.
        return call(*(a.clone() if is_dense(a) else a for a in arguments))


def _reentrant(call: Flat, arguments: list[Any], state: object) -> Any:
    # What `checkpoint` does, without its import of Dynamo.
    return CheckpointFunction.apply(lambda *a: tuple(tensors_in(call(*a))), True, *arguments)


def _not_reentrant(call: Flat, arguments: list[Any], state: object) -> Any:
    return checkpoint(call, *arguments, use_reentrant=False)


def _recomputed(call: Flat, arguments: list[Any], state: object) -> Any:
    """A quick imitation of `_not_reentrant`, whose import of Dynamo takes seconds."""
    seed, first = torch.get_rng_state(), list[torch.Size]()
    again: dict[int, Tensor] = {}

    def number(tensor: Tensor) -> int:
        first.append(tensor.shape)
        return len(first) - 1

    def keep(tensor: Tensor) -> Tensor:
        return again.setdefault(len(again), tensor.detach())

    @functools.cache
    def recompute() -> None:
        torch.set_rng_state(seed)
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
            call(*arguments)
        if [tensor.shape for tensor in again.values()] != first:
            raise RuntimeError("it saves other tensors the second time")

    def take(position: int) -> Tensor:
        recompute()
        return again.pop(position)

    with torch.autograd.graph.saved_tensors_hooks(number, take):
        return call(*arguments)


def _difference(runner: Runner, actual: Outcome, usual: Outcome, gradients: bool) -> str:
    if error := actual.error if gradients else actual.forward_error:
        stage = "Forward" if actual.forward_error else "Backward"
        return f"{stage} raises {explain_exception(error)}"
    if runner.is_random and not gradients:
        return ""  # a path for inference may draw its numbers in another way
    expected = {key: t for key, t in usual.results.items() if gradients or not key.is_gradient}
    if not gradients:  # it may leave out what only backward needs
        expected = {k: t for k, t in expected.items() if k in actual.results or not k.position}
    if (key := runner.differing(actual.results, expected)) is None:
        return ""
    mistake = how_it_differs(actual.results.get(key), expected[key])
    return f"Beside an ordinary call, the result differs. {runner.name(key)} {mistake}."


def change_of_mode(
    runner: Runner, example: Example, outcome: Outcome, gradients: bool = False
) -> Finding | None:
    """How `outcome` differs from that of an ordinary call, unless the reference's does too."""
    if not (what := _difference(runner, outcome, runner.usual, gradients)):
        return None
    if outcome.error and is_refusal(outcome.error):
        runner.skip("grad-mode", declined(outcome.error, example.note))
        return None
    if runner.reference is not None:
        theirs, usual = (runner.run(e, runner.reference) for e in (example, runner.base))
        if _difference(runner, theirs, usual, gradients):
            return None
    return Finding("grad-mode", what, str(example))


def _overwritten(call: Call) -> set[int]:
    return {i for i, given in call.example.tensors() if not identical(call.handed[i], given)}


def _training_after_evaluation(runner: Runner, modes: list[Example]) -> Iterator[Finding]:
    """A cache that is filled during validation holds tensors that autograd cannot use."""
    for mode in modes:
        with runner.afresh():
            runner.forward(mode)
            if not (kept := runner.caches.filled()):
                continue
            trials = [runner.base]
            for extent in (group[0] for group in extents(runner)):  # the cache may have to grow
                trials += [at_size(runner.base, {extent: n}) for n in (extent.size + 2, 131)]
        for example in trials:
            with runner.afresh():
                usual = runner.run(example)
                runner.forward(example.but(around=mode.around, wanted=mode.wanted))
                runner.forgets = False
                what = _difference(runner, runner.run(example), usual, gradients=True)
            if what and not usual.error:
                what += f"\nThe earlier call left something in `{kept}`."
                tried = str(example.but(f"training after a first call with {mode.note}"))
                yield Finding("grad-mode", what, tried, advice=ADVICE["inference cache"])


def _in_evaluation(runner: Runner) -> Iterator[Finding]:
    base = runner.base
    modes = [
        base.but("`torch.no_grad()`", around=_within(torch.no_grad)),
        base.but("`torch.inference_mode()`", around=_in_inference_mode),
    ]
    frozen = [base.but("nothing requiring a gradient", wanted=())] * bool(base.wanted)
    for example in (*frozen, *modes):
        with runner.afresh():
            outcome = runner.forward(example)
            if finding := change_of_mode(runner, example, outcome):
                yield finding
    for example in (*frozen, modes[0]):
        with runner.afresh(), contextlib.suppress(Exception):  # a refusal is noted above
            if changed := _overwritten(runner.call(example)) - _overwritten(runner.call(base)):
                what = f"`{base.names[min(changed)]}` is overwritten, though not in training."
                yield Finding("grad-mode", what, str(example))
    if base.wanted and not runner.found & {"stale-state", "not-reentrant"}:
        yield from _training_after_evaluation(runner, modes)


def evaluation(runner: Runner) -> Iterator[Finding]:
    if not runner.usual.error and not runner.base_fault:
        yield from list(_in_evaluation(runner))[:1]


def in_eval_mode(runner: Runner) -> Iterator[Finding]:
    """A Module against its reference, once both are told that training is over."""
    reference = runner.tested.reference
    ours, theirs = runner.tested.module, module_of(reference)
    if ours is None or theirs is None or not ours.training or runner.base_fault:
        return
    example = runner.base.but("`eval()`")

    def evaluated(module: torch.nn.Module, operator: Operator | None, seed: int = 0) -> Outcome:
        around = _within(functools.partial(evaluating, module))
        with runner.afresh():
            return runner.forward(example.but(around=around), operator, seed)

    actual, expected = evaluated(ours, None), evaluated(theirs, reference)
    if expected.error or runner.base.pinned:
        return
    if error := actual.error:
        what = f"Forward raises {explain_exception(error)}"
        yield from [Finding("grad-mode", what, str(example))] * (not is_refusal(error))
        return
    if (key := runner.differing(actual.results, expected.results)) is None:
        return
    if runner.differing(evaluated(theirs, reference, seed=1).results, expected.results):
        runner.skip("wrong-forward", "the reference is random after `eval()` too")
    else:
        what = f"{runner.name(key)} differs from the reference's, though not in training."
        yield Finding("wrong-forward", what, str(example))


def _reaches_outside(runner: Runner) -> bool:
    """Whether part of its graph was there before, which a reentrant backward would free."""
    earlier = set(nodes_behind(runner.call(runner.base).outputs))
    call = runner.call(runner.base)
    own = {id(leaf) for leaf in call.leaves.values()}
    shared = earlier.intersection(nodes_behind(call.outputs))
    return any(id(getattr(node, "variable", None)) not in own for node in shared)


def checkpoints(runner: Runner) -> Iterator[Finding]:
    base = runner.base
    if runner.usual.error or runner.base_fault or not any(runner.usual.has_graph):
        return
    if runner.found & {"grad-mode", "not-reentrant", "mutates-input"}:
        return  # each of these goes wrong when forward runs twice
    if _overwritten(runner.call(base)):
        return  # so does an operator that is meant to work in place, or to update a buffer
    forms: dict[bool, Around] = {}
    if _difference(runner, runner.run(base.but(around=_recomputed)), runner.usual, True):
        forms[False] = _not_reentrant
    if base.device.type not in ("cpu", "cuda"):
        why = f"A reentrant checkpoint uses autocast, which may not work on {base.device.type}."
        runner.skip("grad-mode", why)
    elif min(base.wanted) < base.arguments and not _reaches_outside(runner):
        forms[True] = _reentrant
    for reentrant, around in forms.items():
        example = base.but(f"`checkpoint(..., use_reentrant={reentrant})`", around=around)
        if finding := change_of_mode(runner, example, runner.run(example), gradients=True):
            yield replace(finding, cause="unsafe-save", advice=ADVICE["checkpoint"])
            return
