"""Tell the sanitizer of each `wmma` accumulator that is declared without a value."""

import re
from collections.abc import Iterator

from tutorial_ops.emulator.scanner import Edit, split_commas

_ACCUMULATOR = r"(?:\w+\s*::\s*)*fragment\s*<[^;<>]*\baccumulator\b[^;<>]*>"
_OPENS_STATEMENTS = re.compile(r"(?:[);{}]|\b(?:else|do|const|noexcept|mutable))\s*\Z")


def unfilled(code: str) -> Iterator[Edit]:
    """A constructor could not do this, as it would also run for `fragment<...> sum = {}`."""
    if not re.search(r"\bwmma\b", code):
        return
    aliases = re.findall(rf"using\s+(\w+)\s*=\s*{_ACCUMULATOR}\s*;", code)
    aliases += re.findall(rf"typedef\s+{_ACCUMULATOR}\s*(\w+)\s*;", code)
    types = "|".join([_ACCUMULATOR, *(rf"{alias}\b(?:\s*<[^;<>]*>)?" for alias in aliases)])
    for declaration in re.finditer(rf"(?<=[;{{}}])\s*(?:{types})\s*(\w[^;#]*);", code):
        if not _is_in_function(code, declaration.start()):
            continue
        for piece in split_commas(declaration[1]):
            if bare := re.fullmatch(r"\s*(\w+)\s*(?:\[[^\]]*\]\s*)*", piece):
                call = f" emulator_leave_unfilled(&{bare[1]}, sizeof {bare[1]});"
                yield Edit(declaration.end(), declaration.end(), call)


def _is_in_function(code: str, position: int) -> bool:
    depth = 0
    for brace in reversed(list(re.finditer(r"[{}]", code[:position]))):
        depth += 1 if brace[0] == "}" else -1
        if depth < 0:
            return bool(_OPENS_STATEMENTS.search(code[max(0, brace.start() - 128) : brace.start()]))
    return False
