"""Find the sizes at which an operator can be run: which it accepts, and which it can afford."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..examples import Example
from ..examples.shapes import Extent, Sizes, candidates, elements_at, resized
from ..tensors import identical, is_inexact
from ..tracing import OperatorCalls, lines_run
from .runner import Runner, remembered

_TINY = 512  # elements
_SMALL_SIZES = (8, 4, 6, 2, 5, 3, 7)
COUNTED_SIZES = (67, 131)
ADDED = COUNTED_SIZES[1] - COUNTED_SIZES[0]
_STEPPING_STONES = (257, 1031, 4099)  # timed on the way to a long size
_STONE_SECONDS = 0.5
MOST_ELEMENTS = 4_000_000


def _forecast(timings: list[tuple[int, float]], size: int) -> float:
    """The seconds at `size`, from the last two (size, seconds), assuming at least linear growth."""
    # Less than a millisecond is overhead, which says nothing about growth.
    recent = [(n, max(seconds, 1e-3)) for n, seconds in timings[-2:]]
    (earlier, then), (last, seconds) = recent[0], recent[-1]
    power = math.log(seconds / then) / math.log(last / earlier) if last > earlier else 1
    return seconds * (size / last) ** min(max(power, 1), 3)


def shrinking(runner: Runner, example: Example) -> Sizes:
    """New sizes that make `example` as small as the operator will take it."""
    if sum(tensor.numel() for _, tensor in example.tensor_arguments()) <= _TINY:
        return {}
    options = candidates(example)
    large = sorted((size for size in options if size > 8), reverse=True)[: len(_SMALL_SIZES)]
    small = dict(zip(large, _SMALL_SIZES, strict=False))
    # All dimensions of a size, or only the first of them: a batch may equal a width by chance.
    choices = [
        [options[size][0], next(e for e in options[size] if len(e.axes) == 1), None]
        for size in large
    ]
    plans = [
        {extent: small[extent.size] for extent in chosen if extent}
        for chosen in itertools.islice(dict.fromkeys(itertools.product(*choices)), 729)
    ]
    for plan in sorted(filter(None, plans), key=lambda plan: elements_at(example, plan))[:40]:
        if runner.accepts(resized(example, plan)):
            return plan
    return {}


def can_afford(runner: Runner, example: Example, plan: Sizes, seconds: float) -> bool:
    """Whether a call on `example` should take less than `seconds`, timing smaller ones first."""
    steps = math.ceil(math.log(example.elements / elements_at(example, plan), 6))
    timings: list[tuple[int, float]] = []
    for step in range(max(steps, 1)):
        fraction = step / max(steps, 1)
        sizes = {e: n * round((e.size / n) ** fraction) for e, n in plan.items()}
        elements = elements_at(example, sizes)
        if timings and _forecast(timings, elements) > seconds:
            return False
        timings.append((elements, runner.time(resized(example, sizes))))
    return _forecast(timings, example.elements) <= seconds


def _ignores_the_added(runner: Runner, extent: Extent, grown: Example) -> bool:
    """An operator that picks out four coordinates, or a fixed window, accepts any longer input.

    The size is then part of what it is, and other sizes are no fair trial.
    """
    if not all(is_inexact(tensor) for _, tensor in grown.tensor_arguments()):
        return False  # indices need not reach every row of a table
    before = runner.forward(grown, runner.reference)
    given = runner.forward(runner.base, runner.reference)
    if [y.shape for y in before.outputs] != [y.shape for y in given.outputs]:
        return False  # the output grew, so a kernel may have left its tail undone
    for shift in (-9, 9):
        changes = {i: grown.values[i].clone() for i, _ in extent.axes}
        for i, dim in extent.axes:
            added = changes[i].narrow(dim, extent.size, changes[i].shape[dim] - extent.size)
            added.mul_(3).add_(shift)
        after = runner.forward(grown.but(changes=changes), runner.reference)
        if after.error or not all(map(identical, after.outputs, before.outputs)):
            return False
    return True


def _grows(runner: Runner, extent: Extent) -> bool:
    for size in (extent.size + 2, 2 * extent.size):
        if runner.accepts(grown := resized(runner.base, {extent: size})):
            return not _ignores_the_added(runner, extent, grown)
    return False


def _keeps_alike(runner: Runner, whole: Extent, part: Extent) -> bool:
    """Whether to try changing only `part` of the dimensions that are known to work together.

    A kernel may take a mismatch without a word, as PyTorch's attention does keys and values of
    different lengths. So tensors of one shape stay alike, except the first if a reference vouches.
    """
    positions = sorted({i for i, _ in whole.axes})
    shapes = {i: runner.base.values[i].shape for i in positions}
    if runner.reference is None and len(set(shapes.values())) > 1:
        return False
    tied = positions if runner.reference is None else positions[1:]
    moved = {(shapes[i], tuple(dim for at, dim in part.axes if at == i)) for i in tied}
    return len(moved) == len({shape for shape, _ in moved})


@remembered
def extents(runner: Runner) -> list[list[Extent]]:
    """For each size above 1 in the base example, the ways to change it that are accepted."""
    found = []
    for size, options in candidates(runner.base).items():
        accepted: list[Extent] = []
        for extent in options if size > 1 else ():
            if any(extent.axes == other.axes for other in accepted):
                continue
            if accepted and not _keeps_alike(runner, accepted[0], extent):
                continue
            if _grows(runner, extent):
                accepted.append(extent)
            if len(accepted) == 3:
                break
        found += [accepted] * bool(accepted)
    return found


@remembered
def unit_extents(runner: Runner) -> list[list[Extent]]:
    """For each dimension of size 1 in the first argument, the accepted ways to grow it.

    Another tensor's 1 may be the same batch or a broadcast, so several readings can be accepted.
    """
    options = candidates(runner.base).get(1, [])
    position = runner.base.tensor_arguments()[0][0] if options else None
    first = [axis for axis in options[0].axes if axis[0] == position] if options else []
    readings = (
        sorted((e for e in options if axis in e.axes), key=lambda e: len(e.axes)) for axis in first
    )

    def grows(extent: Extent, is_whole: bool) -> bool:
        """A kernel that does not broadcast reads past a tensor that was left at size 1."""
        with contextlib.nullcontext() if is_whole else runner.quietly():
            return _grows(runner, extent)

    found = [
        [e for e in dict.fromkeys([*reading[:5], reading[-1]]) if grows(e, e == reading[-1])]
        for reading in readings
    ]
    return list(filter(None, found))


@dataclass(frozen=True)
class Count:
    calls: int
    largest: int
    lines: Mapping[tuple[str, int, str], int]


def compact(runner: Runner, extent: Extent, size: int) -> dict[Extent, int]:
    """`extent` at `size`, with the other dimensions as small as they will go."""
    return {extent: size, **_others_shrunk(runner, extent)}


@remembered
def _others_shrunk(runner: Runner, extent: Extent) -> dict[Extent, int]:
    sizes: dict[Extent, int] = {}
    others = [group[0] for group in extents(runner) if not set(group[0].axes) & set(extent.axes)]
    # A softmax or a norm over one or two elements tests little, so the likely batches go first.
    leading = [e for e in others if all(d < runner.base.values[i].dim() - 1 for i, d in e.axes)]
    leading.sort(key=lambda e: (e.axes[0][1] > 0, -e.axes[0][1]))
    for other, size in [*((e, 4) for e in others), *((e, n) for e in leading for n in (2, 1))]:
        one, two = (elements_at(runner.base, {**sizes, extent: n}) for n in (1, 2))
        is_large = two - one > 8 and other.size > size
        if is_large and runner.accepts(resized(runner.base, {**sizes, other: size})):
            sizes[other] = size
    return sizes


@remembered
def counts(runner: Runner, extent: Extent, by_reference: bool) -> tuple[Count, Count] | None:
    """The work of both passes with `extent` at two sizes, or None if they are refused."""
    for sizes in (COUNTED_SIZES, (64, 128)):
        if elements_at(runner.base, {extent: sizes[1]}) > 2_000_000:
            return None
        found = []
        for example in (resized(runner.base, {extent: size}) for size in sizes):
            with lines_run() as lines, OperatorCalls() as trace:
                outcome = runner.run(example, runner.reference if by_reference else None)
            if outcome.forward_error:
                break
            found.append(Count(len(trace.names), trace.largest, lines))
        else:
            return found[0], found[1]
    return None


def has_loop(pair: tuple[Count, Count] | None) -> bool:
    """At least one more call for each element added: a loop over tiles or halvings has fewer."""
    return pair is not None and pair[1].calls - pair[0].calls >= ADDED


def _has_room(runner: Runner, extent: Extent, size: int) -> bool:
    """By counts at two small sizes: no long loop, and no tensor that grows too large."""
    elements = elements_at(runner.base, compact(runner, extent, size))
    for by_reference in (False, True)[: 1 + (runner.reference is not None)]:
        if (pair := counts(runner, extent, by_reference)) is None:
            return False
        if has_loop(pair) and (pair[1].calls - pair[0].calls) / ADDED * size > 10_000:
            return False
        power = round(math.log2(pair[1].largest / pair[0].largest) + 0.3)
        shrunk = elements / elements_at(runner.base, {extent: size})
        largest = shrunk * pair[1].largest * (size / COUNTED_SIZES[1]) ** power
        if max(largest, elements) > MOST_ELEMENTS:
            return False
    return True


@remembered
def _seconds_at(runner: Runner, extent: Extent, size: int) -> float:
    example = resized(runner.base, compact(runner, extent, size))
    operators = [runner.reference] * (runner.reference is not None) + [None]
    return sum(runner.time(example, operator) for operator in operators)


def within_reach(runner: Runner, extent: Extent, size: int, seconds: float) -> bool:
    """Whether a call with `extent` at `size` should fit in memory, and in `seconds`."""
    if not _has_room(runner, extent, size):
        return False
    timings: list[tuple[int, float]] = []

    def work(n: int) -> int:
        return elements_at(runner.base, compact(runner, extent, n))

    for stone in (n for n in _STEPPING_STONES if n <= size):
        if timings and _forecast(timings, work(stone)) > _STONE_SECONDS:
            return False
        timings.append((work(stone), _seconds_at(runner, extent, stone)))
    return _forecast(timings, work(size)) <= seconds


def lengthenable(runner: Runner) -> list[Extent]:
    """The extents to try long. Both sides of a square cannot be long at once."""
    found = []
    for group in extents(runner):
        found += [e for e in group if len(e.axes) == len(dict(e.axes))][:2] or group[:1]
    return found
