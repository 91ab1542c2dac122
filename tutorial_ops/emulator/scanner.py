"""The package's one scanner of C++ and CUDA. Use it in place of a regex for comments or braces.

- `without_comments(source)` is the source with its comments blanked out.
- `code_only(source)` blanks the insides of strings too, and `without_directives` the `#` lines.
  No character moves, so a position in the result is a position in the source.
- `functions(source)` gives the name and the text of each top-level function, to pick one by name.
- `outline(code)` lists what is declared outside any function, with positions.
- `partner` and `split_commas` follow brackets, and `apply` makes edits that keep line numbers.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_LEXEME = re.compile(
    r"""
      (?P<comment> //(?:\\\n|[^\n])* | /\*.*?\*/ )
    | (?P<literal> (?:u8|[uUL])?R"(?P<tag>[^\s()\\]{0,16})\(.*?\)(?P=tag)"
                 | "(?:\\.|[^"\\\n])*"
                 | '(?:\\.|[^'\\\n])*' )
    | \d(?:'?[\w.])*  # a number, whose digit separator opens no character literal
    | \w+
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENERS, _CLOSERS = "([{", ")]}"
_PREFIX = re.compile(
    r"\btemplate\s*<"
    r"|\b(?:__launch_bounds__|C10_LAUNCH_BOUNDS_\d|__attribute__|alignas|__align__|decltype)\s*\("
)
_FUNCTION = re.compile(r"([^=(]*?)(\boperator\s*(?:\(\s*\)|[^(]+)|\w+)\s*(?:<[^(=]*>\s*)?\(\s*(.?)")


class Edit(NamedTuple):
    """Replace `source[start:end]` by `text`."""

    start: int
    end: int
    text: str


def apply(source: str, edits: Iterable[Edit]) -> str:
    """Make the edits, keeping every line end. Of two that overlap, the first wins."""
    pieces, done = [], 0
    for start, end, text in sorted(edits):
        if start >= done:
            line_ends = re.findall(r"\\?\n", source[start:end])
            gap = " " * (source[start - 1 : start] == ":" and text.startswith("::"))
            pieces += [source[done:start], gap, text, *line_ends]
            done = end
    return "".join(pieces) + source[done:]


def refusal(reason: str) -> str:
    """An error that the preprocessor raises, so that one in a dead `#if` branch is harmless."""
    return f'EMULATOR_REFUSE("{reason}")'


def normalise(source: str) -> str:
    """Drop a byte-order mark and make every line end in a plain newline."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _blank(text: str) -> str:
    return re.sub(r".", " ", text)


def without_comments(source: str) -> str:
    return _LEXEME.sub(lambda match: _blank(match[0]) if match["comment"] else match[0], source)


def code_only(source: str) -> str:
    """Blank out comments, the insides of literals and line continuations. No character moves."""

    def blank(match: re.Match[str]) -> str:
        if not (match["comment"] or match["literal"]):
            return match[0]
        spaces = _blank(match[0])
        return spaces if match["comment"] else f'"{spaces[1:-1]}"'

    return _LEXEME.sub(blank, source).replace("\\\n", " \n")


def partner(code: str, position: int) -> int | None:
    """Find the bracket that pairs with the one at `position`, in either direction.

    Angle brackets count only when the search starts at one, and never inside other brackets.
    """
    forward = code[position] in _OPENERS + "<"
    angled = code[position] in "<>"
    deeper, shallower = (_OPENERS + "<", _CLOSERS + ">")[:: 1 if forward else -1]
    depth = angles = 0
    for index in range(position, len(code)) if forward else range(position, -1, -1):
        character = code[index]
        step = (character in deeper) - (character in shallower)
        if character not in "<>":
            depth += step
        elif angled and depth == 0:
            angles += step
        if depth < 0:
            return None
        if depth == angles == 0:
            return index
    return None


def split_commas(code: str, *, angles: bool = False) -> list[str]:
    """Split at the commas outside brackets, and with `angles` outside `<...>` too."""
    pieces, start, index = [], 0, 0
    while index < len(code):
        if code[index] in _OPENERS or (angles and code[index] == "<"):
            index = partner(code, index) or index
        elif code[index] == ",":
            pieces.append(code[start:index])
            start = index + 1
        index += 1
    return [*pieces, code[start:]]


@dataclass(frozen=True)
class Declared:
    """A function or a variable. Positions are those of the source."""

    name: str  # the struct's own, for a constructor or an operator()
    specifiers: str  # what comes before the name, as in "__device__ float "
    is_function: bool
    start: int  # of the name
    body: int  # where a function's braces or a variable's initialiser begin. `end` if it has none.
    end: int
    head: str  # the whole statement up to its braces or its semicolon
    owner: str = ""  # the struct of which it is a member
    namespace: str = ""  # as in "outer::inner::"

    @property
    def is_template(self) -> bool:
        return bool(re.search(r"\btemplate\b", self.head))


def without_directives(source: str) -> str:
    """`code_only`, with the preprocessor's lines blank too."""
    code = list(code_only(source))
    for directive in re.finditer(r"(?m)^[ \t]*#(?:\\\n|.)*", source):
        if "#" in code[slice(*directive.span())]:
            code[slice(*directive.span())] = _blank(directive[0])
    return "".join(code)


def functions(source: str) -> Iterator[tuple[str, str]]:
    """The name and the lines of each top-level function, with the `//` comment above it."""
    lines = source.split("\n")
    # A macro that is called on a line of its own has no semicolon to end it.
    code = re.sub(r"(?m)^[A-Z_]+\(.*\) *$", lambda m: _blank(m[0]), without_directives(source))
    for item in outline(code):
        if item.is_function and item.body < item.end and not item.owner:
            first = source.count("\n", 0, item.body - len(item.head.lstrip()))
            while first and lines[first - 1].startswith("//"):
                first -= 1
            yield item.name, "\n".join(lines[first : source.count("\n", 0, item.end) + 1]) + "\n"


def outline(
    code: str, start: int = 0, end: int | None = None, owner: str = "", namespace: str = ""
) -> list[Declared]:
    """What `code`, from `without_directives`, declares. It stops at a bracket with no partner."""
    found: list[Declared] = []
    end = len(code) if end is None else end
    index = start
    while landmark := re.compile(r"[;{(]").search(code, index, end):
        left = landmark.start()
        right = left if landmark[0] == ";" else partner(code, left)
        if right is None:
            break
        index = right + 1
        if landmark[0] == "(":
            continue
        head, opens = code[start:left], landmark[0] == "{"
        plain = _plain(head)
        scope = re.search(r'\bnamespace\b\s*([\w:]*)|\bextern\s*"[^"]*"\s*\Z', plain)
        struct = re.search(r"\b(?:struct|class|union)\s+(\w*)[^()=]*\Z", plain)
        # A kernel is read from its keyword on, since a `<` in its template may have no partner.
        call = _FUNCTION.match(plain, max(0, plain.find("__global__")))
        if opens and scope:
            inner = f"{namespace}{scope[1]}::" if scope[1] else namespace
            found += outline(code, left + 1, right, "", inner)
        elif opens and struct:
            found += outline(code, left + 1, right, struct[1] or "unnamed", namespace)
        elif call and not call[3].isdigit():
            name = owner if "".join(call[2].split()) == "operator()" else call[2]
            span = start + call.start(2), left if opens else index, index
            found.append(Declared(name, call[1], True, *span, head, owner, namespace))
        elif opens:
            continue  # an initialiser
        elif not owner:
            found += _variables(head, start, namespace)
        start = index
    return found


def _plain(head: str) -> str:
    """Blank out a template's parameters, and attributes."""
    for prefix in _PREFIX.finditer(head):
        if head.startswith(prefix[0], prefix.start()) and (end := partner(head, prefix.end() - 1)):
            head = head[: prefix.start()].ljust(end + 1) + head[end + 1 :]
    return head


def _variables(head: str, start: int, namespace: str) -> Iterator[Declared]:
    statement, specifiers = _plain(head), ""
    if re.search(r"\b(?:using|typedef|namespace|enum|struct|class|union)\b", statement):
        return
    for piece in split_commas(statement, angles=True):
        if match := re.match(r"([^=({\[]*?)(\w+)\s*(?:\[[^=({]*)?(?=[=({]|\Z)", piece):
            specifiers = specifiers or match[1]
            if specifiers.strip():
                span = start + match.start(2), start + match.end(), start + len(piece)
                yield Declared(match[2], specifiers, False, *span, head, "", namespace)
        start += len(piece) + 1
