"""Find the tensors that a learner's notebook makes once, outside any function, and on the CPU.

Without a GPU, `.to(device)` leaves no mark on a tensor, so only the cells' text can tell. Nothing
records which cell ran last. So a tensor counts only if no order of the cells would have moved it.
"""

import ast
import functools
import linecache
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....isolation.transport import notebook_cells

_KNOWN = {"torch", "F", "nn", "np", "numpy", "math", "range", "float", "int", "list"}


class Constant(NamedTuple):
    name: str
    cell: str
    line: int
    tensor: Tensor


@functools.cache
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # it has one of IPython's own commands
        return ast.Module([], [])


@functools.cache
def _stores(tree: ast.AST) -> Counter[str]:
    return Counter(
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    )


def _names_no_device(value: ast.expr, known: set[str]) -> bool:
    return not any(
        (isinstance(node, ast.Name) and node.id not in known)
        or (isinstance(node, ast.Attribute) and node.attr in ("cuda", "accelerator"))
        or (isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value != "cpu")
        for node in ast.walk(value)
    )


def _constants(
    cell: str, body: list[ast.stmt], values: Mapping[str, Any], known: set[str], set_once: set[str]
) -> Iterator[Constant]:
    for statement in body:
        match statement:
            case ast.ClassDef(name=name) if isinstance(values.get(name), type):
                yield from _constants(
                    cell, statement.body, vars(values[name]), set(known), set_once
                )
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if name in set_once and _names_no_device(value, known):
                if not isinstance(values.get(name), torch.device):  # it may be the notebook's own
                    known.add(name)
                if isinstance(values.get(name), Tensor):
                    yield Constant(name, cell, statement.lineno, values[name])


def _made_in(cell: str, text: str, values: Mapping[str, Any]) -> list[Constant]:
    set_once = {name for name, count in _stores(_parsed(text)).items() if count == 1}
    numbers = {name for name, value in values.items() if isinstance(value, int | float)}
    return list(_constants(cell, _parsed(text).body, values, _KNOWN | numbers, set_once))


def _may_set(text: str, name: str) -> bool:
    tree = _parsed(text)
    if not tree.body or re.search(rf"\b(global|import)\b.*\b{name}\b|\b{name}\.data\b", text):
        return bool(re.search(rf"\b{name}\b", text))
    return any(name in _stores(part) for part in tree.body if not isinstance(part, ast.FunctionDef))


def _moves(text: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}(\.data)? *= *(\w+\.)?{name}\b", text))


def constants_on_cpu(frame: FrameType) -> Iterator[Constant]:
    """Each such tensor that is made or named in the cell that `frame` comes from."""
    own, values = frame.f_code.co_filename, frame.f_globals
    others = {cell: "".join(entry[2]) for cell, entry in notebook_cells().items() if cell != own}
    own_text = "".join(linecache.getlines(own))
    if any("set_default_device" in text for text in (own_text, *others.values())):
        return
    for constant in _made_in(own, own_text, values):
        if not any(_moves(text, constant.name) for text in others.values()):
            yield constant
    named = {node.id for node in ast.walk(_parsed(own_text)) if isinstance(node, ast.Name)}
    for name in sorted(named):
        if isinstance(values.get(name), Tensor) and not _may_set(own_text, name):
            found = [
                {made.name: made for made in _made_in(cell, text, values)}.get(name)
                for cell, text in others.items()
                if _may_set(text, name)
            ]
            if found and found[-1] and all(found):
                yield found[-1]
