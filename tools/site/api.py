"""The API pages: the signature and docstring of every name in an `__all__`."""

import inspect
import re
from types import ModuleType
from typing import Any

import tutorial_ops
from tutorial_ops import course

from .prose import fenced

MODULES = [tutorial_ops, course, course.plots, course.cases]


def _signature(thing: Any) -> str:
    if inspect.isclass(thing) and hasattr(thing, "setup_context"):
        return ""  # a Function is applied, and never constructed
    try:
        signature = inspect.signature(thing)
    except ValueError:
        return ""
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return re.sub(r"<(?:built-in )?function (\w+)[^>]*>", r"\1", text)


def _entry(name: str, thing: Any) -> str:
    kind = "class" if inspect.isclass(thing) else "function"
    text = inspect.cleandoc(thing.__doc__ or "") or fenced(inspect.getsource(thing), "python")
    return f"``````{{py:{kind}}} {name}{_signature(thing)}\n\n{text}\n``````"


def page(module: ModuleType) -> str:
    parts = [f"# `{module.__name__}`", f"```{{py:module}} {module.__name__}\n```", module.__doc__]
    for name in module.__all__:
        thing = getattr(module, name)
        if not inspect.ismodule(thing):
            parts.append(_entry(name, thing))
    return "\n\n".join(map(str, parts))
