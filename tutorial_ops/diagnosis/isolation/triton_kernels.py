"""Pickle a `@triton.jit` function, which holds locks and perhaps code that is loaded on a GPU.

Only the Python function travels. It is decorated again on arrival, so it is compiled or interpreted
as the receiving process does it.
"""

import ast
import importlib
import inspect
import pkgutil
import sys
import textwrap
from typing import Any

_KERNEL_TYPES = {
    ("triton.runtime.jit", "JITFunction"),
    ("triton.runtime.interpreter", "InterpretedFunction"),
}
_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def is_triton_kernel(value: Any) -> bool:
    """Whether `triton.jit` made `value`. Asking does not import Triton."""
    return (type(value).__module__, type(value).__name__) in _KERNEL_TYPES


def _other_globals(function: Any) -> dict[str, Any]:
    """cloudpickle keeps the globals that the bytecode names. Triton reads the source, so it also
    needs those in defaults and annotations, and its interpreter looks for `triton.language`.
    """
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    definition.decorator_list = []
    named = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
    named -= {*function.__code__.co_varnames, *function.__code__.co_names}
    language = sys.modules["triton.language"]
    return {
        name: value
        for name, value in function.__globals__.items()
        if name in named or value is language
    }


def reduce_triton_kernel(kernel: Any) -> tuple[Any, ...]:
    function = kernel.fn
    home, name = function.__module__, function.__name__
    if home != "__main__" and getattr(sys.modules.get(home), name, None) is kernel:
        return pkgutil.resolve_name, (f"{home}:{name}",)

    # Local, so that it is pickled by value and the receiver need not import torch for it.
    def decorate(function: Any, names: dict[str, Any], options: dict[str, Any]) -> Any:
        function.__globals__.update(names)
        return importlib.import_module("triton").jit(function, **options)

    given = getattr(kernel, "kwargs", vars(kernel))
    options = {option: given.get(option) for option in _OPTIONS}
    return decorate, (function, _other_globals(function), options)
