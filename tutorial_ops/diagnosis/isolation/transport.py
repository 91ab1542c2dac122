"""Carry a job, with the notebook's functions and built extensions in it, to a fresh interpreter."""

import functools
import gc
import importlib.machinery
import importlib.util
import io
import linecache
import marshal
import os
import pickle
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

from ... import _loaded
from .triton_kernels import is_triton_kernel, reduce_triton_kernel


def _load_extension(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot load the extension at {path}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_library(path: str) -> None:
    torch.ops.load_library(path)


def _is_built_extension(module: ModuleType) -> bool:
    """A compiled module that was loaded by its path, so that `import` would not find it."""
    spec = getattr(module, "__spec__", None)
    if spec is None or not isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
        return False
    folder = os.path.dirname(spec.origin)
    parent = sys.modules.get(spec.parent)
    return folder not in (getattr(parent, "__path__", ()) if spec.parent else sys.path)


def _owner(function: BuiltinFunctionType) -> ModuleType | None:
    """The built extension that `function` belongs to. pybind11 keeps no link back to it."""
    modules = (item for item in gc.get_objects() if type(item) is ModuleType)
    owners = (m for m in modules if vars(m).get(function.__name__) is function)
    return next(filter(_is_built_extension, owners), None)


def _operator(namespace: str, name: str, overload: str | None) -> Any:
    packet = getattr(getattr(torch.ops, namespace), name)
    return packet if overload is None else getattr(packet, overload)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # cloudpickle would drop the file name, and so the source
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, FunctionType) and obj.__globals__.get("__name__") == "__main__":
            # The copy of the notebook's globals must not be called __main__. torch.compile would
            # look for them in the worker's module of that name.
            self.globals_ref.setdefault(id(obj.__globals__), {"__package__": None})
        if is_triton_kernel(obj):
            return reduce_triton_kernel(obj)
        if obj is torch.ops:
            return getattr, (torch, "ops")
        if isinstance(obj, torch._ops._OpNamespace):
            return getattr, (torch.ops, obj.name)
        if isinstance(obj, torch._ops.OpOverloadPacket):
            return _operator, (*obj._qualified_op_name.split("::"), None)
        if isinstance(obj, torch._ops.OpOverload):
            return _operator, (*obj._schema.name.split("::"), obj._overloadname)
        if isinstance(obj, ModuleType) and _is_built_extension(obj) and obj.__spec__:
            if reload := _loaded.reloaders.get(str(obj.__spec__.origin)):
                return reload, ()
            return _load_extension, (obj.__spec__.name, obj.__spec__.origin)
        if isinstance(obj, BuiltinFunctionType):
            importable = getattr(sys.modules.get(obj.__module__), obj.__name__, None) is obj
            if not importable and obj.__module__ != "torch" and (owner := _owner(obj)):
                return getattr, (owner, obj.__name__)
        return super().reducer_override(obj)


def dumps(value: Any) -> bytes:
    """A pickle of `value` that holds the notebook's functions themselves, not their names."""
    payload = io.BytesIO()
    _Pickler(payload).dump(value)
    return payload.getvalue()


def notebook_cells() -> dict[str, Any]:
    """A notebook's cells exist only in `linecache`. Tracebacks and Triton read them there."""
    entries = list(linecache.cache.items())
    cells = {name: entry for name, entry in entries if len(entry) == 4 and entry[1] is None}
    # IPython 7 dates its cells, and linecache forgets a dated entry that has no file.
    for name, (size, _, lines, path) in getattr(linecache, "_ipython_cache", {}).items():
        cells[name] = size, None, lines, path
    return cells


def pack(job: Any) -> bytes:
    """`job`, and the parts of this process's state that it may rely on."""
    others = sorted(torch.ops.loaded_libraries - set(_loaded.reloaders))
    libraries = [
        *(functools.partial(_load_library, path) for path in others),
        *(_loaded.reloaders[path] for path in _loaded.operator_libraries.values()),
    ]
    state = (os.getcwd(), sys.path, libraries, torch.get_default_dtype())
    return pickle.dumps((*state, notebook_cells(), dumps(job)))


def unpack(data: bytes) -> Any:
    folder, sys.path[:], libraries, dtype, cells, payload = pickle.loads(data)
    os.chdir(folder)
    for load in libraries:
        load()
    torch.set_default_dtype(dtype)
    linecache.cache.update(cells)
    return pickle.loads(payload)
