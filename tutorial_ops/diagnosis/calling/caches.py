"""Find what an operator has kept from earlier calls, and put it back as it was before the first."""

import contextlib
import dis
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, SimpleNamespace
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from .containers import is_library, reachable

_ABSENT: Any = object()
_MAPPINGS = (dict, WeakKeyDictionary, WeakValueDictionary, WeakIdKeyDictionary)
_DATA = (int, str, tuple, type(None), torch.dtype, torch.device, ReferenceType)
Slots = dict[Any, Any]


@dataclass
class _Holder:
    """A dict, a list, an object's attributes or a function's variables."""

    name: str  # with `{}` where a slot's name goes
    read: Callable[[], Slots]
    write: Callable[[Any, Any], None]

    def __post_init__(self) -> None:
        self.at_first = self.read()

    def changes(self, since: Slots) -> Slots:
        """What the slots that have changed hold now."""
        now = self.read()
        slots = {key: now.get(key, _ABSENT) for key in (*now, *since)}
        return {key: value for key, value in slots.items() if value is not since.get(key, _ABSENT)}

    def restore(self, slots: Slots) -> None:
        """Only data is put back, so a kernel that was built on first use stays."""
        for key, value in self.changes(slots).items():
            if value is _ABSENT or isinstance(value, _DATA) or _has_numbers(value):
                self.write(key, slots.get(key, _ABSENT))


def _set_item(mapping: Any, key: Any, value: Any) -> None:
    if value is _ABSENT:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _set_attribute(owner: Any, key: str, value: Any) -> None:
    if value is _ABSENT:
        delattr(owner, key)
    else:
        setattr(owner, key, value)


def _items(name: str, mapping: Any, keep: Callable[[Any], bool] = lambda key: True) -> _Holder:
    def read() -> Slots:
        return {key: value for key, value in list(mapping.items()) if keep(key)}

    return _Holder(name, read, partial(_set_item, mapping))


def _list(name: str, items: list[Any]) -> _Holder:
    def write(index: int, value: Any) -> None:
        items[index : None if value is _ABSENT else index + 1] = [value] * (value is not _ABSENT)

    return _Holder(name, lambda: dict(enumerate(items)), write)


def _cell(name: str, cell: CellType) -> _Holder:
    def read() -> Slots:
        with contextlib.suppress(ValueError):  # the variable has no value yet
            return {"cell_contents": cell.cell_contents}
        return {}

    return _Holder(name, read, partial(_set_attribute, cell))


def _holders(name: str, value: Any) -> Iterator[_Holder]:
    if isinstance(value, _MAPPINGS):
        yield _items(name, value)
    elif isinstance(value, list):
        yield _list(name, value)
    elif isinstance(value, type):
        for owner in (owner for owner in value.__mro__ if not is_library(owner.__module__)):
            read = vars(owner).copy
            yield _Holder(owner.__name__ + ".{}", read, partial(_set_attribute, owner))
    elif isinstance(value, FunctionType):
        if not is_library(value.__module__):
            steps = dis.get_instructions(value)
            assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
            if assigned:
                yield _items("{}", value.__globals__, assigned.__contains__)
            yield from map(_cell, value.__code__.co_freevars, value.__closure__ or ())
            yield _items(value.__name__ + ".{}", vars(value))
    elif isinstance(value, nn.Module):
        yield _items(name + ".{}", vars(value))
        # The buffers that it has now are inputs, which each call is given anew.
        given = {key for key, buffer in value._buffers.items() if buffer is not None}
        yield _items(name + ".{}", value._buffers, lambda key: key not in given)
        for key, parameter in value.named_parameters(recurse=False):
            yield _items(f"{name}.{key}.{{}}", vars(parameter))
    elif isinstance(value, SimpleNamespace | Tensor) or not is_library(type(value).__module__):
        yield _items(name + ".{}", getattr(value, "__dict__", {}))


def _has_numbers(value: Any) -> bool:
    parts = reachable(value, "", through_code=False, deepest=3)
    return isinstance(value, float) or any(isinstance(p, Tensor | np.ndarray) for _, p in parts)


class Caches:
    """Made before the first call, from the operator and its arguments."""

    def __init__(self, *roots: Any) -> None:
        found = [pair for root in roots for pair in reachable(root, "self", through_code=True)]
        found = [(name, v) for name, v in found if "__globals__" not in name]  # a Triton kernel's
        self._holders = [holder for pair in found for holder in _holders(*pair)]
        self._memoised = [(name, v) for name, v in found if hasattr(type(v), "cache_clear")]

    def _memoised_numbers(self) -> list[tuple[str, Any]]:
        """The functions under `functools.cache` that have returned tensors."""
        return [pair for pair in self._memoised if _has_numbers(gc.get_referents(pair[1]))]

    def filled(self) -> str:
        """The name of something that has gained a tensor, an array or a float; or ""."""
        names = [
            (isinstance(value, float), holder.name.replace("{}", key if type(key) is str else ""))
            for holder in self._holders
            for key, value in holder.changes(holder.at_first).items()
            if _has_numbers(value)
        ]
        names += [(False, name) for name, _ in self._memoised_numbers()]
        return min(names, default=(False, ""))[1]

    def empty(self) -> None:
        if self.filled():
            for holder in self._holders:
                holder.restore(holder.at_first)
            for _, function in self._memoised_numbers():
                function.cache_clear()

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """On leaving, the caches hold what they hold now, or nothing."""
        before = [(holder, holder.read()) for holder in self._holders] if self.filled() else []
        try:
            yield
        finally:
            self.empty()
            for holder, slots in before:
                holder.restore(slots)
