"""Is the operator right at other sizes: one, odd, not square, and very long?"""

import itertools
from collections.abc import Iterator

from ..advice import declined, explain_exception, is_accident
from ..calling.runner import Runner, Untried
from ..calling.usable_sizes import (
    COUNTED_SIZES,
    MOST_ELEMENTS,
    compact,
    extents,
    lengthenable,
    unit_extents,
    within_reach,
)
from ..comparison.faults import LONG_SUMS, STRICT, first_fault
from ..examples import Example
from ..examples.shapes import Extent, at_size, candidates, elements_at, resized
from ..report import Finding

# Past a block of 1,024 threads, and past the 65,535 blocks that a grid has in y and z.
_LONG_SIZES = (1031, 70_001)


def _stumbles(runner: Runner, example: Example) -> Iterator[Finding]:
    """An error from deep inside, at a size of 1, is a lost dimension and no refusal."""
    if runner.reference is not None and not runner.forward(example, runner.reference).error:
        error = runner.forward(example).error
        if error and is_accident(error, "shape"):
            what = f"Forward raises, where the reference does not, {explain_exception(error)}"
            yield Finding("wrong-forward", what, str(example))


def _mention_fixed_sizes(runner: Runner) -> None:
    """A dimension that the reference lets grow, and the operator does not."""
    varied = {group[0].size for group in extents(runner)}
    for size, (extent, *_) in candidates(runner.base).items():
        if runner.reference is not None and size > 1 and size not in varied:
            grown = at_size(runner.base, {extent: size + 2})
            if runner.forward(grown, runner.reference).error:
                continue
            if error := runner.forward(grown).error:
                runner.skip("wrong-forward", declined(error, grown.note))


def _odd_multiple(runner: Runner, extent: Extent) -> Iterator[Example]:
    """A size that must divide into groups or heads can still be other than a power of two."""
    sizes = (COUNTED_SIZES[0], 3 * extent.size)
    if elements_at(runner.base, {extent: max(sizes)}) >= MOST_ELEMENTS / 8:
        return
    odd, tripled = (at_size(runner.base, {extent: size}) for size in sizes)
    if not runner.accepts(odd) and runner.accepts(tripled):
        yield tripled


def nearby_sizes(runner: Runner) -> Iterator[Finding]:
    if not extents(runner) and not unit_extents(runner):
        verb = "works at" if runner.memory_errors else "takes"
        raise Untried(f"it {verb} no other size than the given one")
    _mention_fixed_sizes(runner)
    for readings in unit_extents(runner):
        # Another tensor's 1 may be the batch or a broadcast. If the operator is right under one
        # reading, it is blamed only for wrong numbers where nothing is left to broadcast.
        grown = [at_size(runner.base, {extent: 3}) for extent in readings]
        faults = [list(first_fault(runner, [example], STRICT)) for example in grown]
        if all(faults):
            yield faults[0][0]
        else:
            yield from (fault for fault in faults[-1] if fault.kind != "backward-error")
    for group in extents(runner):
        single = at_size(runner.base, {group[0]: 1})
        sizes = [(extent, extent.size + 2) for extent in group]
        sizes += [(group[0], size) for size in (2, 3, 2 * group[0].size, COUNTED_SIZES[0])]
        plans = [{extent: size} for extent, size in dict.fromkeys(sizes) if size != extent.size]
        small = [plan for plan in plans if elements_at(runner.base, plan) < MOST_ELEMENTS / 8]
        if not small:
            runner.skip("wrong-forward", f"it is too large to vary {group[0].name(runner.base)}")
        examples = (at_size(runner.base, plan) for plan in small)
        yield from first_fault(runner, examples, STRICT)
        yield from first_fault(runner, _odd_multiple(runner, group[0]), STRICT)
        yield from first_fault(runner, [single], STRICT)
        yield from _stumbles(runner, single)
    # All at once: an odd number of elements in all, and sizes that are equal by chance.
    primary = [group[0] for group in extents(runner)]
    for note, series in (("odd", itertools.cycle((3, 5, 7))), ("3", itertools.repeat(3))):
        together = resized(runner.base, dict(zip(primary, series, strict=False)))
        if len(primary) > 1 and together.elements < MOST_ELEMENTS / 8:
            yield from first_fault(runner, [together.but(f"every size {note}")], STRICT)


def _long_examples(runner: Runner, extent: Extent) -> Iterator[Example]:
    for size in _LONG_SIZES:
        if not within_reach(runner, extent, size, seconds=1.5):
            reason = f"a very long {extent.name(runner.base)} would cost too much"
            runner.skip("wrong-forward", reason)
            return
        yield at_size(runner.base, compact(runner, extent, size))


def long_dimensions(runner: Runner) -> Iterator[Finding]:
    if runner.base_fault:
        return
    for extent in lengthenable(runner):
        for finding in first_fault(runner, _long_examples(runner, extent), LONG_SUMS):
            yield finding
            return
