"""Watch, or steer, the PyTorch operators that a piece of code calls."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..isolation.locations import is_users
from .tensors import HALF_TYPES, all_finite, distance, identical, is_dense, size

_ALLOCATORS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_BLANKS = {*_ALLOCATORS, "zeros", "zeros_like", "new_zeros", "full", "full_like", "clone"}
_PYTORCHS = {"aten", "prim", "prims", "profiler", "quantized", "mkldnn", "c10d", "_c10d_functional"}
# Whoever calls one of these has chosen the dtype that it adds up in.
ACCUMULATORS = ("index_add", "index_put", "index_reduce", "scatter", "put", "cumsum")
# In operator calls. Nothing that returns in time when it is not watched makes as many as the last.
_PULSES = range(500, 5_000_000, 500)


def is_registered(func: Any) -> bool:
    """Whether this operator was added through `torch.library`, and is none of PyTorch's own."""
    return func.namespace not in _PYTORCHS


def _tensors(nest: Any) -> list[Tensor]:
    return [nest] if is_dense(nest) else [leaf for leaf in tree_leaves(nest) if is_dense(leaf)]


class OperatorCalls(TorchDispatchMode):
    """Inside `with OperatorCalls() as calls`, `calls.names` grows: "mul", "gelu_backward", ...

    It listens at the dispatcher, so it also hears calls made by autograd and from C++.
    """

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.dtypes: set[torch.dtype] = set()
        self.any_registered = False
        self.largest = 0  # elements in any one result
        self.pulse: Callable[[], None] = lambda: None  # is told now and then that calls go on

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first call imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self.names.append(func.overloadpacket.__name__)
        self.any_registered |= is_registered(func)
        if len(self.names) in _PULSES:
            self.pulse()
        result = self.run(func, args, kwargs or {})
        for tensor in _tensors(result):
            self.dtypes.add(tensor.dtype)
            self.largest = max(self.largest, tensor.numel())
            self.made(self.names[-1], tensor)
        return result

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def run_inside(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Like `run` for CPU tensors, but the calls in a registered operator are heard too."""
        cpu = torch.DispatchKey.CPU
        keys = cpu, torch.DispatchKey.CompositeExplicitAutograd
        if not (is_registered(func) and any(map(func.has_kernel_for_dispatch_key, keys))):
            return func(*args, **kwargs)
        with self:
            return func.redispatch(torch.DispatchKeySet(cpu), *args, **kwargs)

    def made(self, name: str, tensor: Tensor) -> None:
        """The operator `name` has returned `tensor`."""


def current_watcher() -> OperatorCalls | None:
    mode = _get_current_dispatch_mode()
    return mode if isinstance(mode, OperatorCalls) else None


class ZeroedMemory(OperatorCalls):
    """`empty` and its relatives return zeros."""

    def made(self, name: str, tensor: Tensor) -> None:
        if name in _ALLOCATORS:
            tensor.zero_()


class FirstOverflow(OperatorCalls):
    """`culprit` is the operator that made the first result that is not finite, if one did.

    One that was handed such a value only passed it on. `from_outside` says that the value was a
    NaN that no operator had made, so that it came from a kernel or from NumPy.
    """

    culprit, from_outside = "", False
    _settled, _all_finite_so_far = False, True

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if self._settled or func.is_view or name in _ALLOCATORS:
            return func(*args, **kwargs)
        read = (args[1:] if name == "copy_" else args, [v for k, v in kwargs.items() if k != "out"])
        tainted = [tensor for tensor in _tensors(read) if not all_finite(tensor)]
        asked_for = any(isinstance(v, float) and not math.isfinite(v) for v in tree_leaves(read))
        result = func(*args, **kwargs)
        if all(map(all_finite, _tensors(result))):
            return result
        if not tainted and not asked_for:
            self.culprit, self._settled = name, True
        elif tainted and not func._schema.is_mutable:  # which may be filling an `empty` tensor
            self._settled = True
            self.from_outside = self._all_finite_so_far and any(t.isnan().any() for t in tainted)
        self._all_finite_so_far = False
        return result


class ForeignWrites(OperatorCalls):
    """Notices code that fills a tensor and is not one of PyTorch's own operators."""

    def __init__(self) -> None:
        super().__init__()
        self._blank: dict[StorageWeakRef, tuple[Tensor, Tensor]] = {}  # each with a copy

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        # Batch norm's schema does not declare that it updates the running statistics.
        if func._schema.is_mutable or "batch_norm" in func.overloadpacket.__name__:
            for tensor in _tensors((args, kwargs)):
                self._blank.pop(StorageWeakRef(tensor.untyped_storage()), None)
        elif func.overloadpacket.__name__ in _BLANKS and is_dense(result):
            self._blank[StorageWeakRef(result.untyped_storage())] = result, result.clone()
        return result

    def seen(self) -> bool:
        return self.any_registered or not all(identical(*pair) for pair in self._blank.values())


class IdealKernels(OperatorCalls):
    """Each of PyTorch's kernels computes in float32, and rounds only its result.

    `culprit` is the one that this improved most.
    """

    culprit, _improvement = "", 0.0

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = func(*args, **kwargs), func.overloadpacket.__name__
        is_plain = func.namespace == "aten" and not any(r.alias_info for r in func._schema.returns)
        if not is_plain or name in _ALLOCATORS or name.startswith(ACCUMULATORS):
            return result
        if not any(tensor.dtype in HALF_TYPES for tensor in _tensors(args)):
            return result
        wide = tree_map_only(Tensor, lambda t: t.float() if t.dtype in HALF_TYPES else t, args)
        with contextlib.suppress(RuntimeError, ValueError):  # its other arguments may name a dtype
            for ours, ideal in zip(_tensors(result), _tensors(func(*wide, **kwargs)), strict=True):
                ideal = ideal.to(ours.dtype)
                if (error := distance(ours, ideal) / (size(ideal) or 1)) > self._improvement:
                    self.culprit, self._improvement = name, error
                ours.copy_(ideal)
        return result


class Allocations(OperatorCalls):
    """Follows the memory that operators allocate, wherever the tensors are then kept."""

    def __init__(self) -> None:
        super().__init__()
        self._living: list[tuple[StorageWeakRef, int]] = []
        self.peak = 0  # the most bytes that were alive at once
        self.biggest = (0, torch.Size())  # the bytes and the shape of one allocation

    def alive(self) -> int:
        """The bytes that were allocated inside the block and are still held."""
        self._living = [(memory, held) for memory, held in self._living if not memory.expired()]
        return sum(held for _, held in self._living)

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = {StorageWeakRef(t.untyped_storage()) for t in _tensors((args, kwargs))}
        result = func(*args, **kwargs)
        for tensor in _tensors(result):
            storage = tensor.untyped_storage()
            if (memory := StorageWeakRef(storage)) not in given:  # neither a view nor in place
                self._living.append((memory, storage.nbytes()))
                self.biggest = max(self.biggest, (storage.nbytes(), tensor.shape))
        self.peak = max(self.peak, self.alive())
        return result


@contextlib.contextmanager
def lines_run() -> Iterator[dict[tuple[str, int, str], int]]:
    """Count how often each of the user's lines runs, under (file, line, function)."""
    counts: dict[tuple[str, int, str], int] = {}

    def count(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            place = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
            counts[place] = counts.get(place, 0) + 1
        return count

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count if is_users(frame.f_code.co_filename) else None)
    try:
        yield counts
    finally:
        sys.settrace(before)
