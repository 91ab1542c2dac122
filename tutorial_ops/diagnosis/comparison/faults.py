"""Find the first fault in an operator's results, against the reference or its own float64."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ..advice import declined, explain_exception, in_brief, is_refusal
from ..calling.calls import Key, Outcome
from ..calling.runner import Runner, Untried, remembered
from ..examples import Example, incoming_ones
from ..examples.values import nudged, repeats_an_index, with_a_repeated_index
from ..kinds import ADVICE, Kind
from ..report import Finding
from ..tensors import HALF_TYPES, all_finite, distance, epsilon, exact, size
from ..tracing import FirstOverflow, ZeroedMemory
from .finite_differences import Fault, check_gradients, needless_nan, removable_singularity
from .mistakes import IGNORES_INCOMING, likely_mistake, no_gradient, no_graph

# Relative errors, in norm, that are put down to rounding or to a fair approximation.
STRICT = 5e-5
LONG_SUMS = 1e-3
STRESSED = 0.03


def fits(expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether `dtype` has room for the finite elements of `expected`, with a margin."""
    if not epsilon(dtype) or not expected.numel():
        return True
    limit = torch.finfo(dtype).max / 2
    return size(expected) < limit or float(exact(expected).nan_to_num(0, 0, 0).abs().max()) < limit


def first_overflow(runner: Runner, example: Example) -> tuple[str, str]:
    """The operator that first overflows, if one of PyTorch's does, and a sentence that says so."""
    with FirstOverflow() as trace, runner.launches.using(traces_nan=True, first_nan=""):
        runner.run(example)
        in_kernel = runner.launches.first_nan
    if trace.culprit:
        return trace.culprit, f" The first result that is not finite comes from `{trace.culprit}`."
    if in_kernel:
        return "", f" The kernel's first NaN is {in_kernel}"
    if trace.from_outside and all(all_finite(tensor) for _, tensor in example.tensors()):
        return "", " None of PyTorch's operators made the NaN, so look in the kernel."
    return "", ""


