"""Run the operator or its reference for the probes, and keep what they have learnt about it."""

import contextlib
import functools
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..advice import explain_exception, in_brief
from ..examples import Example
from ..examples.layouts import dense
from ..examples.values import repeats_an_index
from ..kernels.launches import Launches
from ..memory_errors import advice_for, chain, is_checked_launch, kind_of, memory_error_in
from ..report import Finding
from ..tensors import HALF_TYPES, distance, epsilon, nodes_behind, size
from ..tracing import current_watcher
from .caches import Caches
from .calls import Call, Key, Outcome, complete
from .conditions import require_context, seed_everything
from .operator_under_test import Operator, OperatorUnderTest

_WAITING_SECONDS = 0.02


class Untried(Exception):
    """A probe cannot go on, for the reason given."""


class OutOfTime(BaseException):
    """A probe has used up its budget. Not an Exception, so that no probe takes it for a refusal."""


@dataclass(frozen=True)
class Step:
    """The call about to be made, which is all that is known if it never returns."""

    tried: str
    by_reference: bool
    larger: bool  # than the given example
    layout: str = ""  # as in `Example`
    watched: bool = False  # which makes a loop of small operators ten or twenty times slower


def kernel_failure(fault: BaseException, example: Example) -> Finding:
    """The finding for an error that `memory_error_in` has picked out."""
    what = f"A kernel failed with {explain_exception(fault)}"
    is_strided = any(not tensor.is_contiguous() for _, tensor in example.tensor_arguments())
    cause = example.layout or "noncontiguous-input" * is_strided
    return Finding(kind_of(fault), what, str(example), cause=cause, advice=advice_for(fault))


