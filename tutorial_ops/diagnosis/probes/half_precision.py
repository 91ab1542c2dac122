"""Does the operator work in float16 and bfloat16, whether it is given them or under autocast?"""

import re
from collections.abc import Iterator

import torch

from ..advice import declined, explain_exception, in_brief, is_accident
from ..calling.calls import Outcome
from ..calling.runner import Runner, Untried
from ..calling.usable_sizes import compact, lengthenable, within_reach
from ..comparison.faults import first_overflow
from ..comparison.rounding import Standard, lasting_loss, loss
from ..examples import Example, incoming_ones
from ..examples.shapes import at_size
from ..examples.values import degenerate, rescaled, shifted
from ..report import Finding
from ..tensors import HALF_TYPES, all_finite, dtype_name
from ..tracing import ACCUMULATORS, IdealKernels, OperatorCalls

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "dot", "convolution"}
_HUGE, _OFF_CENTRE = 2000, 40
_LONG = 4099  # float16 counts only to 2,048


def _stresses(runner: Runner, dtype: torch.dtype) -> Iterator[tuple[Example, Standard]]:
    base, is_float16 = runner.base, dtype == torch.float16
    ordinary = [base, *shifted(base, 30 if is_float16 else 12)]
    for reach in (20, 100, 200, 400, _HUGE, 1e-3) if is_float16 else (20,):
        ordinary += [example for example, _ in rescaled(base, reach)]
    yield from ((example, Standard()) for example in ordinary)
    zeros = (example for example in degenerate(base) if example.note.endswith("zeros"))
    yield from ((example, Standard(all_or_nothing=True)) for example in zeros if is_float16)
    for extent in lengthenable(runner):
        if not within_reach(runner, extent, _LONG, seconds=0.06):
            runner.skip("low-precision", f"a long {extent.name(base)} would cost too much")
            continue
        long = at_size(base, compact(runner, extent, _LONG))
        # Terms of one sign, which a sum in half precision stops counting.
        ones = long.but("an incoming gradient of ones", incoming=incoming_ones)
        # The sums in a backward that autograd derived are PyTorch's, and no fault of the operator.
        for example in (long, ones) if runner.has_own_backward else (long,):
            yield example, Standard(at_least=0.1, gradients=runner.has_own_backward)
        for example in shifted(long, _OFF_CENTRE if is_float16 else 1):
            yield example, Standard(at_least=0.1, gradients=False)


def _examples(runner: Runner) -> Iterator[tuple[Example, Standard]]:
    if runner.given and runner.given.dtype in HALF_TYPES:
        yield runner.given, Standard()
    for dtype in HALF_TYPES:
        if error := runner.run(runner.base.cast(dtype)).error:
            runner.skip("low-precision", declined(error, dtype_name(dtype)))
        else:
            yield from ((e.cast(dtype), standard) for e, standard in _stresses(runner, dtype))


def _reference_is_finite(runner: Runner, example: Example) -> bool:
    outputs = [] if runner.reference is None else runner.run(example, runner.reference).outputs
    return bool(outputs) and all(map(all_finite, outputs))


def _shared_accumulator(runner: Runner, example: Example) -> str:
    """The operator, such as `index_put`, in which it and the reference make the very same error."""
    outcomes, names = [], []
    for operator in (None, runner.reference) if runner.reference is not None else ():
        with OperatorCalls() as trace:
            outcomes.append(runner.run(example, operator).results)
        names.append({name.strip("_").removesuffix("_impl") for name in trace.names})
    if not outcomes or not outcomes[1] or runner.differing(*outcomes):
        return ""
    return min((name for name in names[0] & names[1] if name.startswith(ACCUMULATORS)), default="")


