"""Display the package's own files, so that the code in a lesson is the code that is tested."""

import ast
import difflib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .markdown import Listing

_PACKAGE = Path(__file__).parents[1]
# JupyterLab highlights a block marked "c++", and leaves one marked "cpp" plain.
_LANGUAGES = {".py": "python", ".cpp": "c++", ".cu": "c++", ".cuh": "c++", ".h": "c++"}

# The package is laid out by clang-format, so a function ends on the line of its opening brace, or
# at the next brace in the first column.
_CPP_FUNCTION = re.compile(
    r"""
    ^(?://.*\n)*
    (?:template\ <.*\n)?
    (?P<signature>\w[^;{\n]*(?:\n\ [^;{\n]*)*\)(?:\ noexcept)?)\ \{
    (?:.*\}.*|.*\n(?:(?!\}).*\n)*\}.*)\n
    """,
    re.MULTILINE | re.VERBOSE,
)


def show_source(target: Any, name: str | None = None) -> Listing:
    """The highlighted source of a function or class, or of a file such as "gelu/cuda.cu".

    A file is named by as much of the end of its path in the package as makes it unique. `name`
    picks one top-level function out of it, with its overloads and the comment above each.
    """
    if not isinstance(target, str):
        if name is not None:
            raise TypeError("`name` picks a function out of a file, so `target` must name a file.")
        return Listing(inspect.getsource(target), "python")
    path = _find(target)
    source, language = path.read_text(encoding="utf-8"), _LANGUAGES[path.suffix]
    if name is None:
        return Listing(source, language)
    functions = list(_python_functions(source) if language == "python" else _cpp_functions(source))
    if found := [text for defined, text in functions if defined == name]:
        return Listing("\n".join(found), language)
    names = ", ".join(dict(functions)) or "none"
    raise ValueError(f"{target!r} has no top-level function {name!r}. It has {names}.")


def _find(target: str) -> Path:
    files = [
        path.relative_to(_PACKAGE).as_posix()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.suffix in _LANGUAGES
    ]
    matches = [file for file in files if f"/{file}".endswith(f"/{target}")]
    if len(matches) > 1:
        raise ValueError(f"{target!r} could be any of {', '.join(matches)}.")
    if not matches:
        (nearest,) = difflib.get_close_matches(target, files, n=1, cutoff=0)
        raise ValueError(f"The package has no file {target!r}. Did you mean {nearest!r}?")
    return _PACKAGE / matches[0]


def _python_functions(source: str) -> Iterator[tuple[str, str]]:
    lines = source.splitlines(keepends=True)
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            first = (node.decorator_list[0].lineno if node.decorator_list else node.lineno) - 1
            while first and lines[first - 1].startswith("#"):
                first -= 1
            yield node.name, "".join(lines[first : node.end_lineno])


def _cpp_functions(source: str) -> Iterator[tuple[str, str]]:
    for match in _CPP_FUNCTION.finditer(source):
        # The name is the first word before a bracket, but for attributes like __launch_bounds__.
        if name := re.search(r"\b(?!\w+__\()(\w+)\(", match["signature"]):
            yield name[1], match[0]
