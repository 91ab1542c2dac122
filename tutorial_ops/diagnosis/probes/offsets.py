"""Does an offset wrap round in 32 bits?

Most kernels count in 32 bits, and are right until they work through 2**31 elements. That is only
mentioned. It is a fault if a small piece of work goes wrong: on a few rows cut from a huge tensor,
or picked from a huge table. Those can be tried, since memory that nobody touches costs nothing.
"""

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..advice import in_brief
from ..calling.runner import Runner, Untried, kernel_failure
from ..calling.usable_sizes import extents
from ..examples import Example
from ..examples.huge import after_rows_of_zeros, with_rows_far_apart
from ..examples.shapes import resized
from ..memory_errors import kind_of, memory_error_in
from ..report import Finding
from ..tensors import is_dense
from ..tracing import OperatorCalls

_FEWEST_ROWS = 5
_MOST_ROWS = 128  # the emulator copies megabytes for each
_MOST_TENSORS = 6
_MOST_ELEMENTS = 1 << 26


class _SmallWorkOnly(OperatorCalls):
    """Stops an operator that would read or make a whole huge tensor."""

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shapes = [arg.shape if is_dense(arg) else arg for arg in args]
        sizes = (s for s in shapes if isinstance(s, list | tuple) and {*map(type, s)} == {int})
        name = func.overloadpacket.__name__
        takes_part = name in ("index", "index_select", "embedding") or name.startswith("new_")
        is_huge = any(math.prod(size) > _MOST_ELEMENTS for size in list(sizes)[takes_part:])
        if is_huge and func.namespace == "aten" and not func.is_view:
            raise MemoryError(f"`{name}` would work on the whole of it")
        return self.run_inside(func, args, kwargs)


def _wrap_in(runner: Runner, example: Example, *, backward: bool) -> BaseException | None:
    try:
        with runner.quietly(), _SmallWorkOnly():
            call = runner.call(example)
            if backward:
                call.backward()
    except Exception as error:
        if (fault := memory_error_in(error)) and kind_of(fault) == "index-overflow":
            return fault
        runner.skip("index-overflow", f"it does not run with {example.note} ({in_brief(error)})")
    return None


def _with_enough_rows(runner: Runner, position: int) -> Example:
    base = runner.base
    if len(base.values[position]) < _FEWEST_ROWS:
        for extent in (group[0] for group in extents(runner) if (position, 0) in group[0].axes):
            if runner.accepts(grown := resized(base, {extent: _FEWEST_ROWS})):
                return grown
    return base


def _rows_far_apart(runner: Runner, matrices: list[int]) -> Iterator[Finding]:
    for i in matrices:
        near = _with_enough_rows(runner, i)
        if "CUDA" in runner.launches.checked and near.values[i][..., 0].numel() > _MOST_ROWS:
            runner.skip("index-overflow", f"`{near.names[i]}` has too many rows to spread out")
            continue
        with with_rows_far_apart(near.values[i]) as view:
            far = near.but(f"`{near.names[i]}` cut from a tensor of 2**32 elements", {i: view})
            fault = _wrap_in(runner, far, backward=True)
        # No real tile has its own rows so far apart.
        if fault and runner.launches.wrapped_in_first_program:
            reason = f"the offsets within one tile of `{near.names[i]}` have only 32 bits"
            runner.skip("index-overflow", reason)
        elif fault:
            yield replace(kernel_failure(fault, far), cause="")


def _picks_rows(runner: Runner, indices: int, tables: list[int]) -> bool:
    """Whether nothing changes if the tables begin with more rows, and the indices skip those."""
    base = runner.base.but(wanted=())
    changes = {i: torch.cat([torch.zeros_like(base.values[i]), base.values[i]]) for i in tables}
    changes[indices] = _moved(base.values[indices], len(base.values[tables[0]]))
    with runner.quietly():
        if not runner.accepts(longer := base.but(changes=changes)):
            return False
        before, after = runner.forward(base).results, runner.forward(longer).results
    ends = {key: t[-len(before[key]) :] if t.dim() else t for key, t in after.items()}
    return not runner.differing(ends, before)


def _moved(indices: Tensor, rows: int) -> Tensor:
    return torch.where(indices < 0, indices, indices + rows)  # a negative one marks padding


def _rows_of_a_huge_table(runner: Runner, matrices: list[int]) -> Iterator[Finding]:
    base = runner.base
    by_shape: dict[torch.Size, list[int]] = {}
    for i in matrices:  # such as the keys and the values of a cache
        by_shape.setdefault(base.values[i].shape, []).append(i)
    for i, indices in base.tensor_arguments():
        if indices.dtype not in (torch.int32, torch.int64) or not indices.numel():
            continue
        for shape, alike in by_shape.items():
            width = math.prod(shape[1:])
            options = [] if i in alike else dict.fromkeys([tuple(alike), *zip(alike)])
            if width < 2 or indices.max() >= shape[0]:
                continue
            if not (tables := next((t for t in options if _picks_rows(runner, i, [*t])), None)):
                continue
            rows = 5 * 2**29 // width
            with contextlib.ExitStack() as stack:
                changes = {
                    at: stack.enter_context(after_rows_of_zeros(base.values[at], rows))
                    for at in tables
                }
                changes[i] = _moved(indices, rows)
                note = (
                    f"`{base.names[i]}` picking the last rows of a huge `{base.names[tables[0]]}`"
                )
                example = base.but(note, changes, wanted=())
                if fault := _wrap_in(runner, example, backward=False):
                    yield kernel_failure(fault, example)


def wrapping_offsets(runner: Runner) -> Iterator[Finding]:
    launches = runner.launches
    if not (launches.checked and launches.sanitizes_cuda):
        return
    if sys.platform != "linux" or runner.base.device.type != "cpu":
        raise Untried("huge tensors are tried only on a CPU, under Linux")
    matrices = [i for i, t in runner.base.tensor_arguments() if t.dim() > 1 and t.numel()]
    with launches.using(has_huge_tensor=True):
        for trials in (_rows_of_a_huge_table, _rows_far_apart):
            if found := list(trials(runner, matrices[:_MOST_TENSORS])):
                yield found[0]
                return
    if line := launches.narrow_offset.partition(":\n")[0]:
        reason = f"the offset at {line} has 32 bits, so its tensor must stay below 2**31 elements"
        runner.skip("index-overflow", reason)
