"""Find habits from Python that a C++ compiler accepts, and gives another meaning.

The rules are narrow, because right code must never be refused. What they let through is left to
the check itself. Mistakes that do not compile are explained by `toolchain/advice.py`.
"""

import re
from collections.abc import Iterator

from ....emulator.scanner import normalise, partner, split_commas, without_directives
from ....toolchain.advice import FLOOR_DIVISION, ONE_STATEMENT, POWER, floor_divisions
from ...trial import Wrong

# Each rule yields a position in the code, and what is wrong there.
Found = Iterator[tuple[int, str]]

_INTEGER = r"(?:u?int\d*_t|int|long|size_t|unsigned)"


def require_no_python_habits(source: str) -> None:
    """Raise `Wrong` at the first line of `source` that does not mean what it would in Python."""
    source = normalise(source)
    code = without_directives(source)
    rules = (_chained_comparisons, _arithmetic, _conditions, _indices, _dangling_pointers)
    found = [(line, FLOOR_DIVISION) for line, certain in floor_divisions(source) if certain] or [
        (code.count("\n", 0, position) + 1, cause)
        for rule in rules
        for position, cause in rule(code)
    ]
    if found:
        line, cause = min(found)
        quoted = source.split("\n")[line - 1].rstrip()
        raise Wrong(f"Line {line} does not do what it seems to.\n{line:>5} | {quoted}\n{cause}")


def _chained_comparisons(code: str) -> Found:
    def hide(match: re.Match[str]) -> str:
        return "_" * len(match[0])

    def search(start: int, text: str) -> Found:
        text = re.sub(r"->|::|<<\s*<?|<=>", hide, text)
        template = r"<(?!=)(?:(?!&&|\|\|)[^<>;])*>|<(?!=)[^<>;]*>(?=_)"
        while re.search(template, text):
            text = re.sub(template, hide, text)
        text = re.sub(r">>\s*>?", hide, text)
        value = r"(?:(?!\b(?:and|or)\b)[\w\s.+\-*/%])+"
        for chain in re.finditer(rf"<=?{value}<|>=?{value}>|==\s*[\w.]+\s*==\s*\d", text):
            yield (
                start + chain.start(),
                "C++ does not chain comparisons. It reads `0 <= i < n` as `(0 <= i) < n`, which "
                "compares 0 or 1 with `n`. Join two comparisons with `&&`: `0 <= i && i < n`.",
            )

    # From the inside out, so that what is in brackets counts as one value.
    while inner := re.search(r"[(\[][^()\[\]]*[)\]]", code):
        yield from search(inner.start(), inner[0])
        code = code[: inner.start()] + hide(inner) + code[inner.end() :]
    yield from search(0, code)


def _is_integer(name: str, code: str) -> bool:
    """Whether `name` is declared, and each time as an integer."""
    types = re.findall(rf"(?:([\w>]+)[\s&]+{name}\s*[=,;)({{]|,\s*{name}\s*[=(])", code)
    return bool(types) and all(re.fullmatch(_INTEGER, word) for word in types)


def _arithmetic(code: str) -> Found:
    # After `*` or a cast, the division may well have a float on its left.
    start = r"(?:[=(,?:{]|return|[\w)\]]\s*[-+])\s*-?\s*"
    for match in re.finditer(rf"{start}([1-9]\d*)\s*/\s*(\w+)\b(?!\s*[.(\[<:'])", code):
        top, bottom = int(match[1]), match[2]
        if re.search(r"\d\.?[eE][-+]$", code[: match.start(1)]):
            continue  # the end of a number such as 1e-6
        if bottom.isdecimal():
            is_power = re.search(r"\bpowf?\s*\([^;]*,[\s-]*$", code[: match.start(1)])
            wrong = top < int(bottom) or (is_power and int(bottom) and top % int(bottom))
        else:
            wrong = top == 1 and _is_integer(bottom, code)
        if wrong:
            yield (
                match.start(1),
                f"`{top} / {bottom}` divides two integers, so C++ drops the fraction, as Python's "
                f"`//` does. Make one of them a float: `{top}.0f / {bottom}`.",
            )
    for match in re.finditer(r"[=(,*/]\s*(2|10)\s*\^\s*-?[1-9]\d*\b", code):
        yield match.start(1), f"`^` is the exclusive or of two integers, not a power. {POWER}"


