"""Check each address that a Triton kernel uses, for overruns and for races between programs.

The kernel works on the tensors themselves. The top bits of each pointer that it is given hold the
argument's number, so a stray address still says which tensor it came from.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from triton.runtime.interpreter import TensorHandle

from ....toolchain import KernelError

_TAG = 52  # the lowest bit of an argument's number. No real address has as many.
_MOST_WATCHED = 1 << 24  # elements of one storage, beyond which races are not looked for
_SEVERAL = -1


@dataclass(frozen=True)
class _Argument:
    name: str
    first: int  # the address of its first element
    item_size: int
    span: int  # in elements
    start: int  # of its storage, all of which a kernel may use
    end: int


class _History:
    """For each element of a storage, the program that has stored it and the one that loaded it."""

    def __init__(self, argument: _Argument) -> None:
        self.item_size = argument.item_size
        count = (argument.end - argument.start) // self.item_size + 1
        self.writer, self.reader = np.zeros(count, np.int32), np.zeros(count, np.int32)


class Accesses:
    """Those of one launch."""

    def __init__(self, kernel: str, grid: tuple[int, ...]) -> None:
        self._kernel, self._grid = kernel, grid
        self._arguments: dict[int, _Argument] = {}
        self._histories: dict[int, _History] = {}
        self._program, self._place = 0, (0, 0, 0)  # programs are numbered from 1
        # After an atomic, a program may hold a lock or know that it is the last. We do not judge.
        self.may_be_ordered = False
        self.wrap = ""  # the latest 32-bit result of this program that wrapped round, in words

    @property
    def has_huge_tensor(self) -> bool:
        return any(argument.span >= 2**31 for argument in self._arguments.values())

    def pointer_to(self, name: str, tensor: Tensor) -> int:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((n - 1) * step for n, step in steps) if tensor.numel() else 0
        first, storage, number = tensor.data_ptr(), tensor.untyped_storage(), len(self._arguments)
        start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        self._arguments[number + 1] = _Argument(name, first, tensor.itemsize, span, start, end)
        return first + ((number + 1) << _TAG)

    def begin(self, place: tuple[int, int, int]) -> None:
        self._program, self._place = self._program + 1, place
        self.may_be_ordered, self.wrap = False, ""

    def _fault(self, kind: str, what: str) -> KernelError:
        place = self._place[: len(self._grid)] if len(self._grid) > 1 else self._place[0]
        return KernelError(f"{kind} in {self._kernel}: program {place} {what}", kind)

    def _require_inside(self, argument: _Argument, addresses: np.ndarray, verb: str) -> None:
        outside = (addresses < argument.start) | (addresses >= argument.end)
        if not outside.any():
            return
        offset = (int(addresses[outside][0]) - argument.first) // argument.item_size
        what = f"{verb} `{argument.name} + {offset}`"
        if self.wrap and offset % 2**32 < argument.span:
            raise self._fault(
                "index-overflow", f"{what}, in place of {offset % 2**32}. {self.wrap}"
            )
        spans = f"{argument.name} spans {argument.span} element{'s' * (argument.span != 1)}"
        raise self._fault("out-of-bounds", f"{what}, but {spans}.")

    def _by_tensor(self, tags: np.ndarray, verb: str) -> Iterator[tuple[_Argument, Any]]:
        """Each tensor that these numbers name, and an index that picks out its addresses."""
        is_one = tags.min() == tags.max()
        for tag in tags[:1].tolist() if is_one else np.unique(tags).tolist():
            if tag in self._arguments:
                yield self._arguments[tag], slice(None) if is_one else tags == tag
            elif tag:  # 0 is a pointer that the kernel has loaded from a table
                raise self._fault("out-of-bounds", f"{verb} an address far from every tensor.")

    def check(
        self, pointers: Any, mask: Any, verb: str, values: Any = None, load: Any = None
    ) -> Any:
        """The real pointers, if the access is sound.

        For a store, `values` are what it stores, and `load(pointers)` gives what they replace.
        """
        tagged = pointers.data.astype(np.int64)
        tags = (tagged + (1 << (_TAG - 1))) >> _TAG
        addresses = tagged - (tags << _TAG)
        real = TensorHandle(addresses.astype(np.uint64), pointers.dtype)
        active = np.broadcast_to(mask, addresses.shape).astype(bool)
        if not active.any():
            return real
        used = addresses[active]
        for argument, own in (found := list(self._by_tensor(tags[active], verb))):
            self._require_inside(argument, used[own], verb)
        for argument, own in found:
            changes = None
            if values is not None:
                stored = np.broadcast_to(values, active.shape)[active][own]
                self._require_one_value(argument, used[own], stored)
                changes = _differ(stored, load(real)[active][own])
            self._require_order(argument, used[own], verb, changes)
        return real

    def _race(self, argument: _Argument, address: int, verb: str, why: str) -> KernelError:
        offset = (int(address) - argument.first) // argument.item_size
        return self._fault("race", f"{verb} `{argument.name} + {offset}`{why}")

    def _require_one_value(self, argument: _Argument, used: np.ndarray, stored: np.ndarray) -> None:
        if (used[1:] > used[:-1]).all():
            return
        _, first, group = np.unique(used, return_index=True, return_inverse=True)
        if (clash := _differ(stored, stored[first][group])).any():
            why = " from several elements of a tile, with different values. Any of them can win."
            raise self._race(argument, used[clash][0], "stores to", why)

    def _require_order(
        self, argument: _Argument, used: np.ndarray, verb: str, changes: np.ndarray | None
    ) -> None:
        is_large = argument.end - argument.start > _MOST_WATCHED * argument.item_size
        if self.may_be_ordered or is_large or math.prod(self._grid) == 1:
            return
        if argument.start not in self._histories:
            self._histories[argument.start] = _History(argument)
        history, me = self._histories[argument.start], self._program
        cells = (used - argument.start) // history.item_size
        writers, readers = history.writer[cells], history.reader[cells]
        written, read = (writers != 0) & (writers != me), (readers != 0) & (readers != me)
        # To store the value that is there already is harmless.
        clashes = {"stores to": written}
        if changes is not None:
            clashes = {"stores to": written & changes, "loads": read & changes}
            history.writer[cells] = me
        elif verb == "loads from":
            history.reader[cells] = np.where(read, _SEVERAL, me)
        for other, clash in clashes.items():
            if clash.any():
                why = f", which another program {other}. A GPU runs them in any order."
                raise self._race(argument, used[clash][0], verb, why)


def _differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one != other) & ((one == one) | (other == other))  # NaN is as good as NaN
