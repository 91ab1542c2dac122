"""The first calls: choose the example that the probes vary, and learn the operator's habits."""

import math

import torch
from torch import Tensor

from ..advice import explain_exception, in_brief, says_no_backward
from ..calling.caches import Caches
from ..calling.calls import Key
from ..calling.containers import held_by
from ..calling.runner import Runner, Untried
from ..calling.usable_sizes import can_afford, shrinking
from ..examples import Example
from ..examples.shapes import resized
from ..examples.values import MOST_VARIED, measurements
from ..kinds import OF_BACKWARD
from ..tensors import all_finite, distance, leaves_behind, size
from ..tracing import ForeignWrites

_ROOMY = 32_768  # elements, up to which the given example can itself be the base
_AFFORDABLE_SECONDS = 3.0


class BadInput(Exception):
    """The diagnosis cannot begin."""


def _require_that_it_runs(runner: Runner, example: Example) -> None:
    for name, operator in (("fn", runner.tested.operator), ("reference", runner.reference)):
        if operator is None:
            continue
        outcome = runner.forward(example, operator)
        if runner.launches.catch_up():  # it has only now loaded Triton or an extension
            outcome = runner.forward(example, operator)
        error = outcome.error and explain_exception(outcome.error)
        if error in runner.memory_errors:
            raise Untried("it has a memory error on the given args")
        if error:
            raise BadInput(f"`{name}` raises on the given args: {error}")
        if not outcome.outputs:
            raise BadInput(f"`{name}` returns no tensor, but {type(outcome.returned).__name__}.")


def _choose_base(runner: Runner, shrink: bool) -> None:
    given = runner.base
    plan = shrinking(runner, given) if shrink else {}
    if plan and not can_afford(runner, given, plan, _AFFORDABLE_SECONDS):
        runner.given = None
        for kind in ("wrong-forward", "wrong-gradient"):
            runner.skip(kind, "the given size would take too long, so a smaller one was tried")
    else:
        _require_that_it_runs(runner, given)
    keep = not plan or (runner.given and given.elements <= _ROOMY and runner.time(given) < 0.1)
    runner.base = runner.plain(given if keep else resized(given, plan))
    # Copying and comparing cost time too. The rate is coarse so that it comes out the same twice.
    seconds = runner.time(runner.base) + 2e-8 * runner.base.elements
    runner.seconds_per_call = 4 ** round(math.log(seconds, 4)) if seconds > 0.008 else 0.0
    if "Triton" in runner.launches.checked:  # the interpreter is slow however small the example is
        runner.seconds_per_call /= 4


def learn_habits(runner: Runner) -> None:
    """Whether the operator repeats itself, is random, and works in float64."""
    first = runner.forward(runner.base).results
    runner.repeats = not runner.differing(runner.forward(runner.base).results, first)
    reseeded = (runner.forward(runner.base, seed=seed).results for seed in (1, 2, 3))
    runner.is_random = runner.repeats and any(runner.differing(other, first) for other in reseeded)
    wide = runner.run(runner.base.cast(torch.float64))
    same = all(
        key in wide.results and distance(wide.results[key], ours) <= 0.1 * size(ours) + 1e-4
        for key, ours in first.items()
        if ours.is_floating_point()
    )
    finite = all(map(all_finite, wide.outputs)) or not all(map(all_finite, first.values()))
    runner.takes_float64 = not wide.forward_error and finite and (same or runner.is_random)
    runner.takes_float64 &= not wide.backward_error or bool(runner.usual.backward_error)
    if runner.reference is not None:
        theirs = runner.run(runner.base, runner.reference).results
        unseen = (i for i in runner.tested.hidden_from_reference if Key(True, i) not in theirs)
        runner.base = runner.base.but(pinned=frozenset(unseen))
        outputs = {key: tensor for key, tensor in theirs.items() if key in first}
        if runner.is_random and runner.differing(first, outputs):
            runner.reference = None  # it may just draw its random numbers in another way


def _want(runner: Runner, wanted: tuple[int, ...]) -> None:
    """Differentiate only these. If none is an argument, the arguments' values are still varied."""
    no_argument = all(i >= runner.base.arguments for i in wanted)
    free = measurements(runner.tested.given) if no_argument else ()
    runner.base = runner.base.but(wanted=wanted, free=free)
    runner.given = runner.given and runner.given.but(wanted=wanted, free=free)


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:3]) + " and others" * (len(names) > 3)