def _conditions(code: str) -> Found:
    for header in re.finditer(r"\b(if|for)\s*\(", code):
        end = partner(code, header.end() - 1)
        if end is None:
            continue
        condition, rest = code[header.end() : end], code[end + 1 :]
        line = code[: header.start()].rpartition("\n")[2]
        deeper = rf"\n{line[: len(line) - len(line.lstrip())]}[ \t]+"
        if re.match(rf"[ \t]*;\s*(\{{|{deeper}\w)", rest):
            yield (
                end,
                f"The `;` after the brackets is the whole body of this `{header[1]}`. Remove it.",
            )
        if header[1] == "for":
            continue
        if re.fullmatch(r"\s*[\w.\[\]]+\s*=\s*-?[\w.]+(\s*-\s*1)?\s*((&&|\|\|).*)?", condition):
            yield header.start(), "`=` assigns, even in a condition. To compare, write `==`."
        # Two lines are indented under a bounds check, and both need it.
        guard = re.search(r"(\w+)\s*<\s*[A-Za-z_(]", condition)
        body = re.match(rf"\s*?({deeper})(\w[^;{{}}]*;)\s*?\1(\w[^;{{}}]*;)", rest)
        if guard and body and not body[3].startswith(("else", "if")):
            element = f"[{guard[1]}]"
            if element in body[3].partition("?")[0] and re.search(rf"\b{guard[1]}\b", body[2]):
                yield end + 1 + body.start(3), f"It is outside the `if` above. {ONE_STATEMENT}"


def _indices(code: str) -> Found:
    for match in re.finditer(r"\b(?!(?:auto|return)\b)(\w+)\s*\[(?!\[)", code):
        end = partner(code, match.end() - 1)
        if end and len(split_commas(code[match.end() : end], angles=True)) > 1:
            yield (
                match.start(),
                f"A pointer takes one index, and C++ reads `{match[1]}[a, b]` as `{match[1]}[b]`. "
                "Work out one position, as in `row * row_stride + column * column_stride`.",
            )
    # A pointer that has been moved may look back. One that a kernel is given may not.
    for kernel in re.finditer(r'(?:__global__|extern\s*" ")[^;{]*\{', code):
        body = code[kernel.end() : partner(code, kernel.end() - 1)]
        for match in re.finditer(r"\b(\w+)\s*\[\s*-\s*[1-9]\d*\s*\]", body):
            name = match[1]
            is_given = re.search(rf"\*\s*(__restrict__\s+)?{name}\b", kernel[0])
            if is_given and not re.search(rf"\b{name}\s*(\+?=|\+\+)|\+\+\s*{name}\b", body):
                yield (
                    kernel.end() + match.start(),
                    f"A negative index does not count from the end: it reads the memory before "
                    f"`{name}`. The last of n elements is `{name}[n - 1]`.",
                )


def _dangling_pointers(code: str) -> Found:
    arguments = r"\((?:[^()]|\([^()]*\))*\)"
    copy = rf"(\w+)(?:\.\w+{arguments})*?\.(contiguous|reshape|flatten|to|clone){arguments}"
    new = rf"(?:at|torch)::(?:empty|zeros|ones|full)\w*{arguments}"
    pointer = r"\s*\.\s*(?:const_|mutable_)?data_ptr\s*(?:<[^;()]*>)?\s*\(\s*\)"
    for match in re.finditer(rf"\w\s*=\s*(?:{copy}|{new}){pointer}\s*[;,+]", code):
        name, method = match.groups()
        # These return the tensor itself if there is nothing to do, and its maker may know that.
        if method not in (None, "clone") and re.search(
            rf"(Tensor|auto|;)[\s&]+{name}\s*=[^=]|\b{name}\.is_contiguous", code
        ):
            continue
        yield (
            match.start(),
            "This keeps a pointer into a temporary tensor. The tensor has no name, so C++ frees "
            "it at the `;`. The pointer is left dangling: it points at freed memory. Give the "
            "tensor a name first, as in `const at::Tensor dense = x.contiguous();`, and take the "
            "pointer from that variable.",
        )