class _Comparison:
    """`tolerance` is relative; with None, results need only be finite where they should be."""

    def __init__(self, runner: Runner, example: Example, tolerance: float | None) -> None:
        self.runner, self.example, self.tolerance = runner, example, tolerance
        self.truth = runner.truth(example)
        if self.truth and self.truth.forward_error:
            if runner.reference is not None:
                raise Untried(f"the reference refuses {example.note or example}")
            self.truth = None
        if runner.reference is not None and self.truth and any(self.truth.has_graph):
            graphs, given = self.truth.has_graph, example.incoming
            # An output that the reference detaches gets no gradient on either side.
            example = self.example = example.but(
                incoming=lambda i, y: given(i, y) if i < len(graphs) and graphs[i] else None
            )
        self.mine = runner.run(example)
        if error := self.mine.forward_error:
            raise Untried(declined(error, example.note or str(example))) from error

    @functools.cached_property
    def _peer(self) -> Outcome:
        """The reference at the operator's precision, where the half types compute in float32."""
        half = self.example.dtype in HALF_TYPES
        example = self.example.cast(torch.float32) if half else self.example
        return self.runner.run(example, self.runner.reference)

    @functools.cached_property
    def _noise(self) -> list[tuple[Outcome | None, Outcome | None]]:
        """Pairs of runs that differ only by rounding: their distances show what it does here."""
        runner, example = self.runner, self.example
        if example.dtype in HALF_TYPES:
            example = example.cast(torch.float32)
        shaken = [nudged(example, epsilon(example.dtype), seed) for seed in (1, 2)]
        pairs = [(runner.truth(other), self.truth) for other in shaken]
        if runner.reference is not None:
            pairs.append((self._peer, self.truth))
        if runner.reference is None or self.tolerance == STRESSED:
            pairs += [(runner.run(other), self.mine) for other in shaken]
        return pairs

    def _slack(self, key: Key, actual: Tensor, expected: Tensor) -> float | None:
        """What rounding may account for, if the result is further off than that."""
        gap = distance(actual, expected)
        eps = max(epsilon(actual.dtype), epsilon(self.example.dtype)) * bool(epsilon(actual.dtype))
        half = eps > 1e-4
        relative = max(self.tolerance or 0, 4 * eps) * bool(eps)
        floor = eps if half else max(16 * eps, relative / 16)
        slack = relative * size(expected) + floor * self.runner.usual_size(key, expected)
        if gap <= slack:
            return None
        spreads = [
            distance(one.results[key], other.results[key])
            for one, other in self._noise
            if one and other and key in one.results and key in other.results
        ]
        slack += 4 * max((spread for spread in spreads if spread < torch.inf), default=0)
        return None if gap <= slack else slack

    def _lookalikes(self, key: Key) -> dict[str, Tensor]:
        if not (key.is_gradient and self.truth):
            return {}
        names = self.example.names
        found = {
            f"is the gradient of `{names[other.position]}`: the order is wrong": grad
            for other, grad in self.truth.results.items()
            if other.is_gradient and other != key
        }
        ones = self.runner.truth(self.example.but(incoming=incoming_ones))
        if ones and key in ones.results:
            found[IGNORES_INCOMING] = ones.results[key]
        return found

    def _suspicion(self, key: Key, actual: Tensor, slack: float) -> str:
        for explanation, suspect in (self.runner.suspects or {}).items():
            theirs = self.runner.run(self.example.cast(torch.float64), suspect).results.get(key)
            if theirs is not None and all_finite(theirs):
                close = slack + max(self.tolerance or 0, 4 * epsilon(actual.dtype)) * size(theirs)
                if distance(actual, theirs) <= close:
                    return f"\n{explanation}"
        return ""

    def _compare(self, key: Key, expected: Tensor) -> Fault | None:
        runner, actual = self.runner, self.mine.results[key]
        if distance(actual, expected) == torch.inf:
            on_variant = runner.reference is not None and self.example.note
            shared = self._peer.results.get(key) if on_variant else None
            if shared is not None and not all_finite(shared):
                return None  # the formula itself cannot be evaluated at this precision
            mistake = likely_mistake(actual, expected, 0, {})
            what = f"{runner.name(key)} {mistake}, where the true one is finite."
            return Fault("nonfinite", key, what)
        # Far from the ordinary, float32 and float64 may fairly differ: an eps chosen by dtype, say.
        if runner.reference is None and self.tolerance in (LONG_SUMS, STRESSED):
            return None
        if self.tolerance is None or (slack := self._slack(key, actual, expected)) is None:
            return None
        lookalikes = self._lookalikes(key)
        mistake = likely_mistake(actual, expected, slack, self.example.shapes(), lookalikes)
        against = "" if runner.reference is not None else " (Beside its own result in float64.)"
        what = f"{runner.name(key)} {mistake}.{against}{self._suspicion(key, actual, slack)}"
        return Fault("wrong-gradient" if key.is_gradient else "wrong-forward", key, what)

    def _outputs(self, truth: Outcome) -> Fault | None:
        ours, theirs = self.mine.outputs, truth.outputs
        if len(ours) != len(theirs):
            what = f"It should return {len(theirs)} tensor(s), and returned {len(ours)}."
            return Fault("wrong-forward", None, what)
        for i, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
            if actual.shape != expected.shape:
                shapes = f"{tuple(actual.shape)}, not {tuple(expected.shape)}"
                name = self.runner.name(Key(False, i))
                return Fault("wrong-forward", None, f"{name} has shape {shapes}.")
        faults = (self._compare(Key(False, i), y) for i, y in enumerate(truth.outputs))
        return next(filter(None, faults), None)

    def _gradients(self, truth: Outcome) -> Fault | None:
        runner = self.runner
        for i, (ours, theirs) in enumerate(zip(self.mine.has_graph, truth.has_graph, strict=True)):
            if theirs and not ours and self.example.wanted:
                return Fault("broken-graph", None, no_graph(runner.name(Key(False, i))))
        for position in self.example.wanted:
            key = Key(True, position)
            actual, expected = self.mine.results.get(key), truth.results.get(key)
            if actual is None and expected is not None:
                if size(expected) > 1e-9 * runner.usual_size(key, expected):
                    return Fault("broken-graph", None, no_gradient(runner.base.names[position]))
            elif actual is not None and position not in self.example.pinned:
                right = torch.zeros_like(actual) if expected is None else expected
                if fault := self._compare(key, right):
                    return fault
        return None

    def _within_range(self, is_gradient: bool) -> bool:
        """Whether the true results of one pass are finite, and fit the operator's dtypes."""
        results = self.truth.results if self.truth else {}
        return all(
            fits(right, self.mine.results.get(key, right).dtype)
            and (all_finite(right) or not all_finite(self.runner.usual.results.get(key, right)))
            for key, right in results.items()
            if key.is_gradient == is_gradient
        )

    def fault(self) -> Fault | None:
        runner, example, mine, truth = self.runner, self.example, self.mine, self.truth
        has_reference, is_base = runner.reference is not None, not example.note
        if truth and (is_base or self._within_range(is_gradient=False)):
            if fault := self._outputs(truth):
                return fault
        elif truth and has_reference:
            return None
        if not has_reference and not all(map(all_finite, mine.outputs)):
            if found := removable_singularity(runner, example, mine):
                return found
            if not is_base:
                return None
        if error := mine.backward_error:
            if not is_base and (is_refusal(error) or (truth and has_reference and truth.error)):
                raise Untried(f"backward refuses {example.note} ({in_brief(error)})")
            return Fault("backward-error", None, f"Backward raises {explain_exception(error)}")
        trusted = truth is not None and not truth.error and any(truth.has_graph)
        comparable = trusted and (is_base or self._within_range(is_gradient=True))
        if truth and comparable and (fault := self._gradients(truth)):
            return fault
        vouched = trusted and has_reference
        if (is_base or not vouched) and (found := needless_nan(runner, example, mine)):
            return found
        unverified = [i for i in example.wanted if i in example.pinned or not vouched]
        if self.tolerance is None:
            return None
        return check_gradients(runner, example, unverified, None if has_reference else truth)


