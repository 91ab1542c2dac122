"""Find the tensors that a learner's cell makes once, outside any function, and on the CPU.

Without a GPU, `.to(device)` leaves no mark on a tensor, so only the cell's text can tell.
"""

import ast
import linecache
from collections import Counter
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import Tensor

_KNOWN = {"torch", "F", "nn", "np", "numpy", "math", "range", "float", "int", "list"}


def _names_no_device(value: ast.expr, known: set[str]) -> bool:
    return not any(
        (isinstance(node, ast.Name) and node.id not in known)
        or (isinstance(node, ast.Attribute) and node.attr in ("cuda", "accelerator"))
        or (isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value != "cpu")
        for node in ast.walk(value)
    )


def _constants(
    body: list[ast.stmt], values: Mapping[str, Any], known: set[str], set_once: set[str]
) -> Iterator[tuple[str, int, Tensor]]:
    for statement in body:
        match statement:
            case ast.ClassDef(name=name) if isinstance(values.get(name), type):
                yield from _constants(statement.body, vars(values[name]), set(known), set_once)
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if name in set_once and _names_no_device(value, known):
                if not isinstance(values.get(name), torch.device):  # it may be the notebook's own
                    known.add(name)
                if isinstance(values.get(name), Tensor):
                    yield name, statement.lineno, values[name]


def constants_on_cpu(frame: FrameType) -> list[tuple[str, int, Tensor]]:
    """The name, the line and the value of each such tensor in the cell that `frame` comes from."""
    text = "".join(linecache.getlines(frame.f_code.co_filename))
    try:
        cell = ast.parse(text)
    except SyntaxError:  # it has one of IPython's own commands
        return []
    if "set_default_device" in text:
        return []
    stores = Counter(
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(cell)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    set_once = {name for name, count in stores.items() if count == 1}
    return list(_constants(cell.body, frame.f_globals, set(_KNOWN), set_once))
