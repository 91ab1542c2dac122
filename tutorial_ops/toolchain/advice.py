"""Explain a compiler's error to someone who knows Python and not C++.

Advice is given only where the source itself shows the cause. Otherwise the error stands alone.
"""

import re
from collections.abc import Iterator

from tutorial_ops.emulator.scanner import code_only, normalise, partner

FLOOR_DIVISION = (
    "In C++ `//` starts a comment, so the compiler never sees the rest of that line. Write `/`: "
    "between two integers it already drops the remainder."
)
ONE_STATEMENT = (
    "Indentation means nothing in C++. Without braces, an `if` or a `for` covers only the next "
    "statement, so put `{` and `}` around the whole body."
)
POWER = "Write `x * x` for a square, or `powf(x, y)`."

# Each pattern has the wording of g++, clang and nvcc.
_UNDECLARED = re.compile(
    r"'(\w+)' was not declared|undeclared identifier '(\w+)'|identifier \"(\w+)\" is undefined"
    r"|'(\w+)' does not name a type|unknown type name '(\w+)'"
)
_READ_ONLY = r"read-only|\bconst\b|modifiable lvalue|no viable overloaded|no operator \".?=\""
_SEMICOLON = r"expected .*(';'|\";\"|initializer)"
_SYNTAX = r"expected|was not declared|undeclared|undefined"

# What the error says, what its line holds, and the advice.
_BY_LINE = (
    (r"directive|stray '#'|#if|#else|binary operator", r"^\s*#\s", "A comment starts with `//`."),
    ("", r"\S\s+#\s", "A comment starts with `//`."),
    ("", r"^[\s}]*elif\b", "C++ writes `elif` as `else if (condition) { ... }`."),
    (
        _SYNTAX,
        r"\bfor\b[^;:]*[\w)]\s+in\b",
        "C++ writes `for i in range(n):` as `for (int64_t i = 0; i < n; ++i) { ... }`.",
    ),
    (
        _SYNTAX,
        r"[\w)\]]\s+if\b[^;{]*\belse\b",
        "C++ writes `a if condition else b` as `condition ? a : b`.",
    ),
    (
        _SYNTAX,
        r"^[\s}]*(else\s*:|(else\s+)?(if|while)\s+(?!constexpr)\w|(else|if|while|for)\b.*:\s*$)",
        "A condition goes in round brackets, and a body in braces with no colon: "
        "`if (i < n) { ... } else { ... }`.",
    ),
    (r"unary '\*'|indirection|operand of \"\*\"", r"[\w)\]]\s*\*\*", f"C++ has no `**`. {POWER}"),
    (
        r"operator ?[\"']?\^|invalid operands to binary expr|must have integral",
        r"\^",
        f"`^` is the exclusive or of two integers, not a power. {POWER}",
    ),
    (
        r"lvalue|not assignable|read-only|cannot assign",
        r"\b(if|while)\s*\((?:[^()]|\([^()]*\))*[^=!<>]=[^=]",
        "`=` assigns. To compare, write `==`.",
    ),
    (
        r"invalid types .*subscript|subscripted value|pointer-to-object",
        r"\]\s*\[",
        "A pointer takes one index. Work out the position, as in `x[i * columns + j]`.",
    ),
    (r"member.*shape", r"\.shape\b", "C++ writes `x.shape[0]` as `x.size(0)`."),
    (
        r"no matching function.*\b(min|max)\b|no instance of overloaded function \"std::(min|max)",
        r"std::(min|max)\s*\(",
        "Both arguments must have the same type. Name it, as in `std::min<int64_t>(a, b)`.",
    ),
    (
        r"'else' without|expected (expression|a statement)",
        r"^\s*else\b(?!.*[-+*/=,(]\s*[;)])",
        ONE_STATEMENT,
    ),
    (
        r"expected (unqualified-id|a declaration)",
        r"\)\s*;\s*\{",
        "Remove the `;` between the function's parameters and its `{`.",
    ),
)
_PYTHON_NAMES = {
    "True": "C++ writes `true` and `false` in lower case.",
    "False": "C++ writes `true` and `false` in lower case.",
    "None": "C++ has no `None`. A pointer to nothing is `nullptr`, and `return;` returns nothing.",
    "pass": "C++ has no `pass`. An empty body is `{}`.",
    "len": "C++ has no `len`. A pointer does not know its length, so use the size that is passed.",
    "print": 'C++ prints with `printf("%f\\n", value);`.',
    "def": "A function starts with the type that it returns: `float square(float x) { ... }`.",
    **dict.fromkeys(("math", "np"), "C++ needs no module for maths: `expf(x)`, `sqrtf(x)`."),
}


def advise(error: str, source: str, line: int) -> str | None:
    """Advice on the compiler's first `error`, which is at `line` of `source`."""
    lines = code_only(normalise(source)).split("\n")
    here = lines[line - 1]
    previous = max((n for n in range(1, line) if lines[n - 1].strip()), default=line)
    for number, certain in floor_divisions(source):
        if number in (previous, line) or (certain and number < line):
            return f"Line {number} divides with `//`. {FLOOR_DIVISION}"
    for words, sign, advice in _BY_LINE:
        if re.search(words, error) and re.search(sign, here):
            return advice
    if unpaired := unpaired_bracket(source):
        return unpaired
    if undeclared := _UNDECLARED.search(error):
        return _undeclared(undeclared[undeclared.lastindex or 0], lines[:line])
    if re.search(_READ_ONLY, error) and "invalid cast" not in error:
        return _read_only(lines[:line])
    if re.search(_SEMICOLON, error):
        for number in (previous, line):
            head, tail = "\n".join(lines[:number]).rstrip(), "".join(lines[number:])
            if _ends_in_a_value(head) and re.match(r"\s*[\w}]", tail):
                return f"Line {number} needs a `;` at its end. A new line does not end a statement."
    return None


