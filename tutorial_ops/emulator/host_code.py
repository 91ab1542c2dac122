"""Rewrite an extension's own files so that its host code takes the CPU for the GPU.

Each edit wraps an expression in a function of include/emulator/host.h, which leaves alone whatever
is not one of PyTorch's types. PyTorch's headers are not touched, so nothing changes outside the
extension. Every line keeps its number.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tutorial_ops.emulator.scanner import Edit, apply, code_only, normalise, partner

_MEMBER = r"(?P<joiner>\.|->)\s*(?:template\s+)?"
_ASKS_FOR_THE_DEVICE = re.compile(
    rf"{_MEMBER}(?P<name>is_cuda|is_cpu|get_device(?:_index)?|index|cuda|pin_memory)\s*\(\s*\)"
)
_ASKS_FOR_A_POINTER = re.compile(
    rf"{_MEMBER}(?:(?:const_|mutable_)?data_ptr\s*[<(]|(?:\w*accessor\d*|data)\s*<|storage\s*\()"
)
_DEVICE_TYPE = re.compile(r"(?:::)?\b(?:\w+::)*(?:k|DeviceType::)(CUDA|CPU)\b(?!\s*=[^=])")
_CHECK = re.compile(r"\w*(?:CHECK|ASSERT|ENFORCE)\w*|assert")
_REFUSES = re.compile(
    r"\s*\{?\s*(?:[^;{}#]*(?:printf|cerr|cout)[^;{}]*;\s*)*"
    r"(?:throw\b|(?:std::)?(?:exit|abort)\s*\("
    r"|(?!\w*CHECK)\w*(?:ERROR|THROW)\w*\s*\((?!\s*cu\w+\s*\()"  # not HANDLE_ERROR(cudaFree(p))
    r"|\w*(?:CHECK|ASSERT|assert)\w*\s*\(\s*(?:false|0)\s*(?:[,)]|&&))"
)
_BEFORE_A_STATEMENT = (
    r"[;{})]|\b(?:else|do)\b|\b(?:default|case)\b[^;]*?(?<!:):|#.*\n|#\s*define\s+\w+\s"
)
_KEYWORDS = {"return", "else", "do", "if", "while", "for", "switch", "case", "throw", "constexpr"}
_KEYWORDS |= {"not", "and", "or"}


class _Wrap(NamedTuple):
    """Put `before` and `after` round `source[start:end]`, and drop the next `dropped` letters."""

    start: int
    end: int
    before: str
    after: str = ")"
    dropped: int = 0


def translate_host(source: str, sanitize: bool = False) -> str:
    """With `sanitize`, the result also tells the sanitizer of the tensors behind its pointers."""
    source = normalise(source)
    code = code_only(source)
    wraps = [*_device_members(code), *_device_types(code), *_device_switches(code)]
    if sanitize:
        wraps += _pointers(code)
    openings: dict[int, str] = {}
    for wrap in sorted(wraps, key=lambda wrap: (wrap.end, wrap.dropped)):  # the innermost first
        openings[wrap.start] = wrap.before + openings.get(wrap.start, "")
    edits = [
        *(Edit(start, start, f" {text}") for start, text in openings.items()),
        *(Edit(wrap.end, wrap.end + wrap.dropped, wrap.after) for wrap in wraps),
        *_device_names(source, code),
        *_functions(code),
    ]
    return apply(source, edits)


def _receiver(member: re.Match[str], start: int, function: str, more: str = "") -> _Wrap:
    """Turn `x.f()` into `function(x).f()`, and `p->f()` into `function(*p).f()`."""
    star = "*" * (member["joiner"] == "->")
    return _Wrap(
        start, member.start(), f"::emulator::{function}({star}", f"{more}).", 1 + len(star)
    )


def _device_members(code: str) -> Iterator[_Wrap]:
    for member in _ASKS_FOR_THE_DEVICE.finditer(code):
        start = _expression_start(code, member.start())
        if start is None:
            continue
        is_test = member["name"].startswith("is_")
        if not (is_test and _insists_on_cpu(code, start, member["name"] == "is_cpu")):
            yield _receiver(member, start, "posing")


def _device_types(code: str) -> Iterator[_Wrap]:
    for use in _DEVICE_TYPE.finditer(code):
        before, after = _text_before(code, use.start()), code[use.end() :][:80].lstrip()
        statement = re.split(r"[;}]", before)[-1]
        if re.search(r"\b(?:using|case|enum\b[^{]*\{.*)\Z", statement, re.DOTALL):
            continue
        comparison = re.search(r"[=!]=\Z", before) or re.match(r"[=!]=", after)
        if comparison and re.search(r"\b(?:constexpr|static_assert)\b[^{]*\Z", statement):
            continue
        if comparison:
            true_on_cpu = (use[1] == "CPU") == (comparison[0] == "==")
            if not _insists_on_cpu(code, use.start(), true_on_cpu):
                yield _Wrap(*use.span(), "::emulator::swapped(")
        elif use[1] == "CUDA" and not (before.endswith("<") or after.startswith(">")):
            caller = next((name for name, _ in _enclosing_calls(code, use.start())), "")
            if not re.fullmatch(r"impl|dispatch|toAccumulateType|REGISTER_\w+", caller):
                yield _Wrap(*use.span(), "::emulator::on_cpu(")


def _device_switches(code: str) -> Iterator[_Wrap]:
    for switch in re.finditer(r"\bswitch\s*\(", code):
        close = partner(code, switch.end() - 1)
        brace = close and re.compile(r"\s*\{").match(code, close + 1)
        if close and brace and (end := partner(code, brace.end() - 1)):
            has_case = re.search(r"\bcase\s[\w:\s]*(?:k|DeviceType::)CUDA\b", code[close:end])
            if has_case and not re.search(r"[;=]", code[switch.end() : close]):
                yield _Wrap(switch.end(), close, "::emulator::swapped(")


def _device_names(source: str, code: str) -> Iterator[Edit]:
    for call in re.finditer(r'(?:\b[dD]evice(?:\s+\w+)?|\.to)\s*[({=]\s*("[ ]*")', code):
        if re.fullmatch(r'"cuda(?::0)?"', source[slice(*call.span(1))]):
            yield Edit(*call.span(1), '"cpu"')


def _functions(code: str) -> Iterator[Edit]:
    cuda = r"(?:::)?\btorch::cuda::(?=(?:is_available|device_count|synchronize)\s*\()"
    for call in re.finditer(cuda, code):
        yield Edit(*call.span(), "::emulator::torch_cuda::")
    for option in re.finditer(r"\.\s*pinned_memory\s*\(\s*(true)\s*\)", code):
        yield Edit(*option.span(1), "false")
    # The usual macros for CUDA's errors end the process, which here is the notebook's.
    ending = r"((?:std)?(?:::)?(exit(?=\s*\()|abort(?=\s*\(\s*\))))"
    for call in re.finditer(rf"(?:{_BEFORE_A_STATEMENT})\s*{ending}", code):
        yield Edit(*call.span(1), f"EMULATOR_{call[2].upper()}")


def _pointers(code: str) -> Iterator[_Wrap]:
    def name(start: int, end: int) -> str:
        # Through the preprocessor, so that a macro's parameter gives way to its argument.
        text = " ".join(code[start:end].split())
        return ', "(a tensor)"' if len(text) > 60 or "#" in text else f", EMULATOR_NAME({text})"

    for member in _ASKS_FOR_A_POINTER.finditer(code):
        if (start := _expression_start(code, member.start())) is not None:
            yield _receiver(member, start, "lent", name(start, member.start()))
    for call in re.finditer(r"\bgetTensorInfo\s*<[^();]*>\s*\(", code):
        if end := partner(code, call.end() - 1):
            yield _Wrap(call.end(), end, "::emulator::lent(", f"{name(call.end(), end)})")


def _insists_on_cpu(code: str, position: int, true_on_cpu: bool) -> bool:
    """Whether the test at `position` is part of a check that only a CPU tensor passes.

    Such a test is left as it is. A tensor here passes the checks for either device, and where code
    chooses between the two, it counts as a GPU's.
    """
    true_on_cpu ^= _is_negated(code, position)
    for name, bracket in _enclosing_calls(code, position):
        if _CHECK.fullmatch(name):
            return true_on_cpu
        if name == "if" and (close := partner(code, bracket)):
            if _REFUSES.match(code, close + 1):
                return not true_on_cpu
            otherwise = re.compile(r"\s*else\b").match(code, _statement_end(code, close + 1))
            return true_on_cpu and bool(otherwise and _REFUSES.match(code, otherwise.end()))
        true_on_cpu ^= _is_negated(code, bracket)
    return False


def _is_negated(code: str, position: int) -> bool:
    return bool(re.search(r"(?:!|\bnot)\Z", _text_before(code, position)))


def _statement_end(code: str, start: int) -> int:
    landmark = re.compile(r"[;{]").search(code, start)
    if landmark is None:
        return len(code)
    return (partner(code, landmark.start()) or start) + 1 if landmark[0] == "{" else landmark.end()


def _text_before(code: str, position: int) -> str:
    return code[max(0, position - 400) : position].rstrip()


def _enclosing_calls(code: str, position: int) -> Iterator[tuple[str, int]]:
    """Each open parenthesis of the statement, innermost first, with the name before it, if any."""
    while (position := position - 1) >= 0 and code[position] not in ";{}":
        if code[position] == ")":
            position = partner(code, position) or 0
        elif code[position] == "(":
            name = re.search(r"\w*\Z", _text_before(code, position))
            yield name[0] if name else "", position


def _expression_start(code: str, end: int) -> int | None:
    """Walk back over `x`, `a.b->c[i]`, `(x)` or `std::get<0>(f(x))`, but not over a cast."""
    while True:
        while end and code[end - 1].isspace():
            end -= 1
        if end and code[end - 1] in ")]}>":
            start = partner(code, end - 1)
            if start is None or (code[end - 1] == ")" and not _follows_a_callee(code, start)):
                return start
            end = start
            continue
        name = re.search(r"\w+\Z", _text_before(code, end))
        if name is None or name[0] in _KEYWORDS:
            return None
        start = end - len(name[0])
        joiner = re.search(r"(::|\.|->|##)\s*(template\s+)?\Z", code[max(0, start - 400) : start])
        if joiner is None:
            return start
        end = start - len(joiner[0])
        if joiner[1] == "::" and not re.match(r"[\w>]", code[end - 1 : end]):
            return end


def _follows_a_callee(code: str, bracket: int) -> bool:
    line = code[code.rfind("\n", 0, bracket) + 1 : bracket].rstrip()
    if re.fullmatch(r"\s*#\s*define\s+\w+", line):
        return False
    if name := re.search(r"\w+\Z", line):
        return name[0] not in _KEYWORDS
    if not line.endswith((")", ">")):
        return line.endswith("]")
    last = code.rindex(line[-1], 0, bracket)
    first = partner(code, last)
    return first is not None and ";" not in code[first:last] and _follows_a_callee(code, first)