def unwritten(runner: Runner, example: Example) -> Finding | None:
    """Fresh memory holds NaN during a diagnosis. Does any result change if it holds zeros?"""
    poisoned = runner.run(example)
    if all(map(all_finite, poisoned.results.values())) and example is not runner.base:
        return None
    with ZeroedMemory():
        zeroed = runner.run(example)
    if (key := runner.differing(poisoned.results, zeroed.results)) is None or zeroed.error:
        return None
    ours = exact(poisoned.results.get(key, zeroed.results[key]))
    count = int((~torch.isclose(ours, exact(zeroed.results[key]), 1e-3, equal_nan=True)).sum())
    what = (
        f"{runner.name(key)} depends, in {count} of its {ours.numel()} elements, on memory that "
        "came from `empty` and was never written."
    )
    return Finding("uninitialised-output", what, str(example))


def _recurs(runner: Runner, example: Example, tolerance: float | None) -> bool:
    """Whether a wrong value is wrong nearby too. If not, it sits on a kink or a tie."""
    for seed in (3, 4):
        nearby = nudged(example, max(1e-4, 2 * epsilon(example.dtype)), seed)
        with contextlib.suppress(Untried):
            if _Comparison(runner, nearby, tolerance).fault():
                continue
        return False
    return True


def _advice(example: Example, fault: Fault, mine: Outcome) -> Kind | None:
    if fault.kind == "wrong-gradient" and any(t.is_complex() for t in mine.results.values()):
        return ADVICE["complex"]
    lost = [example.names[i] for i in example.wanted if Key(True, i) not in mine.results]
    nested = [name for name in lost if re.fullmatch(r"(?!args\[\d+\]$).+\]", name)]
    siblings = {name.rpartition("[")[0] for name in nested}
    kept = (example.names[i] for i in example.wanted if Key(True, i) in mine.results)
    whole_list = nested == lost != [] and not any(n.rpartition("[")[0] in siblings for n in kept)
    return ADVICE["list"] if fault.kind == "broken-graph" and whole_list else None


