"""Small changes inside statements, where g++ would hide what a thread does, or do otherwise."""

import re
from collections.abc import Iterator

from tutorial_ops.emulator.scanner import Edit, outline, partner, without_directives

_STORE = re.compile(
    r"([;{})]|\belse)\s*"
    r"(?:\*\s*([A-Za-z_]\w*)|([A-Za-z_]\w*)\s*(?:\[0\]|->\s*\w+))\s*=(?!=)"
)
_ENDS_A_TYPE = re.compile(r"\b(?:(?:struct|union|class)\b[^;{}()]*|decltype|alignas|__\w+)\s*\Z")
_SHIFT = re.compile(
    r"(?:[(\[=,?|^]|\s&|\s:|\breturn\b)\s*(~?(?:\d\w*|\w*(?:MASK|Mask)))"
    r"(?:\s*<<|\s+>>|>>(?=\())(?![<>=])\s*(?![\s\d]|[A-Z_]+\b)"
)


def stores_through_pointers(code: str) -> Iterator[Edit]:
    """Give `*p = ...` its own line in a report. Other stores are found by their effect."""
    for store in _STORE.finditer(code):
        group = 2 if store[2] else 3
        if store[1] in "})":
            opening = partner(code, store.start()) or 0
            if _ENDS_A_TYPE.search(code[max(0, opening - 128) : opening]):
                continue  # it declares the pointer
        if store[group] not in ("this", "const", "noexcept"):
            yield Edit(*store.span(group), f"EMULATOR_AFRESH({store[group]})")


def spin_loops(code: str) -> Iterator[Edit]:
    """Let other threads run during `while (*flag == 0);`, as one of them may set the flag."""
    if not re.search(r"\bvolatile\b", code):
        return
    for loop in re.finditer(r"\bwhile\s*\((?!\s*(?:0|false)\s*\))", code):
        right = partner(code, loop.end() - 1)
        declares = re.compile(r"\s*[\w:<>]+[\s*&]+\w+\s*=(?!=)").match(code, loop.end())
        if right and not declares and re.compile(r"\s*(?:;|\{\s*\})").match(code, right + 1):
            yield Edit(loop.end(), loop.end(), "emulator_spin(1024), ")


def wide_shifts(source: str) -> Iterator[Edit]:
    """Make `1u << n` give 0 from n = 32 on, as a GPU does. A CPU takes n modulo 32.

    Masks of lanes are made in this way, so only the shifts of a constant by a variable change.
    """
    code = without_directives(source)
    for function in outline(code):
        if function.is_function and re.search(r"\b__(?:global|device)__\b", function.specifiers):
            for shift in _SHIFT.finditer(code, function.body, function.end):
                if not _closes_templates(code, shift):
                    yield Edit(shift.start(1), shift.start(1), "::emulator::shiftable(")
                    yield Edit(shift.end(1), shift.end(1), ")")


def _closes_templates(code: str, shift: re.Match[str]) -> bool:
    """Whether the `>>` is that of `load<Vector<float, 4>>(p)`."""
    if not (shift[0].startswith(",") and ">>" in shift[0]):
        return False
    opening = partner(code, shift.start() + shift[0].rindex(">"))
    return opening is not None and not re.search(r";|<<", code[opening : shift.start()])
