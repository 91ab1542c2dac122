"""The probes. Each takes a `Runner`, and yields the faults that it finds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..calling.runner import Runner
from ..report import Finding
from . import (
    caching,
    freed_memory,
    grad_modes,
    half_precision,
    hostile,
    in_place,
    layouts,
    loops,
    mutation,
    offsets,
    registration,
    results,
    saving,
    second_order,
    sizes,
    special_inputs,
    state,
    transforms,
    triton_kernels,
)


@dataclass(frozen=True)
class Probe:
    run: Callable[[Runner], Iterator[Finding]]
    kinds: tuple[str, ...]  # those that it looks for
    compares: bool = True  # it needs an operator that gives the same result twice
    extreme: bool = False  # it uses values on which an operator that hung once would hang again
    seconds: float = 1.5  # its budget, where calls are slow


_VALUES = ("wrong-forward", "wrong-gradient")
_CORE = (*_VALUES, "uninitialised-output", "backward-error", "broken-graph", "nonfinite")
_FATAL = ("crash", "memory-error", "hang")

PROBES = {
    "mutation": Probe(mutation.mutation, ("mutates-input", "mutates-gradient"), False, seconds=12),
    "caches": Probe(caching.stale_caches, ("stale-state",), seconds=4),
    "freed": Probe(freed_memory.dangling_pointers, ("memory-error",), False, seconds=4),
    "masked elements": Probe(triton_kernels.masked_elements, _VALUES, seconds=4),
    "autotuning": Probe(triton_kernels.autotuning, _VALUES, seconds=6),
    "base": Probe(results.on_the_base_example, _CORE, seconds=12),
    "repetition": Probe(state.repetition, ("not-reentrant",), False),
    "reentrancy": Probe(state.reentrancy, ("not-reentrant",), False, seconds=4),
    "buffers": Probe(state.buffers, ("wrong-forward", "not-reentrant")),
    "saving": Probe(saving.saving, ("unsafe-save",), False),
    "loops": Probe(loops.loops, ("python-loop",), False, seconds=6),
    "outputs": Probe(results.one_output_at_a_time, ("ignored-output-gradient",)),
    "frozen": Probe(results.with_frozen_inputs, ("broken-graph", "backward-error")),
    "evaluation": Probe(grad_modes.evaluation, ("grad-mode",), seconds=4),
    "eval": Probe(grad_modes.in_eval_mode, ("wrong-forward", "grad-mode")),
    "checkpoints": Probe(grad_modes.checkpoints, ("grad-mode",), seconds=4),
    "in place": Probe(in_place.on_the_output, ("view-output", "unsafe-save")),
    "input layouts": Probe(layouts.of_inputs, ("noncontiguous-input",)),
    "gradient layouts": Probe(layouts.of_gradients, ("noncontiguous-gradient",)),
    "conjugates": Probe(special_inputs.lazy_conjugates, ("noncontiguous-input",)),
    "given": Probe(results.at_the_given_size, _VALUES),
    "sizes": Probe(sizes.nearby_sizes, (*_VALUES, "uninitialised-output", "backward-error")),
    "values": Probe(results.on_other_values, _VALUES),
    "index types": Probe(special_inputs.index_types, _VALUES),
    "ignored tokens": Probe(special_inputs.ignored_tokens, _VALUES),
    "mutation elsewhere": Probe(mutation.mutation_elsewhere, ("mutates-input",), False),
    "second order": Probe(second_order.second_derivatives, ("double-backward",)),
    "autocast": Probe(half_precision.under_autocast, ("autocast",)),
    "extremes": Probe(results.on_extreme_values, ("nonfinite",), extreme=True),
    "half": Probe(half_precision.in_half_precision, ("low-precision",), extreme=True),
    "long": Probe(sizes.long_dimensions, (*_VALUES, "uninitialised-output")),
    "masks": Probe(special_inputs.masked_logits, ("nonfinite",), extreme=True, seconds=4),
    "jvp": Probe(transforms.forward_mode, ("wrong-transform",), seconds=4),
    "vmap": Probe(transforms.batching, ("wrong-transform",), seconds=4),
    "registration": Probe(registration.opcheck, ("bad-registration",), False, seconds=6),
    "offsets": Probe(offsets.wrapping_offsets, ("index-overflow",), False, seconds=6),
    "hostile": Probe(hostile.hostile_inputs, _FATAL, False, extreme=True),
    "last crash": Probe(hostile.reference_on_last_crash, (), False),  # runs only when called for
}
