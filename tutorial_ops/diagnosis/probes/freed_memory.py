"""Does a kernel use the address of a tensor that has been freed?

Freed memory often keeps its values, so this hides until something else is allocated there.
"""

import bisect
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from ..calling.runner import Runner
from ..examples import Example
from ..examples.layouts import REARRANGED
from ..kernels.advice import KERNEL_ADVICE
from ..report import Finding
from ..tensors import dtype_name, is_dense
from ..tracing import OperatorCalls

_ALIGNMENT = 64  # bytes, as from PyTorch's own allocator
_MOST_BYTES = 1 << 22
# With this in each byte, a float is huge. An index is 0, since a wild one would only crash.
_SPOILT = 0x7B
_COPIERS = {"clone": "`contiguous()`, `clone()` or `reshape()`", "_to_copy": "`to`"}


class _KeptMemory(OperatorCalls):
    """No tensor's memory is given back. That of the first `spoilt` is overwritten when they die."""

    def __init__(self, spoilt: int = 0) -> None:
        super().__init__()
        self.makers: list[str] = []  # the operator that made each tensor
        self._spoilt = spoilt
        self._kept: list[np.ndarray] = []

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.run_inside(func, args, kwargs)
        if func.namespace != "aten" or not is_dense(result) or result.device.type != "cpu":
            return result
        storage = result.untyped_storage()
        given = {t.untyped_storage().data_ptr() for t in tree_leaves((args, kwargs)) if is_dense(t)}
        if storage.data_ptr() in given or not 0 < storage.nbytes() <= _MOST_BYTES:
            return result
        self._kept.append(memory := np.empty(storage.nbytes() + _ALIGNMENT, np.uint8))
        lent = memory[-memory.ctypes.data % _ALIGNMENT :][: storage.nbytes()]
        self.makers.append(func.overloadpacket.__name__)
        if len(self.makers) <= self._spoilt:
            weakref.finalize(lent, memory.fill, _SPOILT * result.dtype.is_floating_point)
        moved = torch.from_numpy(lent).untyped_storage().copy_(storage)
        return result.set_(moved, result.storage_offset(), result.shape, result.stride())


def _examples(runner: Runner) -> Iterator[Example]:
    """`contiguous()` and `to()` make a copy only where they have to."""
    base, layout = runner.base, REARRANGED["sliced with a step"]
    yield base
    strided = {i: layout(t) for i, t in base.tensor_arguments() if t.numel() > 1}
    yield base.but("the inputs sliced with a step", strided)
    if base.wanted:
        note = "an incoming gradient sliced with a step"
        yield base.but(note, incoming=lambda i, y: _sliced(base.incoming(i, y)))
    for dtype in (torch.float64, torch.float16):
        yield base.cast(dtype).but(f"{dtype_name(dtype)} inputs")


def _sliced(grad: torch.Tensor | None) -> torch.Tensor | None:
    return grad if grad is None or grad.numel() < 2 else REARRANGED["sliced with a step"](grad)


def dangling_pointers(runner: Runner) -> Iterator[Finding]:
    if not runner.has_foreign_code or runner.base.device.type != "cpu":
        return
    for example in _examples(runner):

        def run(spoilt: int, example: Example = example) -> tuple[Any, list[str]]:
            with runner.quietly(), _KeptMemory(spoilt) as trace:
                return runner.run(example), trace.makers

        kept, makers = run(0)
        if kept.error or not (key := runner.differing(run(len(makers))[0].results, kept.results)):
            continue
        if runner.differing(run(0)[0].results, kept.results):
            continue  # it changes from run to run anyway
        first = bisect.bisect_left(
            range(1, len(makers)),
            True,
            key=lambda count: bool(runner.differing(run(count)[0].results, kept.results)),
        )
        what = (
            f"{runner.name(key)} is computed from freed memory: a tensor that "
            f"{_COPIERS.get(makers[first], f'`{makers[first]}`')} made. Its address was kept, and "
            "the tensor was not."
        )
        is_usual = example is runner.base
        explains = ("wrong-forward", "wrong-gradient", "nonfinite", "not-reentrant") * is_usual
        explains += ("noncontiguous-gradient" if key.is_gradient else "noncontiguous-input",)
        advice = KERNEL_ADVICE["freed"]
        yield Finding("memory-error", what, str(example), explains=explains, advice=advice)
        return