def _first_wrong(runner: Runner, example: Example, tolerance: float | None) -> Finding | None:
    comparison = _Comparison(runner, example, tolerance)
    if (fault := comparison.fault()) is None:
        results = comparison.mine.results.values()
        # Without a reference, a NaN may be the true result, or it may be fresh memory.
        suspect = runner.reference is None and not all(map(all_finite, results))
        return unwritten(runner, example) if suspect else None
    if fault.key and (found := unwritten(runner, example)):
        return found
    # A wrong output on the user's own example needs no second opinion.
    in_doubt = fault.kind == "wrong-gradient" or (fault.kind == "wrong-forward" and example.note)
    if fault.key and in_doubt and not _recurs(runner, example, tolerance):
        # At a kink any subgradient will do, but only at a kink.
        positions = [fault.key.position] * fault.key.is_gradient
        if not check_gradients(runner, example, positions):
            return None
    culprit, sentence = "", ""
    if fault.kind == "nonfinite" or (fault.key and example.note):
        culprit, sentence = first_overflow(runner, example)
    what = fault.what + sentence * (fault.kind == "nonfinite")
    cause = ""
    if fault.kind == "wrong-gradient" and fault.key and "wrong-forward" in runner.found:
        # It may be the true gradient of the wrong output.
        cause = "" if check_gradients(runner, example, [fault.key.position]) else "wrong-forward"
    advice = _advice(example, fault, comparison.mine)
    return Finding(fault.kind, what, str(example), cause=cause, overflow=culprit, advice=advice)


def find_fault(runner: Runner, example: Example, tolerance: float | None) -> Finding | None:
    """The first thing wrong on `example`. Raises `Untried` if it is refused.

    `tolerance` is the relative error allowed; with None, only NaN and infinity are looked for.
    """
    finding = _first_wrong(runner, example, tolerance)
    if finding and not runner.forgets and (kept := runner.caches.filled()):
        with runner.afresh(), contextlib.suppress(Untried):
            if not _first_wrong(runner, example, tolerance):
                what = f"{finding.what}\nIt is right without what earlier calls left in `{kept}`."
                return Finding("stale-state", what, finding.tried)
    return finding


@remembered
def _needing_distinct(runner: Runner) -> list[int]:
    """The indices that were given distinct and have to be, as those of a scatter do."""
    found = []
    for position, example in with_a_repeated_index(runner.base):
        with contextlib.suppress(Untried):
            found += [position] * bool(find_fault(runner, example, runner.tolerance(STRICT)))
    return found


def first_fault(
    runner: Runner, examples: Iterable[Example], relative: float | None, kind: str = "wrong-forward"
) -> Iterator[Finding]:
    """The first fault on any of `examples`. Those that are refused are noted under `kind`."""
    for example in examples:
        try:
            finding = find_fault(runner, example, relative and runner.tolerance(relative))
        except Untried as refusal:
            runner.skip(kind, str(refusal))
            continue
        if not finding:
            continue
        distinct = () if runner.base_fault else _needing_distinct(runner)
        if unfair := [i for i in distinct if repeats_an_index(example.values[i])]:
            reason = f"it is wrong if `{example.names[unfair[0]]}` repeats a value"
            runner.skip(finding.kind, f"{reason}, which yours does not")
            continue
        yield finding
        return