@dataclass(eq=False)
class Runner:
    """A method that takes an `operator` calls the one under test unless it is given another."""

    tested: OperatorUnderTest
    announce: Callable[[Step], None] = lambda step: None
    skip: Callable[[str, str], None] = lambda kind, reason: None  # notes a kind as not fully tried
    report: Callable[[Finding], None] | None = None  # takes each memory error, in any probe
    suspects: Mapping[str, Operator] | None = None  # explanation: an operator with that mistake
    output_names: Sequence[str] = ()
    last_crash: str = ""  # the example that ended the process before this one

    def __post_init__(self) -> None:
        self.memory_errors: set[str] = set()  # those met so far, as `explain_exception` words them
        self.found: set[str] = set()  # the kinds that the probes have found so far
        self.least_tolerance = 0.0  # for an operator that is known to round to a half type
        self.reference = self.tested.reference  # None also once it has proved unusable
        self.given: Example | None = self.tested.given  # None if the operator is too slow for it
        self.base = self.tested.given  # what the probes vary: small, dense, and at least float32
        self.base_fault = ""  # the kind of what is wrong on the base example itself
        self.is_random = False
        self.repeats = True  # whether the same seed gives the same result
        self.takes_float64 = False
        self.calls_registered = False  # an operator of `torch.library`
        self.has_foreign_code = False  # which fills a tensor, and is not PyTorch's
        self.launches = Launches(self.skip, self.pulse)
        self.seconds_per_call = 0.0
        self.caches = Caches()
        self.forgets = False  # whether the caches are emptied before each call
        self._step = Step("", by_reference=False, larger=False)
        self._returned: set[tuple[str, bool]] = set()  # the `tried` and `by_reference` of steps
        self.memory: dict[object, Any] = {}  # for `remembered`
        # Once this is spent, a call raises `OutOfTime`. Calls are charged at a fixed rate, so that
        # neither a busy machine nor a kernel that compiles on first use changes the report.
        self.seconds_left = float("inf")

    def _begin(
        self, example: Example, operator: Operator | None, seed: int | None
    ) -> Callable[..., Call]:
        """Announce a call, and return the function that makes it."""
        operator = self.tested.operator if operator is None else operator
        if self.seconds_left <= 0:
            raise OutOfTime
        require_context(example.device)  # before the next step is announced, and takes the blame
        self.seconds_left -= self.seconds_per_call
        larger = example.elements > self.tested.given.elements
        by_reference = operator is not self.tested.operator
        watcher = current_watcher()
        self._step = Step(str(example), by_reference, larger, example.layout, watcher is not None)
        self.announce(self._step)
        if watcher and (self._step.tried, by_reference) in self._returned:
            watcher.pulse = functools.partial(self.announce, self._step)  # it is known to end
        if seed is not None:
            if self.forgets:
                self.caches.empty()
            seed_everything(seed, example.device)
        watch = functools.partial(self._watching, example, operator)
        return functools.partial(Call, self.tested, example, operator, watch)

    def pulse(self) -> None:
        """Say that the latest step is making progress."""
        self.announce(self._step)

    @contextlib.contextmanager
    def afresh(self) -> Iterator[None]:
        """In this block each call is as the operator's first, and what it caches is dropped."""
        before, self.forgets = self.forgets, True
        try:
            with self.caches.set_aside():
                yield
        finally:
            self.forgets = before

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """In this block a memory error is only an error, since the input may be no fair one."""
        before, self.report = self.report, None
        try:
            yield
        finally:
            self.report = before

    def _repeated(self, example: Example) -> str:
        """The name of any indices that were given distinct, and are not so in `example`."""
        given = self.tested.given.values
        repeating = (i for i, tensor in example.tensor_arguments() if repeats_an_index(tensor))
        return next((example.names[i] for i in repeating if not repeats_an_index(given[i])), "")

    @contextlib.contextmanager
    def _watching(self, example: Example, operator: Operator) -> Iterator[None]:
        """Report a memory error here, since the probes take any exception for a refusal."""
        outer = sys.exception()
        self.launches.catch_up()
        try:
            yield
        except Exception as error:
            if self.report and (fault := memory_error_in(error, outer)):
                empty = any(not tensor.numel() for _, tensor in example.tensor_arguments())
                if operator is not self.tested.operator:
                    self.skip("memory-error", f"the reference has one ({in_brief(fault)})")
                elif empty and is_checked_launch(fault):
                    self.skip("memory-error", f"it refuses an empty input ({in_brief(fault)})")
                elif getattr(fault, "kind", "") == "race" and (name := self._repeated(example)):
                    reason = f"it has a race if `{name}` repeats a value, which yours does not"
                    self.skip("memory-error", reason)
                else:
                    self.memory_errors.add(explain_exception(error))
                    self.report(kernel_failure(fault, example))
            # The error is kept while other calls are made, so drop the variables of its frames.
            # One may be a generator that waits inside a `with`. That of `checkpoint`, in torch
            # 2.11, would leave its hooks on every tensor that a later call saves.
            for link in chain(error, outer):
                traceback.clear_frames(link.__traceback__)
            raise

    def call(
        self, example: Example, operator: Operator | None = None, *, after: Call | None = None
    ) -> Call:
        """A forward pass whose graph stays alive. `after` is one that it follows, as in a model."""
        if after:
            return self._begin(example, operator, seed=None)(after.state)
        return self._begin(example, operator, seed=0)()

    def run(self, example: Example, operator: Operator | None = None) -> Outcome:
        """Both passes. An exception in either is part of the outcome."""
        outcome = complete(self._begin(example, operator, seed=0), backward=True)
        self._returned.add((self._step.tried, self._step.by_reference))
        require_context(example.device)
        return outcome

    def forward(self, example: Example, operator: Operator | None = None, seed: int = 0) -> Outcome:
        outcome = complete(self._begin(example, operator, seed), backward=False)
        require_context(example.device)
        return outcome

    def time(self, example: Example, operator: Operator | None = None) -> float:
        """Seconds for both passes, measured so that a busy machine changes little.

        A short wait for a processor is forgiven. A call that seems slow gets a second chance, since
        it may have compiled a kernel.
        """
        best = float("inf")
        for _ in range(2):
            wall, busy = time.perf_counter(), time.thread_time()
            self.run(example, operator)
            elapsed = time.perf_counter() - wall - _WAITING_SECONDS
            best = min(best, max(time.thread_time() - busy, elapsed))
            if best <= 0.004:
                break
        return best

    def accepts(self, example: Example) -> bool:
        """The reference is asked first, so that the operator is spared what is no valid input."""
        operators = [self.reference] * (self.reference is not None) + [self.tested.operator]
        return not any(self.forward(example, op).error for op in operators)

    def plain(self, example: Example) -> Example:
        """`example` dense and in float32, as far as that is accepted: probes vary both."""
        strided = {i: dense(t) for i, t in example.tensors() if not t.is_contiguous()}
        if strided and self.accepts(candidate := example.but(changes=strided)):
            example = candidate
        if example.dtype in HALF_TYPES and self.accepts(candidate := example.cast(torch.float32)):
            example = candidate
        return example

    def widened(self, example: Example) -> Example:
        """`example` at the highest precision that the operator is known to take."""
        if self.takes_float64:
            return example.cast(torch.float64)
        return example.cast(self.base.dtype) if example.dtype in HALF_TYPES else example

    def truth(self, example: Example) -> Outcome | None:
        """The best answer to be had: the reference's, or else the operator's own in float64."""
        if self.reference is None:
            wide = self.widened(example)
            usable = wide.dtype != example.dtype and not self.is_random
            return self.run(wide) if usable else None
        # Random numbers depend on the dtype that they are drawn in.
        for dtype in () if self.is_random else (torch.float64, torch.float32):
            if epsilon(dtype) < epsilon(example.dtype):
                outcome = self.run(example.cast(dtype), self.reference)
                if not outcome.error:
                    return outcome
        return self.run(example, self.reference)

    @functools.cached_property
    def usual(self) -> Outcome:
        """The operator's results on the base example."""
        return self.run(self.base)

    @functools.cached_property
    def has_own_backward(self) -> bool:
        """Whether any of the backward pass is hand-written, and not derived by autograd."""
        call = self.call(self.base)
        nodes = set(nodes_behind(call.outputs)) - set(call.nodes_before.values())
        return any(isinstance(node, BackwardCFunction) for node in nodes)

    @functools.cached_property
    def _typical(self) -> dict[Key, float]:
        source = self.run(self.base, self.reference) if self.reference is not None else self.usual
        sizes = {key: size(t) / max(t.numel(), 1) ** 0.5 for key, t in source.results.items()}
        top = max((value for key, value in sizes.items() if key.is_gradient), default=0.0)
        # A gradient that should be zero, such as a bias's before a norm, is the others' noise.
        return {key: top if key.is_gradient and v < 1e-4 * top else v for key, v in sizes.items()}

    def tolerance(self, relative: float) -> float:
        """`relative`, or more for an operator that takes only a half type, or rounds to one."""
        coarse = 16 * epsilon(self.base.dtype) if self.base.dtype in HALF_TYPES else 0
        return max(relative, self.least_tolerance, coarse)

    def usual_size(self, key: Key, like: Tensor) -> float:
        """The norm of this result if its elements were as large as they usually are."""
        return self._typical.get(key, 0.0) * like.numel() ** 0.5

    def differing(self, one: Mapping[Key, Tensor], other: Mapping[Key, Tensor]) -> Key | None:
        """The first result on which two runs that should be the same disagree, beyond rounding."""
        for key, expected in other.items():
            tolerance = max(1e-4, 4 * epsilon(expected.dtype)) * bool(epsilon(expected.dtype))
            slack = tolerance * max(size(expected), self.usual_size(key, expected))
            if distance(one.get(key, torch.zeros_like(expected)), expected) > slack:
                return key
        return None

    def name(self, key: Key) -> str:
        """How a sentence about this result begins."""
        if key.is_gradient:
            return f"The gradient of `{self.base.names[key.position]}`"
        if key.position < len(self.output_names):
            return f"`{self.output_names[key.position]}`"
        return "The output" if len(self.usual.has_graph) == 1 else f"Output {key.position}"


_Result = TypeVar("_Result")


def remembered(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Work out `function(runner, *args)` once, and keep it no longer than the runner."""

    @functools.wraps(function)
    def recall(runner: Runner, *args: Any) -> _Result:
        if (function, args) not in runner.memory:
            runner.memory[function, args] = function(runner, *args)
        return runner.memory[function, args]

    return recall
