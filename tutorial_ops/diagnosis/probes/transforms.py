"""Are `jvp` and `vmap` right? An operator that raises under them has no fault."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..calling.containers import tensors_in
from ..calling.runner import Runner
from ..comparison.finite_differences import Direction, products, random_direction
from ..comparison.mistakes import how_it_differs
from ..examples import Around, Example, random_incoming
from ..examples.values import MOST_VARIED, nudged
from ..kinds import ADVICE
from ..report import Finding
from ..tensors import epsilon, is_inexact, nodes_behind, percent, size


def _tangents(along: Direction) -> Around:
    def around(call: Callable[..., Any], arguments: list[Any], state: object) -> list[Tensor]:
        with forward_ad.dual_level() as level:
            # `make_dual` would first compile decompositions, which only a few backwards need.
            duals = [
                torch._make_dual(a, along[i].to(a.dtype, copy=True), level=level)
                if i in along
                else a
                for i, a in enumerate(arguments)
            ]
            pairs = [forward_ad.unpack_dual(y) for y in tensors_in(call(*duals))]
            return [torch.zeros_like(y) if t is None else t.clone() for y, t in pairs]

    return around


def _is_smooth(runner: Runner, example: Example, along: Direction, slope: Tensor) -> bool:
    """Whether backward's `slope` is the true one, and no surrogate's or kink's."""
    step = 1e-5 if example.dtype == torch.float64 else 3e-3
    ends = []
    for signed in (step, -step):
        moved = {i: example.values[i] + signed * v for i, v in along.items()}
        moved = {i: t.to(example.values[i].dtype) for i, t in moved.items()}
        ends.append(_weighted(runner, runner.forward(example.but(changes=moved)).outputs))
    if ends[0].shape != ends[1].shape:
        return False
    return abs(float((ends[0] - ends[1]).sum() / (2 * step) - slope.sum())) < 0.01 * size(slope)


def _weighted(runner: Runner, outputs: list[Tensor]) -> Tensor:
    pairs = enumerate(zip(outputs, runner.usual.has_graph, strict=False))
    return products((random_incoming(i, y), y) for i, (y, has_graph) in pairs if has_graph)


def forward_mode(runner: Runner) -> Iterator[Finding]:
    """For any g and v, g·(Jv) from `jvp` must equal (gJ)·v from backward."""
    if runner.usual.error or runner.base_fault or not any(runner.usual.has_graph):
        return
    base = runner.widened(runner.base)
    positions = [i for i in base.wanted if i < base.arguments][:MOST_VARIED]
    gradients = {k.position: t for k, t in runner.run(base).results.items() if k.is_gradient}
    for group in [[i] for i in positions] + [positions] * (len(positions) > 1):
        along = random_direction(base, group, seed=4)
        names = " and ".join(f"`{base.names[i]}`" for i in group)
        example = base.but(f"a tangent for {names}", around=_tangents(along), wanted=())
        with runner.afresh():
            outcome = runner.forward(example)
        known = [(gradients[i], v) for i, v in along.items() if i in gradients]
        if outcome.error or not known:
            continue
        claimed, right = _weighted(runner, outcome.outputs), products(known)
        gap, scale = abs(float(claimed.sum() - right.sum())), max(size(claimed), size(right))
        tolerance = runner.tolerance(max(1e-3, 100 * epsilon(base.dtype)))
        if not gap > tolerance * scale + 1e-7 or not _is_smooth(runner, base, along, right):
            continue
        nodes = nodes_behind(runner.call(base).outputs)
        is_registered = any("GeneratedBackwardFor" in node.name() for node in nodes)
        # A tangent that is wholly lost is PyTorch's doing. Beside another path it looks plausible.
        if is_registered and (not size(claimed) or len(group) > 1):
            runner.skip("wrong-transform", "PyTorch's `jvp` gives zeros for a registered operator")
            continue
        how = f"off by about {percent(gap / scale)}" if size(claimed) else "zero or missing"
        what = f"In forward mode the output's tangent is {how}, and nothing is raised."
        yield Finding("wrong-transform", f"{what} Backward is right.", str(example))
        return


def _mapped(base: Example, dims: dict[int, int], count: int, by_loop: bool) -> Around:
    """A call on `count` samples, which the arguments in `dims` hold along those dimensions."""
    samples = [nudged(base, 0.3, seed).values for seed in range(count)]

    def around(call: Callable[..., Any], arguments: list[Any], state: object) -> list[Tensor]:
        def one(*tensors: Tensor) -> list[Tensor]:
            own = dict(zip(dims, tensors, strict=True))
            return tensors_in(call(*(own.get(i, a) for i, a in enumerate(arguments))))

        rows = [[arguments[i] + (s[i] - base.values[i]) for i in dims] for s in samples]
        if by_loop:
            return [torch.stack(ys) for ys in zip(*(one(*row) for row in rows), strict=True)]
        columns = zip(zip(*rows, strict=True), dims.values(), strict=True)
        return torch.vmap(one, tuple(dims.values()))(*(torch.stack(c, d) for c, d in columns))

    return around


def _batchings(base: Example) -> Iterator[tuple[dict[int, int], int]]:
    """A misplaced batch goes unnoticed only where it is as long as the dimension in its place."""
    tensors = {i: t for i, t in base.tensor_arguments() if i in base.varied and is_inexact(t)}
    groups = [list(tensors)] * (len(tensors) > 1) + [[i] for i in tensors][:3]
    for group in groups:
        first = tensors[group[0]]
        for count in dict.fromkeys(n for n in (2, *first.shape[:1], *first.shape[-1:]) if n <= 16):
            yield dict.fromkeys(group, 0), max(count, 2)
            if first.dim():
                yield {i: tensors[i].dim() for i in group}, max(count, 2)


def batching(runner: Runner) -> Iterator[Finding]:
    base = runner.base
    if runner.usual.error or runner.base_fault or runner.is_random:
        return
    if runner.found & {"noncontiguous-input", "not-reentrant", "mutates-input", "stale-state"}:
        return
    if base.wanted and not runner.has_own_backward and not runner.calls_registered:
        return  # the rules are all PyTorch's own
    for dims, count in _batchings(base):
        listed = ", ".join(f"dimension {dim} of `{base.names[i]}`" for i, dim in dims.items())
        example = base.but(f"`vmap` over {count} samples, stacked as {listed}")
        with runner.afresh():
            actual = runner.run(example.but(around=_mapped(base, dims, count, by_loop=False)))
            if actual.forward_error:
                continue
            looped = runner.run(example.but(around=_mapped(base, dims, count, by_loop=True)))
        expected = {k: t for k, t in looped.results.items() if not (k.is_gradient and actual.error)}
        if looped.error or (key := runner.differing(actual.results, expected)) is None:
            continue
        mistake = how_it_differs(actual.results.get(key), expected[key])
        what = f"`vmap` silently differs from a loop. {runner.name(key)} {mistake}."
        yield Finding("wrong-transform", what, str(example), advice=ADVICE["vmap"])
        return
