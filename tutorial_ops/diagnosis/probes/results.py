"""Are the outputs and gradients right at the given shape, for ordinary and extreme values?"""

import statistics
from collections.abc import Iterator

import torch

from ..advice import explain_exception
from ..calling.calls import Key
from ..calling.runner import Runner
from ..comparison.faults import LONG_SUMS, STRESSED, STRICT, find_fault, first_fault, unwritten
from ..comparison.finite_differences import products
from ..comparison.mistakes import no_gradient
from ..examples import Example, random_incoming
from ..examples.values import degenerate, has_both_signs, peak, rescaled, shifted, unconstant
from ..report import Finding
from ..tensors import HALF_TYPES, dtype_name, epsilon, size
from ..tracing import OperatorCalls
from .grad_modes import change_of_mode


def _dtypes(runner: Runner, example: Example) -> Iterator[Finding]:
    theirs = runner.forward(example, runner.tested.reference).outputs
    ours = runner.forward(example).outputs
    for i, (actual, expected) in enumerate(zip(ours, theirs, strict=False)):
        if actual.dtype != expected.dtype:
            dtypes = f"{dtype_name(actual.dtype)}, and should be {dtype_name(expected.dtype)}"
            what = f"{runner.name(Key(False, i))} is {dtypes}."
            yield Finding("wrong-forward", what, str(example))


def _averages(runner: Runner) -> Iterator[Finding]:
    """Two operators that draw different random numbers can still be compared on average."""
    reason = "it draws other random numbers than the reference: only means were compared"
    runner.skip("wrong-forward", reason)
    base, reference = runner.base, runner.tested.reference
    theirs = [runner.forward(base, reference, seed).outputs[0] for seed in range(120)]
    ours = [runner.forward(base, seed=seed).outputs[0] for seed in range(80)]
    if ours[0].shape != theirs[0].shape:
        what = f"The output has shape {tuple(ours[0].shape)}, not {tuple(theirs[0].shape)}."
        yield Finding("wrong-forward", what, str(runner.base))
        return
    mean = torch.stack([1.0 * output for output in theirs[80:]]).mean(0)
    samples = [
        [float(products([(mean, output)]).sum()) for output in outputs]
        for outputs in (ours, theirs[:80])
    ]
    actual, expected = map(statistics.fmean, samples)
    if abs(actual - expected) > 6 * (sum(map(statistics.variance, samples)) / 80) ** 0.5:
        what = f"Over 80 seeds, the mean output is {actual / expected:.2f} times the reference's."
        yield Finding("wrong-forward", what, str(runner.base))


def _put_down_to_rounding(runner: Runner, finding: Finding) -> Finding:
    """A small error, in an operator that passes through a half type that it was not given."""
    with OperatorCalls() as trace:
        runner.run(runner.base)
    coarse = [dtype for dtype in HALF_TYPES if dtype in trace.dtypes and dtype != runner.base.dtype]
    if coarse and not find_fault(runner, runner.base, 30 * epsilon(coarse[-1])):
        what = f"{finding.what} It rounds to {dtype_name(coarse[-1])} on the way."
        runner.least_tolerance = 30 * epsilon(coarse[-1])
        return Finding("low-precision", what, finding.tried)
    return finding


def on_the_base_example(runner: Runner) -> Iterator[Finding]:
    base = runner.base
    if finding := unwritten(runner, base) or find_fault(runner, base, runner.tolerance(STRICT)):
        runner.base_fault = finding.kind
        inexact = finding.kind in ("wrong-forward", "wrong-gradient")
        yield _put_down_to_rounding(runner, finding) if inexact else finding
    if runner.tested.reference is None:
        reason = "there is no reference, so the output was only compared with itself"
        runner.skip("wrong-forward", reason)
        return
    yield from _dtypes(runner, runner.given or runner.base)
    if runner.reference is None:
        yield from _averages(runner)


def at_the_given_size(runner: Runner) -> Iterator[Finding]:
    if runner.given and runner.given.elements > runner.base.elements:
        example = runner.plain(runner.given).but("the given size", pinned=runner.base.pinned)
        yield from first_fault(runner, [example], LONG_SUMS)


