"""Put a sanitized build in the place of each emulated extension that the operator calls.

A build takes as long as the first one did, so none is made until the extension is called.
"""

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, CellType
from typing import Any
from unittest import mock

from torch._ops import OpOverload, OpOverloadPacket
from torch.compiler import is_dynamo_compiling

from ...isolation.pickling import reloaders
from ...isolation.transport import operator_libraries
from ...toolchain import BuildError, inline, registration
from ...toolchain.extension import Extension
from ...toolchain.inline import Loaded
from .launches import Launches


def _rebind(holder: Any, new: Mapping[int, Any], undo: contextlib.ExitStack) -> None:
    """Where `holder` refers to an object whose id is in `new`, make it refer to the new one."""
    if isinstance(holder, CellType):
        undo.callback(setattr, holder, "cell_contents", holder.cell_contents)
        holder.cell_contents = new[id(holder.cell_contents)]
    elif isinstance(holder, functools.partial) and id(holder.func) in new:
        state: Any = holder.__reduce__()[2]
        undo.callback(holder.__setstate__, state)  # type: ignore[attr-defined]
        holder.__setstate__((new[id(holder.func)], *state[1:]))  # type: ignore[attr-defined]
    elif isinstance(names := getattr(holder, "__dict__", holder), dict):
        if "__module__" in names:
            return  # a class's own, whose entries Python has cached
        for name, old in [(name, old) for name, old in names.items() if id(old) in new]:
            undo.callback(names.__setitem__, name, old)
            names[name] = new[id(old)]


class _Swaps:
    def __init__(self, launches: Launches, undo: contextlib.ExitStack) -> None:
        self._launches, self._undo = launches, undo
        self._twins: dict[str, Any] = {}  # by the path of the usual build
        self._known: set[str] = set()  # the paths of the builds that need no more diverting
        self.is_over = False  # the operator may have kept a stand-in, and calls it for ever after

    def _sanitized(self, extension: Extension) -> Any:
        """What `load` would return with `sanitize=True`, or None."""
        try:
            return inline.load_extension(dataclasses.replace(extension, sanitize=True))
        except BuildError:
            reason = f"{extension.name!r} does not build for the sanitizer"
            self._launches.skip("memory-error", f"{reason}: `sanitize=True` says why")
            return None
        finally:
            self._known.update(inline.loaded)

    def _twin(self, loaded: Loaded, arguments: Any) -> Any:
        """The sanitized build for this call, which has now replaced any registered operators."""
        extension, launches = loaded.extension, self._launches
        if extension.sanitize:
            launches.checked.add("CUDA")
            return None
        if not loaded.emulated:
            reason = f"{extension.name!r} runs on the GPU. Load it with `sanitize=True` as well"
            launches.skip("memory-error", reason)
            return None
        if not launches.should_sanitize(arguments):
            return None
        if loaded.path not in self._twins:
            if loaded.path in operator_libraries.values():
                self._undo.callback(reloaders[loaded.path])
            self._twins[loaded.path] = self._sanitized(extension)
        if self._twins[loaded.path]:
            launches.checked.add("CUDA")
        return self._twins[loaded.path]

    def _call(self, loaded: Loaded, name: str, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_usual = self.is_over or is_dynamo_compiling()
        twin = None if is_usual else self._twin(loaded, (args, kwargs))
        return (getattr(twin, name) if twin else usual)(*args, **kwargs)

    def _divert_functions(self, extensions: list[Loaded]) -> None:
        """The operator may hold a function itself, and not look it up in its module."""
        modules = [(loaded, vars(loaded.module)) for loaded in extensions if loaded.module]
        found = [
            (loaded, name, value)
            for loaded, names in modules
            for name, value in names.items()
            if isinstance(value, BuiltinFunctionType)
        ]
        holders = gc.get_referrers(*(value for _, _, value in found)) if found else []
        new = {id(each[2]): functools.partial(self._call, *each) for each in found}
        for holder in (*(names for _, names in modules), *holders):
            _rebind(holder, new, self._undo)

    def _divert_operators(self, extensions: list[Loaded]) -> None:
        owners = {
            namespace: loaded
            for loaded in extensions
            if loaded.path in operator_libraries.values()
            for namespace in registration.namespaces_of(loaded.extension.name) - {"aten"}
        }

        def diverted(usual: Callable[..., Any], name_of: Callable[[Any], str]) -> Any:
            def call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
                name = "" if is_dynamo_compiling() else name_of(operator)
                if loaded := owners.get(name.partition("::")[0]):
                    self._twin(loaded, (args, kwargs))
                return usual(operator, *args, **kwargs)

            return call

        names = {
            OpOverload: lambda op: op._name,
            OpOverloadPacket: lambda op: op._qualified_op_name,
        }
        for kind, name_of in names.items() if owners else ():
            call = diverted(kind.__call__, name_of)
            self._undo.enter_context(mock.patch.object(kind, "__call__", call))

    def divert_new(self) -> bool:
        """Divert the CUDA extensions that have been loaded since, and say if there were any."""
        new = [loaded for path, loaded in inline.loaded.items() if path not in self._known]
        self._known.update(inline.loaded)
        if new := [loaded for loaded in new if loaded.extension.with_cuda]:
            self._divert_functions(new)
            self._divert_operators(new)
        return bool(new)


@contextlib.contextmanager
def sanitizing_extensions(launches: Launches) -> Iterator[Callable[[], bool]]:
    """Gives a function that diverts those that have been loaded since it was last called."""
    with contextlib.ExitStack() as undo:
        swaps = _Swaps(launches, undo)
        undo.callback(setattr, swaps, "is_over", True)
        yield swaps.divert_new
