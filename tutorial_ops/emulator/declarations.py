"""Rewrite the declarations that C++ has no word for: include/emulator/shared.h shows into what."""

import re
from collections.abc import Iterator

from tutorial_ops.emulator.scanner import Edit, partner, refusal, split_commas

_ATTRIBUTE = re.compile(r"\b(?:alignas|__align__|__attribute__|decltype)\s*\(")
_DECLARATOR = re.compile(r"(?<=[\s*&>}:)])(\w+(?:\s*##\s*\w+)*)\s*((?:\[[^;]*\]\s*)?)\Z")
_BOUNDS = re.compile(r"\b(?:__launch_bounds__|C10_LAUNCH_BOUNDS_[12])\s*\(")


def shared_aliases(code: str) -> Iterator[Edit]:
    """Expand `#define SHARED __shared__`, since a declaration can only be rewritten whole."""
    specifiers = r"(?:(?:extern|static|volatile|__device__)[ \t]+)*__shared__(?:[ \t]+volatile)?"
    for alias in re.finditer(rf"(?m)#[ \t]*define[ \t]+(\w+)[ \t]+({specifiers})[ \t]*$", code):
        yield Edit(*alias.span(2), "")
        for use in re.finditer(
            rf"(\b(?:define|undef|ifn?def|defined)[ \t(]+)?\b{alias[1]}\b", code
        ):
            if not use[1]:
                yield Edit(*use.span(), alias[2])


def shared_variables(source: str, code: str) -> Iterator[Edit]:
    for keyword in re.finditer(r"\b__shared__\b", code):
        start, end = _statement(source, code, keyword.start())
        declarators = _declarators(code, start, end, ignoring="__shared__")
        if declarators is None:
            reason = (
                "a __shared__ that is not followed by its variable, as in __shared__ float x[8];"
            )
            yield Edit(*keyword.span(), refusal(f"the CPU emulator does not support {reason}"))
            continue
        if any(initialised for _, _, initialised in declarators):
            reason = "a __shared__ variable cannot have an initialiser: let a thread store it"
            yield Edit(*keyword.span(), refusal(reason))
            continue

        head = code[start : declarators[0][0][0]]
        macro = "EMULATOR_SHARED"
        for (_, after), bounds, _ in declarators:
            if re.match(r"\[\s*\]", bounds) and re.search(r"\bextern\b", head):
                macro = "EMULATOR_EXTERN_SHARED"
                inside = code.index("[", after) + 1
                yield Edit(inside, inside, "1")
        names = [code[slice(*span)] for span, _, _ in declarators]
        yield Edit(start, start, f"struct EMULATOR_TAG({names[0]}) {{ ")
        for word in re.finditer(r"\b(?:__shared__|__device__|extern|static)\b", head):
            yield Edit(start + word.start(), start + word.end(), "")
        for word in re.finditer(r"\balignas\s*\(", head):
            # nvcc takes it among the specifiers, and g++ does not. Every variable is aligned here.
            right = partner(code, start + word.end() - 1) or end
            yield Edit(start + word.start(), right + 1, "")
        bindings = "".join(f" {macro}({names[0]}, {name})" for name in names)
        yield Edit(end, end + code.startswith(";", end), f"; }};{bindings}")


def device_variables(source: str, code: str) -> Iterator[Edit]:
    """Reach each `__device__` variable through a reference, so that the sanitizer sees it."""
    for keyword in re.finditer(r"\b__(?:device|managed)__\b", code):
        ending = re.compile(r"[;({=]").search(code, keyword.end())
        if ending is None or ending[0] in "({":
            continue  # a function, or something rarer that works as it is
        start, end = _statement(source, code, keyword.start())
        special = r"\b(?:const|constexpr|extern|template|operator|define|__shared__|__constant__)\b"
        line_start = code.rfind("\n", 0, start) + 1
        declarators = _declarators(code, start, end, ignoring=keyword[0])
        if (
            declarators is None
            or re.search(special, code[line_start : ending.start()])
            or re.search(r"\b__(?:device|managed)__\b", code[start : keyword.start()])
            or code[:start].rstrip().endswith(">")
            or not code.startswith(";", end)
        ):
            continue
        names = [code[slice(*span)] for span, _, _ in declarators]
        for (span, _, _), name in zip(declarators, names, strict=True):
            yield Edit(*span, f"EMULATOR_STORAGE({name})")
        references = "".join(f" EMULATOR_DEVICE_VARIABLE({name})" for name in names)
        yield Edit(end, end + 1, ";" + references)