def on_other_values(runner: Runner) -> Iterator[Finding]:
    """Values that take other branches. Those in [0, 1] may be probabilities, and stay."""
    base = runner.base
    near = [unconstant(base)]
    if runner.reference is not None and base.dtype == torch.float32:
        near.append(base.cast(torch.float64).but("float64 inputs"))
    yield from first_fault(runner, filter(None, near), STRICT)
    far = [
        example
        for reach in (0.003, 8, 40)
        for example, group in rescaled(base, reach)
        if all(has_both_signs(base.values[i]) for i in group)
        or (reach > 1 and all(peak(base.values[i]) > 1 for i in group))
    ]
    yield from first_fault(runner, [*far, *shifted(base, -5)], STRESSED)


def one_output_at_a_time(runner: Runner) -> Iterator[Finding]:
    used = [i for i, has_graph in enumerate(runner.usual.has_graph) if has_graph][:6]
    if len(used) < 2 or runner.usual.error:
        return
    faults, silent = {}, []
    for position in used:
        example = runner.base.but(
            f"a loss on output {position} alone",
            incoming=lambda i, y, only=position: random_incoming(i, y) if i == only else None,
        )
        for finding in first_fault(runner, [example], STRICT):
            faults[position], outcome = finding, runner.run(example)
            gradients = (t for key, t in outcome.results.items() if key.is_gradient)
            silent += [position] * (not outcome.error and not any(map(size, gradients)))
    if silent and len(silent) < len(used):
        what = (
            f"Backward drops the gradient of output {silent[0]}: a loss on it alone gives every "
            "input a gradient of zero, or none."
        )
        # It accounts for a wrong gradient only if the other outputs' are right.
        explains = ("wrong-gradient", faults[silent[0]].kind) * (len(faults) == len(silent))
        yield Finding("ignored-output-gradient", what, str(runner.base), explains=explains)
    else:
        yield from faults.values()


def with_frozen_inputs(runner: Runner) -> Iterator[Finding]:
    """A gradient must not depend on which others are asked for."""
    wanted = runner.base.wanted
    if len(wanted) < 2 or runner.usual.error or runner.base_fault:
        return
    base = runner.base
    examples = [
        base.but(f"only `{base.names[i]}` requiring a gradient", wanted=(i,)) for i in wanted[:8]
    ]
    for frozen in wanted[:8] if len(wanted) > 2 else ():
        others = tuple(i for i in wanted if i != frozen)
        examples.append(base.but(f"`{base.names[frozen]}` frozen", wanted=others))
    for example in examples:
        yield from _partly_frozen(runner, example)


def _partly_frozen(runner: Runner, example: Example) -> Iterator[Finding]:
    outcome = runner.run(example)
    if finding := change_of_mode(runner, example, outcome):
        yield finding
    # A reentrant checkpoint has no graph unless an argument needs one, and PyTorch warns of it.
    unseen = min(example.wanted) >= example.arguments and not any(outcome.has_graph)
    for position in () if outcome.forward_error or unseen or finding else example.wanted:
        key, name = Key(True, position), example.names[position]
        expected = runner.usual.results.get(key)
        if expected is None or not size(expected):
            continue
        if outcome.backward_error:
            what = f"Backward raises {explain_exception(outcome.backward_error)}"
            yield Finding("backward-error", what, str(example))
        elif key not in outcome.results:
            what = f"{no_gradient(name)} Check the index into `ctx.needs_input_grad`."
            yield Finding("broken-graph", what, str(example))
        elif runner.differing(outcome.results, {key: expected}):
            what = f"{runner.name(key)} changes when the other inputs are frozen."
            yield Finding("wrong-gradient", what, str(example))


def on_extreme_values(runner: Runner) -> Iterator[Finding]:
    """Large, tiny and zero inputs. The results must be finite where the true ones are."""
    base = runner.base
    special = list(degenerate(base))
    examples = [
        *(example for reach in (120, 1e4, 1e-8) for example, _ in rescaled(base, reach)),
        *(example for centre in (120, -120, 1e4) for example in shifted(base, centre)),
        *special,
    ]
    for finding in first_fault(runner, examples, None, "nonfinite"):
        yield finding
        return
    # A guard against dividing by zero can leave a gradient finite and wrong.
    one_zero = (example for example in special if example.note.startswith("the first element"))
    yield from (f for f in first_fault(runner, one_zero, STRESSED) if f.kind == "wrong-gradient")