def _choose_gradients(runner: Runner) -> None:
    """Leave out the gradients that the operator does not claim to have, and say which."""
    base, captured = runner.base, set(runner.tested.captured) & set(runner.base.wanted)
    reason = "no input requires a gradient, so only forward was tried"
    outcome = runner.run(base)
    if (error := outcome.backward_error) and says_no_backward(error):
        reason = f"it has no backward, so only forward was tried ({in_brief(error)})"
        _want(runner, ())
    elif captured and not error:
        # A closure may hold a frozen model, or weights for a kernel that is only for inference.
        results = set(outcome.results)
        trains = any(outcome.has_graph) or captured != set(base.wanted)
        if trains and runner.reference is not None:
            results |= set(runner.run(base, runner.reference).results)
        if idle := sorted(i for i in captured if Key(True, i) not in results):
            names = _listed([base.names[i] for i in idle])
            reason = f"no gradient reaches {names}, which was taken to be on purpose"
            runner.skip("broken-graph", reason)
            _want(runner, tuple(i for i in base.wanted if i not in idle))
    for kind in () if runner.base.wanted else OF_BACKWARD:
        runner.skip(kind, reason)


def _mention_the_untested(runner: Runner) -> None:
    calls = [runner.call(runner.base), runner.call(runner.base)]
    # A leaf that both graphs share was not made by the operator.
    earlier = {id(leaf) for leaf in leaves_behind(calls[0].outputs)}
    known = {id(leaf) for leaf in calls[1].leaves.values()}
    strangers = [t for t in leaves_behind(calls[1].outputs) if id(t) in earlier - known]
    outputs = {id(output) for output in calls[1].outputs}
    wrapped = held_by(calls[1].returned, "output", through_code=True)
    if names := list(dict.fromkeys(runner.tested.untested)):
        reason = f"the gradient of {_listed(names)} was not tested: pass it as a dense argument"
        runner.skip("wrong-gradient", reason)
    elif strangers:
        reason = f"a tensor of shape {tuple(strangers[0].shape)} gets a gradient"
        runner.skip("wrong-gradient", f"{reason} that was not tested: pass it as an argument")
    if any(isinstance(value, Tensor) and id(value) not in outputs for _, value in wrapped):
        for kind in ("wrong-forward", "wrong-gradient"):
            runner.skip(kind, "it returns a function or a Module, whose tensors were not tested")
    if len(runner.base.tensor_arguments()) > MOST_VARIED:
        for kind in ("noncontiguous-input", "nonfinite", "low-precision"):
            runner.skip(kind, "of so many tensors, only the first few were varied")


def _check_the_sanitized_build(runner: Runner) -> None:
    """It has none of the static variables that the user's earlier calls may have set."""
    if "CUDA" not in runner.launches.checked or (sanitized := runner.forward(runner.base)).error:
        return
    with runner.launches.using(sanitizes_cuda=False):
        usual = runner.forward(runner.base)
    repeats = not runner.differing(runner.forward(runner.base).results, sanitized.results)
    if repeats and not usual.error and runner.differing(sanitized.results, usual.results):
        runner.launches.sanitizes_cuda = False
        runner.skip("memory-error", "it gives other results under the sanitizer, so ran without it")


def _mention_the_sanitizer(runner: Runner) -> None:
    with ForeignWrites() as trace:
        runner.run(runner.base)
    runner.calls_registered = trace.any_registered
    runner.has_foreign_code = trace.seen()
    if runner.has_foreign_code and not runner.launches.checked:
        reason = "no sanitizer watched your kernel, so a race or a small overrun may not show"
        runner.skip("memory-error", reason)


def _check_that_caches_can_be_emptied(runner: Runner) -> None:
    """Only data is put back, and the operator may take what stays for a sign that all is there."""
    if not (kept := runner.caches.filled()):
        return
    with runner.afresh(), runner.quietly():
        error = runner.run(runner.base).error
    if error and not runner.usual.error:
        runner.caches = Caches()
        runner.skip("stale-state", f"what it keeps in `{kept}` could not be emptied")


def prepare(runner: Runner, shrink: bool) -> None:
    runner.caches = Caches(runner.tested.operator, *runner.base.values[: runner.base.arguments])
    _want(runner, runner.base.wanted)
    _choose_base(runner, shrink)
    _check_the_sanitized_build(runner)
    _choose_gradients(runner)
    _mention_the_untested(runner)
    _mention_the_sanitizer(runner)
    learn_habits(runner)
    _check_that_caches_can_be_emptied(runner)
