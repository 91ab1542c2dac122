"""Inputs that models really pass: masked logits, ignored tokens, other index types, conjugates."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..advice import explain_exception
from ..calling.calls import Key, Outcome
from ..calling.runner import Runner, Untried
from ..calling.usable_sizes import compact, lengthenable, within_reach
from ..comparison.faults import LONG_SUMS, STRICT, find_fault, first_overflow
from ..examples import Example, noise, random_incoming
from ..examples.shapes import at_size
from ..kinds import ADVICE
from ..report import Finding
from ..tensors import all_finite, distance, is_dense, is_inexact, size

_OTHER_INDEX_TYPE = {torch.int64: torch.int32, torch.int32: torch.int64}
_IGNORED = -100


def _is_sound_so_far(runner: Runner) -> bool:
    return not runner.usual.error and not runner.base_fault


def _fault(runner: Runner, example: Example, tolerance: float) -> Finding | None:
    with contextlib.suppress(Untried):
        return find_fault(runner, example, runner.tolerance(tolerance))
    return None


def _flagged(tensor: Any) -> Any:
    """The same values, stored as their conjugates under a flag."""
    return tensor.conj_physical().conj() if is_dense(tensor) and tensor.is_complex() else tensor


def lazy_conjugates(runner: Runner) -> Iterator[Finding]:
    def around(call: Callable[..., Any], arguments: list[Any], state: object) -> Any:
        return call(*map(_flagged, arguments))

    base, trials = runner.base, {}
    if any(tensor.is_complex() for _, tensor in base.tensor_arguments()):
        trials["noncontiguous-input"] = base.but("inputs that come from `conj()`", around=around)
    if any(output.is_complex() for output in runner.usual.outputs):
        trials["noncontiguous-gradient"] = base.but(
            "an incoming gradient that comes from `conj()`",
            incoming=lambda i, y: _flagged(random_incoming(i, y)),
        )
    for kind, example in trials.items() if _is_sound_so_far(runner) else ():
        outcome, what = runner.run(example), ""
        if outcome.error:
            if "resolve_conj" in str(outcome.error):  # PyTorch's own words, so no refusal
                what = f"It raises {explain_exception(outcome.error)}"
        elif key := runner.differing(outcome.results, runner.usual.results):
            what = f"{runner.name(key)} differs from that for the same values without the flag."
        if what:
            yield Finding(kind, what, str(example), advice=ADVICE["lazy conjugate"])


def _indices(example: Example) -> list[tuple[int, Tensor]]:
    """Large integers are more likely hashes, or packed bits, whose type matters."""
    found = ((i, t) for i, t in example.tensor_arguments() if t.dtype in _OTHER_INDEX_TYPE)
    return [(i, t) for i, t in found if t.numel() and t.abs().max() < 2**20][:4]


def index_types(runner: Runner) -> Iterator[Finding]:
    base, reference = runner.base, runner.reference
    if reference is None and not any(is_inexact(t) for _, t in base.tensors()):
        return  # arithmetic on integers may fairly wrap
    for i, given in _indices(base) if _is_sound_so_far(runner) else ():
        example = base.but("another index type", {i: given.to(_OTHER_INDEX_TYPE[given.dtype])})
        outcome = runner.run(example)
        if outcome.error or not (key := runner.differing(outcome.results, runner.usual.results)):
            continue
        if reference is not None:
            theirs, usual = (runner.run(e, reference) for e in (example, base))
            if not theirs.error and runner.differing(theirs.results, usual.results):
                continue
        what = f"{runner.name(key)} silently changes with the dtype of `{base.names[i]}`."
        kind = "wrong-gradient" if key.is_gradient else "wrong-forward"
        yield Finding(kind, what, str(example), advice=ADVICE["index type"])


def _with_tokens(example: Example, position: int, where: slice, value: int) -> Example:
    tokens = example.values[position].clone(memory_format=torch.contiguous_format)
    tokens.view(-1)[where] = value
    some = "all" if where == slice(None) else "some"
    return example.but(f"{some} of `{example.names[position]}` {value}", {position: tokens})


def _counts_from_the_end(runner: Runner, position: int, value: int, special: Outcome) -> bool:
    """In a table of exactly 100 rows, -100 is the first row, and -101 is an error."""
    if not any(-value in tensor.shape for _, tensor in runner.base.tensors()):
        return False
    first = runner.forward(_with_tokens(runner.base, position, slice(1), 0), runner.reference)
    return not first.error and not runner.differing(special.results, first.results)


def _ignored_value(runner: Runner, position: int) -> int | None:
    """The token that the reference is told to ignore, or treats unlike its neighbours."""
    base = runner.base
    for name, value in zip(base.names, base.values, strict=True):
        if "ignore" in name and type(value) is int:
            return value
    for value in (_IGNORED, -1):
        special, *others = (
            runner.forward(_with_tokens(base, position, slice(1), v), runner.reference)
            for v in (value, value - 1, value - 2)
        )
        if special.error or (value == -1 and -1 not in base.values[position]):
            continue
        if all(other.error for other in others):
            if _counts_from_the_end(runner, position, value, special):
                continue
            return value
        alike = not runner.differing(others[0].results, others[1].results)
        if alike and runner.differing(special.results, others[0].results):
            return value
    return None


def ignored_tokens(runner: Runner) -> Iterator[Finding]:
    base = runner.base
    if runner.reference is None or not _is_sound_so_far(runner) or base.device.type != "cpu":
        return  # on a GPU, an index out of range is an assertion that ends the context
    for i, given in _indices(base):
        if given.numel() < 2 or (value := _ignored_value(runner, i)) is None:
            continue
        for where in (slice(None, None, 2), slice(given.numel() // 2, None), slice(None)):
            example = _with_tokens(base, i, where, value)
            finding = _fault(runner, example, STRICT)
            if isinstance(error := runner.forward(example).error, ZeroDivisionError):
                what = f"Forward raises {explain_exception(error)}"
                finding = Finding("nonfinite", what, str(example))
            if finding:
                yield replace(finding, advice=ADVICE["ignored"])
                return


def _holds_logits(runner: Runner, position: int, dim: int) -> bool:
    """Whether a constant added to each row cancels, as in softmax, or is added to the output."""
    base, given = runner.base, runner.base.values[position]

    def first_output(example: Example) -> dict[Key, Tensor]:
        outputs = runner.forward(example, runner.reference).outputs[:1]
        return {Key(False, 0): y for y in outputs if y.is_floating_point()}

    if not (results := first_output(base)):
        return False
    if given.isneginf().any():
        return True
    (usual,) = results.values()
    shift = noise(given.narrow(dim, 0, 1).shape, seed=11).to(given)
    allowed = [usual]
    if shift.numel() == usual.numel() or usual.shape == given.shape:
        allowed.append(usual + (shift if usual.shape == given.shape else shift.view(usual.shape)))
    alike = [i for i, t in base.tensor_arguments() if is_inexact(t) and t.shape == given.shape]
    raised = (
        first_output(base.but(changes={i: base.values[i] + shift for i in group}))
        for group in dict.fromkeys([(position,), tuple(alike)])
    )
    if all(runner.differing(after, {Key(False, 0): y}) for after in raised for y in allowed):
        return False
    doubled = first_output(base.but(changes={position: 2 * given})).get(Key(False, 0), usual)
    if distance(doubled, usual) <= 1e-3 * size(usual):
        return False  # a norm, which takes no notice of the scale either
    low, masked = (_masked(base, position, dim, "the second half", v) for v in (-1e4, -torch.inf))
    return not runner.differing(first_output(low), first_output(masked))


def _masked(example: Example, position: int, dim: int, part: str, value: float) -> Example:
    logits = example.values[position]
    length = logits.shape[dim]
    mask = torch.zeros_like(logits, dtype=torch.bool).movedim(dim, -1)
    if part == "a whole row":
        mask[(0,) * (mask.dim() - 1)] = True
    else:
        mask[..., slice(length // 2, None) if part == "the second half" else slice(-1)] = True
        for _, target in _indices(example):  # the right class is never masked
            if target.shape == mask.shape[:-1]:
                mask.scatter_(-1, target.long().clamp(0, length - 1)[..., None], False)
    note = f"{value} in {part} of `{example.names[position]}`, along dimension {dim}"
    return example.but(note, {position: logits.masked_fill(mask.movedim(-1, dim), value)})


def _needless_nan(runner: Runner, ours: Outcome, theirs: Outcome) -> str:
    for i, (actual, expected) in enumerate(zip(ours.outputs, theirs.outputs, strict=False)):
        if actual.shape == expected.shape and (actual.isnan() & expected.isfinite()).any():
            return f"{runner.name(Key(False, i))} is NaN where the true one is finite."
    return ""


def _under_mask(
    runner: Runner, example: Example, position: int, dim: int, part: str
) -> Finding | None:
    masked = _masked(example, position, dim, part, -torch.inf)
    if runner.reference is None:  # the truth is then its limit, as the masked logits fall
        lows = (_masked(example, position, dim, part, value) for value in (-1e4, -2e4))
        truth, lower = map(runner.forward, lows)
        if runner.differing(lower.results, truth.results):
            return None
        if masked.values[position].isneginf().all(dim).any():
            return None
    else:
        truth = runner.forward(masked, runner.reference)
    if truth.error or any(output.isnan().any() for output in truth.outputs):
        return None
    if what := _needless_nan(runner, runner.forward(masked), truth):
        where = first_overflow(runner, masked)[1] if "Triton" in runner.launches.checked else ""
        return Finding("nonfinite", what + where, str(masked))
    has_truth = runner.reference is not None and all(map(all_finite, truth.outputs))
    return _fault(runner, masked, LONG_SUMS) if has_truth else None


def _mask_trials(runner: Runner, position: int) -> Iterator[tuple[Example, int, str]]:
    base = runner.base
    rank = base.values[position].dim()
    dims = [rank - 1, 1] if rank > 2 and runner.reference is not None else [rank - 1]
    for dim in (dim for dim in dims if base.values[position].shape[dim] > 1):
        if not _holds_logits(runner, position, dim):
            continue
        for part in ("the second half", "all but the last", "a whole row"):
            yield base, dim, part
        # A running maximum stays at -inf only if a whole first tile is masked.
        for extent in [e for e in lengthenable(runner) if (position, dim) in e.axes][:1]:
            for length in (n for n in (4099, 1031, 131) if within_reach(runner, extent, n, 0.3)):
                yield at_size(base, compact(runner, extent, length)), dim, "all but the last"
                break


def masked_logits(runner: Runner) -> Iterator[Finding]:
    if not _is_sound_so_far(runner) or runner.is_random or "wrong-forward" in runner.found:
        return
    floats = [i for i, t in runner.base.tensor_arguments() if t.is_floating_point() and t.dim()]
    for position in floats[:5]:
        for example, dim, part in _mask_trials(runner, position):
            if finding := _under_mask(runner, example, position, dim, part):
                yield replace(finding, advice=ADVICE["masked"])
                return