def launch_bounds(code: str) -> Iterator[Edit]:
    """Have a kernel check its block against its `__launch_bounds__`, which a GPU enforces."""
    for use in _BOUNDS.finditer(code):
        right = partner(code, use.end() - 1)
        if right is None or re.search(r"#\s*define", code[code.rfind("\n", 0, right) + 1 : right]):
            continue
        index = right + 1
        while index < len(code) and code[index] not in ";{#":
            index = (partner(code, index) or index) + 1 if code[index] == "(" else index + 1
        if code.startswith("{", index):
            bounds = code[use.end() : right].replace("\n", " ")
            check = f"::emulator::launch_bounds<::emulator::first_bound({bounds})>();"
            yield Edit(index, index + 1, f"{{ {check}")


def _statement(source: str, code: str, keyword: int) -> tuple[int, int]:
    """From the first specifier to the semicolon or, in a macro without one, to the macro's end."""
    start, macro_end = keyword, len(code)
    line_start = max(0, source.rfind("\n", 0, keyword))
    while line_start and source[line_start - 1] == "\\":
        line_start = max(0, source.rfind("\n", 0, line_start))
    floor = 0
    if head := re.compile(r"\s*#\s*define\s+\w+(?:\([^)]*\))?").match(code, line_start):
        floor = head.end()
        ending = re.compile(r"(?<!\\)\n").search(source, keyword)
        macro_end = ending.start() if ending else len(code)
    while earlier := re.search(r"(\w+|\))\s*\Z", code[max(floor, start - 256) : start]):
        first = start - len(earlier[0])
        if earlier[1] == ")":
            left = partner(code, first) or 0
            name = re.search(r"\w+\s*\Z", code[max(0, left - 32) : left])
            if name is None or not _ATTRIBUTE.match(code, left - len(name[0])):
                break
            first = left - len(name[0])
        if code[code.rfind("\n", 0, first) + 1 : first].lstrip().startswith("#") and not floor:
            break  # the end of a directive on the line before
        start = first

    end = keyword
    while end < macro_end and code[end] not in ";})":
        end = (partner(code, end) or end) + 1 if code[end] in "([{" else end + 1
    if end == macro_end:
        end = len(code[:end].rstrip())  # before any comment
    return start, end


def _declarators(
    code: str, start: int, end: int, *, ignoring: str
) -> list[tuple[tuple[int, int], str, bool]] | None:
    """For each variable: where its name is, its `[...]`, and whether it has an initialiser."""
    text = code[start:end].replace(ignoring, " " * len(ignoring))
    for attribute in _ATTRIBUTE.finditer(text):
        stop = (partner(text, attribute.end() - 1) or len(text) - 1) + 1
        filler = "T" if attribute[0].startswith("decltype") else " "
        text = text[: attribute.start()] + filler.ljust(stop - attribute.start()) + text[stop:]

    found = []
    for number, piece in enumerate(split_commas(text, angles=True)):
        declared = piece[: _initialiser(piece)]
        # The name in `float (*rows)[8]` is found as that in `float *rows [8]` is.
        declared = re.sub(r"\(([\s*]*\w+\s*)\)(?=\s*\[)", r" \1 ", declared)
        match = _DECLARATOR.search(" " + declared)
        if match is None or (number == 0 and not declared[: match.start() - 1].strip()):
            return None
        span = start + match.start(1) - 1, start + match.end(1) - 1
        found.append((span, match[2], len(declared) != len(piece)))
        start += len(piece) + 1
    return found


def _initialiser(piece: str) -> int:
    index = 0
    while index < len(piece) and piece[index] != "=":
        index = (partner(piece, index) or index) + 1 if piece[index] in "([{<" else index + 1
    return index
