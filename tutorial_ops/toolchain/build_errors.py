"""Cut a compiler's output down to its first errors, each shown at the learner's own line."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch

from tutorial_ops.emulator.scanner import normalise
from tutorial_ops.toolchain.advice import advise, unpaired_bracket

# What was compiled, by the label that `labelled` gave to each: a string's name, or a file's path.
Sources = Mapping[str, str]

_MAX_ERRORS = 3
_MAX_WIDTH = 400

# g++ and clang write "file:3:7: error: ...", and nvcc "file(3): error: ...".
_MESSAGE = re.compile(
    r"(?P<file>\S.*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\)): +"
    r"(?:(?:fatal |catastrophic )?(?P<level>error|warning|note)(?: #[\w-]+)?: +)?(?P<text>.*)"
)
# What g++ and clang put before the words of an __attribute__((error("..."))).
_ATTRIBUTE = re.compile(r"^call to .* declared with (?:attribute error|'error' attribute): ")
_REFUSAL = "the CPU emulator does not support"
_HINTS = {
    r"Python\.h": "Install Python's headers: `sudo apt install python3-dev` on Debian or Ubuntu.",
    r"Killed signal": "The compiler was killed, most likely for want of memory.",
    r"invalid cast from type .*(__half|__nv_bfloat16)'|call to '(__half|__nv_bfloat16)::": (
        "PyTorch builds extensions without the casts of __half and __nv_bfloat16. Call "
        "__half2float and its relatives, or pass extra_cuda_cflags="
        "['-U__CUDA_NO_HALF_CONVERSIONS__', '-U__CUDA_NO_BFLOAT16_CONVERSIONS__']."
    ),
    _REFUSAL: "docs/emulator.md lists what the emulator runs.",
}


class BuildError(RuntimeError):
    """Source could not be compiled, linked or loaded. `log` is the compiler's whole output."""

    def __init__(self, message: str | None, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@dataclass
class _Error:
    text: str
    places: list[tuple[str, int]]  # where it is, then the places that led there
    includes: list[tuple[str, int]] = field(default_factory=list)  # which say less than those
    notes: list[str] = field(default_factory=list)


def labelled(label: str, source: str) -> str:
    """Make the compiler count lines from the start of `source`, and call it `label`."""
    escaped = label.replace("\\", "\\\\").replace('"', '\\"')
    return f'#line 1 "{escaped}"\n{normalise(source)}\n\n'


def label_of(file: str) -> str:
    """One spelling for a file that a compiler or a debugger names."""
    folder, name = os.path.split(file)
    return os.path.join(os.path.realpath(folder), name) if os.path.isabs(file) else file


def place(sources: Sources, label: str, line: int) -> str:
    """As in "tile.cuh, line 3". A file's folder is shown only if another has the same name."""
    name = os.path.basename(label)
    is_ambiguous = sum(os.path.basename(other) == name for other in sources) > 1
    return f"{label if is_ambiguous else name}, line {line}"


def quote(sources: Sources, label: str, line: int) -> str:
    """Show one line of a source with its number."""
    lines = normalise(sources[label]).split("\n")
    return f"{line:>5} | {lines[line - 1].rstrip()}" if 0 < line <= len(lines) else ""


def compile_error(what: str, log: str, sources: Sources) -> BuildError:
    """Explain a failed build."""
    errors = list(_errors(log))
    # What follows a refusal is the confusion that it caused.
    refusals: dict[str, _Error] = {}  # the first of each feature
    for error in errors:
        if _REFUSAL in error.text:
            if "cuBLAS" in error.text:  # g++ starts inside the macro that checks the call's status
                error.places.reverse()
            refusals.setdefault(error.text.rsplit(" (", 1)[0], error)
    errors = [*refusals.values()] or errors
    first_at: dict[tuple[str, int], _Error] = {}  # later errors on a line follow from its first
    for error in errors:
        first_at.setdefault(error.places[0], error)
    shown = list(dict.fromkeys(_show(error, sources) for error in first_at.values()))
    if not shown:  # from the linker or the driver
        shown = ["\n".join(_shorten(line) for line in log.splitlines()[-12:] if line.strip())]
    if len(shown) > _MAX_ERRORS:
        shown[_MAX_ERRORS:] = ["More errors follow. Fix the first: it may be causing the others."]
    if advice := _advice(errors[0] if errors else _Error(log, []), sources):
        shown[0] += f"\n{advice}"
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, "\n".join(shown))]
    return BuildError("\n\n".join([f"{_capital(what)} did not compile.", *shown, *hints]), log)


