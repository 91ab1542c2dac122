"""Find the arguments of a launch that plainly point to the host's memory.

A tensor's memory is the host's too here, so an address alone does not tell. The source does, for
`sizes.data()`, a local array, the address of a local number, and what `malloc` or `new` returned.
Such an argument becomes an address that faults if the kernel uses it, as it would on a GPU.
"""

import re
from collections.abc import Iterator

from tutorial_ops.emulator.scanner import Declared, Edit, split_commas

_CAST = r"(?:\([\w\s:]+\*[\s*]*\)\s*|\w+_cast\s*<[^;()]*>\s*\(\s*)?"
_ARGUMENT = re.compile(
    rf"\s*{_CAST}(?P<pointer>(?P<container>\w(?:[\w.:]|->|\(\))*)\.data\(\)"
    r"|(?P<ampersand>&)?(?P<name>[A-Za-z_]\w*)(?P<index>\[\w+\])?)\s*(?:[+)].*)?",
    re.DOTALL,
)
_NUMBER = r"(?:float|double|int|long|short|char|bool|unsigned|half|u?int\d+_t|size_t|scalar_t)"


def arguments(code: str, start: int, end: int, function: Declared) -> Iterator[Edit]:
    """Mark those of the arguments in `code[start:end]`, of a launch that is in `function`."""
    for piece in split_commas(code[start:end], angles=True):
        if found := _ARGUMENT.fullmatch(piece):
            first, last = (start + position for position in found.span("pointer"))
            if found["container"]:
                yield Edit(first, first, "::emulator::data_of(")
                yield Edit(start + found.end("container"), last, ")")
            elif _is_on_the_host(found, function.head, code[function.body : function.end]):
                yield Edit(first, first, "::emulator::on_host(")
                yield Edit(last, last, ")")
        start += len(piece) + 1


def _is_on_the_host(argument: re.Match[str], head: str, body: str) -> bool:
    """Where a name is declared or assigned more than once, it gets the benefit of the doubt."""
    name = argument["name"]
    mentions = rf"\b(?!return\b|else\b)\w+[\s*&>]+{name}\s*[=;,\[({{]|[;{{}})]\s*{name}\s*=(?!=)"
    # The last parameter of a lambda, or the variable of a loop over a range
    mentions += rf"|\b(?:{_NUMBER}|auto|void)[\s*&]+{name}\s*[):]"
    if re.search(rf"\b{name}\b", head) or len(re.findall(mentions, body)) != 1:
        return False
    if argument["ampersand"] and not argument["index"]:
        return bool(re.search(rf"\b{_NUMBER}\s+{name}\s*[=;,]", body))
    if argument["index"] and not argument["ampersand"]:
        return False
    if argument["index"] and re.search(rf"\bvector\s*<\s*{_NUMBER}\s*>\s*{name}\b", body):
        return True
    is_allocated = re.search(
        rf"\*\s*{name}\s*=\s*{_CAST}(?:(?:std::)?[mc]alloc\s*\(|new\s+[\w:]+\s*\[)", body
    )
    if is_allocated:  # unless cudaMalloc(&name, ...) gives it another value
        return not re.search(rf"&\s*{name}\s*[,)]", body)
    return bool(re.search(rf"\b{_NUMBER}\s+{name}\s*\[", body))