def floor_divisions(source: str) -> Iterator[tuple[int, bool]]:
    """The lines where a comment cuts an expression short, and reads as the rest of it.

    Each comes with whether that is certain: the comment holds the `;` or a closing bracket.
    """
    source = normalise(source)
    code = code_only(source)
    names = set(re.findall(r"\w+", code))
    for line in re.finditer(r"^.*\S", code, re.MULTILINE):
        comment = re.match(r"[ \t]*//=?[ \t]*([\w(].*?)(//.*)?$", source[line.end() :], re.M)
        following = code[line.end() :].lstrip()[:1]
        if not comment or following == "{" or not _ends_in_a_value(code[: line.end()]):
            continue
        divisor, semicolon, _ = comment[1].partition(";")
        is_prose = re.search(r"[\w)]\s+\w|[^=!<>]=[^=]", divisor.split(")")[0])
        if not is_prose and names >= set(re.findall(r"\b[A-Za-z_]\w*", divisor)):
            closes = sum(map(divisor.count, ")]")) > sum(map(divisor.count, "(["))
            yield code.count("\n", 0, line.end()) + 1, bool(semicolon or closes or following == ";")


def unpaired_bracket(source: str) -> str | None:
    """Say where a bracket lacks its partner, if one does."""
    code = code_only(normalise(source))
    if re.search(r"^\s*#\s*(else|elif|if\s+0)", code, re.MULTILINE):
        return None  # not all of it is compiled
    lines = code.split("\n")
    for opener, closer in ("()", "[]", "{}"):
        surplus = code.count(opener) - code.count(closer)
        if not surplus:
            continue
        counts = (
            f"The source has {code.count(opener)} `{opener}` and {code.count(closer)} `{closer}`."
        )
        if opener != "{":
            return counts
        # A block's last line is indented like its first, and the lines between them are deeper.
        blocks: list[tuple[int, int]] = []  # the line of each open brace, and its indentation
        indent, continued = 0, False
        for number, text in enumerate(lines, 1):
            if not text.strip() or text.lstrip().startswith("#"):
                continue
            if not continued:
                indent = len(text) - len(text.lstrip())
            continued = text.rstrip()[-1] not in ";{}" and not _ends_in_a_header(text.rstrip())
            closing = text.lstrip().startswith("}")
            if surplus > 0 and blocks and indent < blocks[-1][1] + (not closing and indent > 0):
                break
            if surplus < 0 and closing and (not blocks or indent > blocks[-1][1]):
                return f"{counts} Going by the indentation, the `}}` on line {number} has no `{{`."
            for brace in re.findall("[{}]", text):
                blocks = [*blocks, (number, indent)] if brace == "{" else blocks[:-1]
        if surplus > 0 and blocks:
            return (
                f"{counts} Going by the indentation, the `{{` on line {blocks[-1][0]} has no `}}`."
            )
        return counts
    return None


def _ends_in_a_header(code: str) -> bool:
    """Whether `code` ends with the brackets of an `if`, a `for` or the like."""
    start = partner(code, len(code) - 1) if code.endswith(")") else None
    return bool(start and re.search(r"\b(if|for|while|switch|constexpr)\s*$", code[:start]))


def _ends_in_a_value(code: str) -> bool:
    last_line = code.rpartition("\n")[2]
    if re.search(r"^\s*#|\b(else|do)$", last_line) or _ends_in_a_header(code):
        return False
    return bool(re.search(r"[\w)\]]$|\+\+$", last_line))


def _undeclared(name: str, lines: list[str]) -> str | None:
    """`lines` end with the one that uses `name`."""
    if name in _PYTHON_NAMES:
        return _PYTHON_NAMES[name]
    for number in range(len(lines), 0, -1):
        if re.search(rf"\b(?!else|return)\w+[\s*&]+{name}\s*=[^=]", lines[number - 1]):
            return (
                f"The `{name}` of line {number} exists only until the end of the function, block "
                f"or loop that declares it. {ONE_STATEMENT}"
            )
    if re.search(rf"(^|[;{{()]|else)\s*{name}\s*=[^=]", lines[-1]):
        return (
            f"A new variable needs a type, as in `float {name} = ...;` or `int64_t {name} = ...;`."
        )
    return None


def _read_only(lines: list[str]) -> str | None:
    """`lines` end with the one that assigns to something `const`."""
    assigned = re.findall(r"(\w+)\s*(\[.*?\])?\s*(?:[-+*/%]?=(?!=)|\+\+|--)", lines[-1])
    for name, index in [*assigned, *re.findall(r"(?:\+\+|--)(\w+)()", lines[-1])]:
        types = re.findall(
            rf"\b(const\s+[\w:<>]+[\s*&]+)(?:__restrict__\s+)?{name}\b", "\n".join(lines)
        )
        if not types or ("*" in types[-1]) != bool(index):
            continue
        declared = f"`{name}` is declared `{types[-1].strip()}`"
        if index:
            return f"{declared}, so its elements can only be read. Store results in the output."
        return (
            f"{declared}, and what is `const` cannot be assigned to. Give the new value a name of "
            f"its own, as in `auto new_{name} = ...;`"
            + ("." if "&" in types[-1] else ", or leave out the `const`.")
        )
    return None