def in_half_precision(runner: Runner) -> Iterator[Finding]:
    if not runner.base.dtype.is_floating_point:
        raise Untried("it has no floating-point input")
    if runner.base.dtype in HALF_TYPES and runner.reference is None:
        raise Untried("it refuses float32, and there is no reference to compare with instead")
    for example, standard in _examples(runner):
        if not (what := lasting_loss(runner, example, standard)):
            continue
        is_excusable = standard.all_or_nothing and not runner.base.wanted
        if is_excusable and not _reference_is_finite(runner, example):
            # As `F.normalize` is. With a backward, a gradient too large for float16 excuses it.
            runner.skip("low-precision", f"it is not finite in float16 with {example.note}")
            continue
        culprit, sentence = first_overflow(runner, example)
        if culprit in _PRODUCTS and example.note.endswith(f"reach {_HUGE}"):
            continue  # an activation that float16 cannot hold, as in any half-precision model
        is_long_product = culprit in _PRODUCTS and example.note.endswith(f"on {_OFF_CENTRE}")
        has_reference = runner.reference is not None
        if is_long_product and has_reference and not _reference_is_finite(runner, example):
            # Such as the logits of a loss, whose own result would fit.
            overflows = f"it overflows float16 in `{culprit}`, as the reference does"
            runner.skip("low-precision", f"{overflows}, with {example.note}")
            continue
        if standard.at_least and (shared := _shared_accumulator(runner, example)):
            reason = f"its `{shared}` loses digits in a long sum, as the reference's does"
            runner.skip("low-precision", reason)
            continue
        with IdealKernels() as kernels:
            remains = loss(runner, example, standard)
        if kernels.culprit and not remains:
            loses = f"PyTorch's own `{kernels.culprit}` loses digits in half precision"
            runner.skip("low-precision", f"{loses}, which was not held against the operator")
            continue
        yield Finding("low-precision", what + sentence, str(example), overflow=culprit)
        return


def _autocast_examples(runner: Runner) -> Iterator[Example]:
    base = runner.base.cast(torch.float32)
    first = next((i for i in base.varied if i < base.arguments), None)
    on_gpu = base.device.type == "cuda"
    native = not on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
    for dtype in HALF_TYPES if native else (torch.float16,):
        yield base.but(autocast=dtype)
        if first is not None and base.values[first].is_floating_point():
            note = f"`{base.names[first]}` in that type, as from a layer before"
            yield base.but(note, {first: base.values[first].to(dtype)}, autocast=dtype)


def _is_at_fault(runner: Runner, example: Example, outcome: Outcome, error: Exception) -> bool:
    if "could not create a primitive" in str(error):
        return False  # oneDNN has no such kernel for this processor
    if runner.reference is not None and runner.run(example, runner.reference).error:
        return False
    if not example.note:
        return True  # these very inputs work without autocast
    # `data_ptr<float>()` refuses other types. Only a Function has a place for `custom_fwd`.
    is_bare_kernel = runner.has_foreign_code and not runner.has_own_backward
    if is_bare_kernel and re.match(r"expected scalar type \w+ but found", str(error)):
        return False
    # Half-precision input may be refused. Only a reference says that forward ought to take it.
    should_work = outcome.backward_error is not None or runner.reference is not None
    return should_work and is_accident(error, "dtype")


def under_autocast(runner: Runner) -> Iterator[Finding]:
    """Backward is run after the autocast region, as is usual."""
    if not runner.base.dtype.is_floating_point:
        raise Untried("it has no floating-point input")
    if runner.base.device.type not in ("cpu", "cuda"):
        raise Untried(f"autocast is not known to work on {runner.base.device.type}")
    if error := runner.run(runner.base.cast(torch.float32)).error:
        raise Untried(f"it does not run in float32 ({in_brief(error)})")
    for example in _autocast_examples(runner):
        outcome = runner.run(example)
        if (error := outcome.error) and _is_at_fault(runner, example, outcome, error):
            stage = "Forward" if outcome.forward_error else "Backward, run after the region,"
            yield Finding("autocast", f"{stage} raises {explain_exception(error)}", str(example))
            return
        if error:
            runner.skip("autocast", declined(error, "half-precision input"))
            continue
        what = lasting_loss(runner, example, Standard(roundings=24))
        # A loss that half precision shows without autocast too is not autocast's doing.
        if what and not loss(runner, example.cast(example.dtype), Standard()):
            yield Finding("autocast", what, str(example))
            return
