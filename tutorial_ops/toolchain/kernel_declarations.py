"""List the kernels in preprocessed source, where macros are expanded and dead branches gone.

Only names are read here. The types of the parameters come from the compiler: see launcher.cuh.
"""

import functools
import os
import re
from collections.abc import Container
from typing import NotRequired, TypedDict

from tutorial_ops.emulator.scanner import outline, partner, split_commas, without_directives
from tutorial_ops.toolchain.build_errors import label_of

# What nvcc's headers expand __global__ to, and a line that makes the emulator do the same.
_MARKER = "__attribute__((global))"
KEEP_MARKER = f"#undef __global__\n#define __global__ {_MARKER}\n"


class Declaration(TypedDict):
    parameters: list[str]  # an empty string for a parameter without a name
    template: bool
    overloaded: bool
    type: NotRequired[str]  # of a pointer to it, if a host function has the same name


def find_kernels(preprocessed: str, headers: Container[str] = ()) -> dict[str, Declaration]:
    """Return the kernels of the source and of these headers, by their names with namespaces."""
    code = without_directives(_own_lines(preprocessed, headers)).replace(_MARKER, "__global__")
    kernels: dict[str, Declaration] = {}
    declared = outline(code)
    others = {
        item.namespace + item.name
        for item in declared
        if not item.owner and "__global__" not in item.specifiers
    }
    for item in declared:
        left = code.find("(", item.start)
        is_specialisation = "<" in code[item.start : left]
        if "__global__" not in item.specifiers or item.body == item.end or is_specialisation:
            continue
        qualifiers = re.findall(r"(?:\w+::)*\Z", item.specifiers)[0]
        parameters = split_commas(code[left + 1 : partner(code, left)], angles=True)
        name = item.namespace + qualifiers + item.name
        kernels[name] = Declaration(
            parameters=[_parameter_name(text) for text in parameters],
            template=item.is_template or (name in kernels and kernels[name]["template"]),
            overloaded=name in kernels,
        )
        if name in others:
            types = ",".join(" ".join(text.partition("=")[0].split()) for text in parameters)
            kernels[name]["type"] = f"void (*)({types})"
    return kernels


def _own_lines(preprocessed: str, headers: Container[str]) -> str:
    @functools.cache
    def is_own(escaped: str) -> bool:
        file = os.fsdecode(escaped.encode().decode("unicode_escape").encode("latin-1"))
        return not os.path.isabs(file) or label_of(file) in headers  # a header has a full path

    lines, inside = [], True
    for line in preprocessed.split("\n"):
        if marker := re.match(r'#(?:line)? \d+ "(.*)"', line):
            inside = is_own(marker[1])
        elif inside:
            lines.append(line)
    return "\n".join(lines)


def _parameter_name(declaration: str) -> str:
    declarator = re.sub(r"\[.*?\]|=.*|<.*>", " ", declaration, flags=re.DOTALL)
    words = re.findall(r"\w+", declarator)
    words = [word for word in words if word not in ("const", "volatile", "__restrict__")]
    return words[-1] if len(words) > 1 else ""
