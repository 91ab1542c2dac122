"""Does something that an earlier call computed outlive a change to the weights or the inputs?"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..advice import in_brief
from ..calling.calls import Outcome, backpropagate
from ..calling.conditions import evaluating, seed_everything
from ..calling.containers import tensors_in
from ..calling.runner import Runner
from ..calling.usable_sizes import extents
from ..examples import Around, Example
from ..examples.shapes import at_size
from ..examples.values import MOST_VARIED, nudged
from ..report import Finding
from ..tensors import dtype_name, identical, is_dense, is_inexact

Mode = Callable[[], contextlib.AbstractContextManager[Any]]
_IN_PLACE, _THROUGH_DATA = "in place, as by an optimiser or `load_state_dict`", "through `.data`"


def _modes(runner: Runner) -> dict[str, Mode]:
    modes: dict[str, Mode] = {"": contextlib.nullcontext, "`no_grad`": torch.no_grad}
    if (module := runner.tested.module) is not None and module.training:
        modes["`eval()`"] = lambda: evaluating(module)
    return modes


def _second_call(mode: Mode, earlier: dict[int, Tensor] | None = None, how: str = "") -> Around:
    """Call the operator while the same tensors hold `earlier` values, and then with their own."""

    def around(call: Callable[..., Any], arguments: list[Any], state: dict[int, Tensor]) -> Any:
        tensors = {i: t for i, t in enumerate(arguments) if is_dense(t)} | state

        def write(values: dict[int, Tensor]) -> None:
            with torch.no_grad():
                for i in (i for i in values if not identical(tensors[i], values[i])):
                    (tensors[i].data if how == _THROUGH_DATA else tensors[i]).copy_(values[i])

        if earlier is not None:
            own = {i: tensor.detach().clone() for i, tensor in tensors.items()}
            write(earlier)
            with mode():
                roots = [y for y in tensors_in(call(*arguments)) if y.requires_grad]
            with contextlib.suppress(Exception):  # it may have no backward
                backpropagate(roots, list(map(torch.ones_like, roots)), {})
            write(own)
            seed_everything(0, next(iter(tensors.values())).device)
        with mode():
            return call(*arguments)

    return around


def _other_integers(given: Tensor) -> Tensor:
    """Sorted ones may be offsets, so they stay sorted and keep their ends."""
    values = given.flatten()
    if values.equal(values.sort().values):
        return torch.cat([values[:1], values[:-2], values[1:][-1:]]).view(given.shape)
    return values.roll(1).view(given.shape)


def _other_values(example: Example, positions: list[int], amount: float = 0.3) -> dict[int, Tensor]:
    floats = tuple(i for i in positions if is_inexact(example.values[i]))
    moved = nudged(example.but(wanted=floats, free=(), pinned=frozenset()), amount, seed=9).values
    return {i: moved[i] if i in floats else _other_integers(moved[i]) for i in positions}


def _changeable(example: Example) -> list[int]:
    """PyTorch has no arithmetic for 8-bit floats."""
    return [i for i, t in example.tensors() if not is_inexact(t) or t.element_size() > 1]


def _difference(runner: Runner, actual: Outcome, fresh: Outcome) -> str:
    if fresh.error:
        return ""
    if actual.error:
        return f"It raises {in_brief(actual.error)}, which a first call does not."
    key = runner.differing(actual.results, fresh.results)
    return f"{runner.name(key)} is not what a first call gives." if key else ""


def _finding(runner: Runner, what: str, example: Example) -> Finding:
    kept = runner.caches.filled()
    where = f" The earlier call left something in `{kept}`." * bool(kept)
    return Finding("stale-state", what + where, str(example))


def _after_updates(runner: Runner, positions: list[int], how: str) -> Iterator[Finding]:
    base, earlier = runner.base, _other_values(runner.base, positions)
    names = ", ".join(f"`{base.names[i]}`" for i in positions[:3]) + ", ..." * (len(positions) > 3)
    for label, mode in _modes(runner).items():
        example = base.but(label).but(
            f"a second call, after a change to {names} {how}",
            around=_second_call(mode, earlier, how),
        )
        with runner.afresh():
            fresh, actual = runner.run(base.but(around=_second_call(mode))), runner.run(example)
            # An error may only mean that the earlier values lie outside its domain.
            if actual.error or not (what := _difference(runner, actual, fresh)):
                continue
            finding = _finding(runner, what, example)
            unchanged = runner.run(base.but(around=_second_call(mode, {}, how)))
        if not _difference(runner, unchanged, fresh):
            yield finding


def _other_calls(runner: Runner) -> Iterator[Example]:
    base = runner.base
    for i, value in enumerate(base.values[: base.arguments]):
        if type(value) in (bool, int, float):
            other = {bool: not value, int: value + 1, float: value / 2 or 0.5}[type(value)]
            yield base.but(f"`{base.names[i]}` set to {other}", {i: other})
    yield from (base.cast(t).but(dtype_name(t)) for t in (torch.float64, torch.bfloat16))
    with runner.afresh():
        groups = extents(runner)
    for extent in (group[0] for group in groups):
        yield from (at_size(base, {extent: n}) for n in (extent.size + 2, extent.size - 1))


def _after_other_calls(runner: Runner) -> Iterator[Finding]:
    """The key of a cache may leave out a size, a dtype or an option."""
    for other in _other_calls(runner):
        orders = {
            "after a call with the given arguments": (runner.base, other),
            f"after a call with {other.note}": (other, runner.base),
        }
        for note, (first, second) in orders.items():
            # Another number may be a size that does not fit the tensors.
            with runner.afresh(), runner.quietly():
                fresh = runner.run(second)
                if runner.run(first).error:
                    continue
                runner.forgets = False
                if what := _difference(runner, runner.run(second), fresh):
                    finding = _finding(runner, what, second.but(note))
                else:
                    continue
            yield finding


def _ignored_changes(runner: Runner) -> Iterator[Finding]:
    """A copy that was made before the first call, or in C++, shows only beside the reference."""
    base, reference = runner.base, runner.reference
    if reference is None:
        return
    ours, theirs = runner.forward(base).results, runner.forward(base, reference).results
    if not theirs or runner.differing(ours, theirs):
        return
    for i in _changeable(base)[: 2 * MOST_VARIED]:
        # A forgotten weight of ones, or bias of zeros, is right at first too.
        if not base.values[i].is_floating_point() or base.values[i].unique().numel() < 2:
            continue
        example = base.but(f"other values in `{base.names[i]}`", _other_values(base, [i], 0.03))
        after = runner.forward(example).results
        if after and all(identical(after[key], t) for key, t in ours.items()):
            moved = runner.forward(example, reference)
            if not moved.error and runner.differing(moved.results, theirs):
                what = (
                    f"The output is right for the first values of `{base.names[i]}`, and stays "
                    "the same when they change. It uses a copy that was made earlier."
                )
                yield _finding(runner, what, example)


def _findings(runner: Runner) -> Iterator[Finding]:
    positions = _changeable(runner.base)
    floats = [i for i in positions if is_inexact(runner.base.values[i])]
    for finding in _after_updates(runner, floats, _THROUGH_DATA):
        narrower = (
            _after_updates(runner, [i], how)
            for how in (_IN_PLACE, _THROUGH_DATA)
            for i in floats[: 2 * MOST_VARIED]
        )
        yield next(itertools.chain.from_iterable(narrower), finding)
    with runner.afresh():
        keeps = False
        for mode in _modes(runner).values():
            runner.forward(runner.base.but(around=_second_call(mode)))
            keeps |= bool(runner.caches.filled())
    if keeps:
        for i in positions[: 2 * MOST_VARIED]:
            yield from _after_updates(runner, [i], _IN_PLACE)
        yield from _after_other_calls(runner)
    yield from _ignored_changes(runner)


def stale_caches(runner: Runner) -> Iterator[Finding]:
    if finding := next(_findings(runner), None):
        # So that the other probes report what else is wrong, and not this again.
        runner.forgets = True
        explains = ("wrong-forward", "wrong-gradient", "double-backward", "grad-mode")
        is_hidden = not runner.caches.filled()
        yield replace(finding, explains=explains * is_hidden)
