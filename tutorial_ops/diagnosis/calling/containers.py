"""Find the tensors inside containers, objects and functions, and rebuild arguments with others."""

import contextlib
import copy
import dis
import functools
import itertools
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ...isolation.user_modules import nested_code

_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "triton", "tutorial_ops"}
_MOST_OBJECTS, _MOST_ITEMS = 50_000, 1000
Parts = Iterator[tuple[str, Any]]
Found = list[tuple[str, Any]]


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = None if isinstance(value, type | ModuleType) else object.__getstate__(value)
    ordinary, slots = state if isinstance(state, tuple) else (state, None)
    return {**(ordinary or {}), **(slots or {})}


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _variables(function: FunctionType) -> Parts:
    """What `function` closes over, its defaults, and the globals that it reads."""
    code, scope = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            yield name, cell.cell_contents
    positional = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(positional, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    if not is_library(scope.get("__name__")):
        for step in itertools.chain.from_iterable(map(dis.get_instructions, nested_code(code))):
            if step.opname == "LOAD_GLOBAL" and step.argval in scope:
                yield step.argval, scope[step.argval]


def _data_parts(value: Any, name: str) -> Parts:
    if isinstance(value, Mapping):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from ((f"{name}[{i}]", item) for i, item in enumerate(value))
    else:
        attributes = _attributes(value)
        if isinstance(value, nn.Module):  # whoever finds it asks it for its parameters and buffers
            attributes |= dict.fromkeys(("_parameters", "_buffers", "_modules"))
            attributes |= value.named_children()
        yield from ((f"{name}.{key}", item) for key, item in attributes.items())


def _code_parts(value: Any, name: str) -> Parts:
    if isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, functools.partial):
        yield from ((name, value.func), (f"{name}.args", value.args), *value.keywords.items())
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), (name, value.__func__))
    elif isinstance(value, staticmethod | classmethod):
        yield name, value.__func__
    elif isinstance(value, type):
        for owner in (owner for owner in value.__mro__ if not is_library(owner.__module__)):
            yield from ((f"{owner.__name__}.{key}", v) for key, v in list(vars(owner).items()))
    else:
        yield name, type(value)


def reachable(value: Any, name: str, *, through_code: bool, deepest: int = 24) -> Parts:
    """`value` and the objects in it, each with the name by which it is reached."""
    seen: dict[int, Any] = {}
    waiting = [(name, value, 0)]
    while waiting and len(seen) < _MOST_OBJECTS:
        name, value, depth = waiting.pop()
        if isinstance(value, Tensor):
            yield name, value
            continue
        if isinstance(value, str | int | float | None) or id(value) in seen:
            continue
        if depth > deepest or (callable(value) and not through_code):
            continue
        if str(type(value).__module__).startswith("tutorial_ops.diagnosis.kernels"):
            continue  # it stands in for an extension's function, and leads to the diagnosis itself
        seen[id(value)] = value
        yield name, value
        parts = list(itertools.islice(_data_parts(value, name), _MOST_ITEMS))
        parts += _code_parts(value, name) if through_code else ()
        waiting += [(label, part, depth + 1) for label, part in reversed(parts)]


def held_by(value: Any, name: str, *, through_code: bool, deepest: int = 24) -> Found:
    """The tensors in `value`, each with the name by which it is reached.

    With `through_code`, functions and Modules are searched too, and each Module is listed.
    """
    parts = reachable(value, name, through_code=through_code, deepest=deepest)
    return [(label, part) for label, part in parts if isinstance(part, Tensor | nn.Module)]


def tensors_in(value: Any) -> list[Tensor]:
    leaves = pytree.tree_leaves(value)
    return [tensor for leaf in leaves for _, tensor in held_by(leaf, "", through_code=False)]


def _can_be_rebuilt(value: Any) -> bool:
    """Whether `value` keeps tensors in its attributes, and a copy of it can be given others."""
    if isinstance(value, Tensor | dict | list | tuple) or not tensors_in(value):
        return False
    try:
        return bool(tensors_in(_attributes(value))) and copy.copy(value) is not value
    except Exception:  # whatever its own `__copy__` or `__getattr__` raises
        return False


class Nest:
    """An argument taken apart: tuples, lists, dicts, and dataclasses or other objects."""

    def __init__(self, value: Any, name: str, within: tuple[int, ...] = ()) -> None:
        paths, self._structure = pytree.tree_flatten_with_path(value)
        self.leaves: list[tuple[str, Any]] = []
        self._objects: list[tuple[Any, dict[str, Nest]] | None] = []
        for path, leaf in paths:
            label = name + pytree.keystr(path)
            if id(leaf) in within or not _can_be_rebuilt(leaf):
                self._objects.append(None)
                self.leaves.append((label, leaf))
                continue
            inner = {
                key: Nest(part, f"{label}.{key}", (*within, id(leaf)))
                for key, part in _attributes(leaf).items()
            }
            self._objects.append((leaf, inner))
            self.leaves += [pair for nest in inner.values() for pair in nest.leaves]

    def rebuilt(self, leaves: Iterator[Any]) -> Any:
        """The argument with the next of `leaves` in place of its own."""

        def filled(original: Any, inner: dict[str, Nest]) -> Any:
            clone = copy.copy(original)
            for key, nest in inner.items():
                object.__setattr__(clone, key, nest.rebuilt(leaves))  # it may be frozen
            return clone

        parts = [filled(*opened) if opened else next(leaves) for opened in self._objects]
        return pytree.tree_unflatten(parts, self._structure)