def reject_missing_return(what: str, log: str, sources: Sources) -> None:
    """Raise on a function with no `return`. g++ only warns, and calling it kills the process."""
    pattern = r"^(.*): warning: (no return statement in function returning non-void).*$"
    for where, text in re.findall(pattern, log, re.MULTILINE):
        if label_of(re.sub(r"(:\d+)+$", "", where)) in sources:
            raise compile_error(what, f"{where}: error: {text}", sources)


def load_error(what: str, error: Exception, sources: Sources) -> BuildError:
    """Explain a library that compiled and does not load."""
    what = _capital(what)
    missing = re.search(r"(?:undefined symbol: |symbol not found.*'_)(\w+)", str(error))
    if missing is None:
        return BuildError(f"{what} compiled, but did not load: {_shorten(str(error))}")
    function = torch._C._demangle(missing[1])  # type: ignore[attr-defined]
    name = re.findall(r"\w+", re.split(r"[(<\[]", function)[0])[-1]
    mentions = [
        f"{place(sources, label, number)}:\n{quote(sources, label, number)}"
        for label, source in sources.items()
        for number, line in enumerate(normalise(source).split("\n"), 1)
        if re.search(rf"\b{name}\s*[(<]", line)
    ]
    summary = (
        f"{what} did not link: `{function}` is declared but never defined. A definition must have "
        "exactly the name and parameter types of its declaration, `const` and `&` included."
    )
    return BuildError("\n\n".join([summary, *mentions[:_MAX_ERRORS]]), str(error))


def _errors(log: str) -> Iterator[_Error]:
    current: _Error | None = None
    context: list[tuple[str, int]] = []
    includes: list[tuple[str, int]] = []
    for line in log.splitlines():
        if included := re.match(r"(?:In file included| +) from (.*?):(\d+)[:,]", line):
            includes.append((label_of(included[1]), int(included[2])))
        elif inlined := re.match(r" +inlined from .* at (.+?):(\d+)(?::\d+)?[:,]$", line):
            context.append((label_of(inlined[1]), int(inlined[2])))
        elif instantiated := re.search(r"at line (\d+) of (.*?) *$", line):
            if current:
                current.places.append((label_of(instantiated[2]), int(instantiated[1])))
        elif message := _MESSAGE.fullmatch(line):
            where = label_of(message["file"]), int(message["line"] or message["nvcc_line"])
            level, text = message["level"], _ATTRIBUTE.sub("", message["text"])
            if level is None:  # "required from here" comes before its error
                context.append(where)
            elif level == "note":
                if current and re.search(r"expansion of|expanded from|requested here", text):
                    current.places.append(where)
                elif current and re.search(
                    r"^suggested.*: \S|no known conversion|you forget", text
                ):
                    current.notes.append(text)
            elif current and re.search(r"no type named 'type' in 'struct std::enable_if", text):
                context, includes = [], []  # g++ is saying why one candidate did not fit
            else:
                if current:
                    yield current
                current = _Error(text, [where, *context], includes) if level == "error" else None
                context, includes = [], []
    if current:
        yield current


def _advice(error: _Error, sources: Sources) -> str | None:
    for label, line in error.places + error.includes:
        # The learner did not write the functions' bindings.
        if label in sources and label != "functions" and quote(sources, label, line):
            if advice := advise(" ".join([error.text, *error.notes]), sources[label], line):
                return advice
            break
    # After an unclosed brace, the compiler first stumbles beyond the end of the source.
    unpaired = {label: unpaired_bracket(source) for label, source in sources.items()}
    found = [
        f"In {os.path.basename(label)}: {advice}" for label, advice in unpaired.items() if advice
    ]
    return found[0] if len(found) == 1 else None


def _show(error: _Error, sources: Sources) -> str:
    text = "\n".join(_shorten(text) for text in [error.text, *error.notes[:1]])
    for label, line in error.places + error.includes:
        if label in sources:
            shown = f"{place(sources, label, line)}: error: {text}\n{quote(sources, label, line)}"
            return shown.rstrip()
    return f"{place(sources, *error.places[0])}: error: {text}"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _shorten(text: str) -> str:
    text = re.sub(r"(?<![\w.>)])/(?:[^/:'\"\n]+/)+(?=[\w.+-]+)", "", text)
    return text if len(text) <= _MAX_WIDTH else text[:_MAX_WIDTH] + "..."
