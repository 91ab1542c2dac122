"""A source with the user's headers that it includes, so that all can be rewritten together.

Each header is spliced in where it is first included, the whole is rewritten, and the lines go back
to their files. So a kernel is judged with the macros and functions of its headers. The compiler
then includes the rewritten copies, and still decides what `#if` and include guards leave out.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from tutorial_ops.emulator.scanner import code_only, normalise
from tutorial_ops.toolchain import flags
from tutorial_ops.toolchain.build_errors import label_of, labelled

_INCLUDE = re.compile(
    r"(?m)(?:^[ \t]*#[ \t]*include\b|\b__has_include[ \t]*\()[ \t]*"
    r'(?P<name>"[^"\n]*"|<[^>\n]*>|\w+)'
)
_DEFINE = re.compile(r'(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(?P<name>".*"|<.*>)')
# Libraries that the emulator refuses by name, and that are too large to read at every load.
_VENDOR = re.compile(r"(?:cutlass|cute|cub|thrust|cuda/std)/|cudnn_frontend")
_NOT_THE_USERS = (
    Path(torch.__file__).parent / "include",
    Path(__file__).parent / "include",
    Path(__file__).parents[1] / "emulator" / "include",
    Path(sys.base_prefix, "include"),
    Path("/usr/include"),
)


def read_source(path: str) -> str:
    data = Path(path).read_bytes()
    try:
        return normalise(data.decode())
    except UnicodeDecodeError:
        return normalise(data.removeprefix("\ufeff".encode()).decode("latin-1"))


class SourceFiles:
    """What one run of a compiler reads of the user's code.

    `roots` are compiled one after another. Each is labelled with its path if it is a file.
    `preprocessor_flags` say where headers are, and the files of their `-include` come first.
    `sources` holds the roots and the headers.
    """

    def __init__(self, roots: Mapping[str, str], preprocessor_flags: Sequence[str] = ()) -> None:
        self.sources = dict(roots)
        self._quoted_folders = flags.values(preprocessor_flags, "-iquote")
        folders = [f for o in ("-I", "-isystem") for f in flags.values(preprocessor_flags, o)]
        self._folders = [folder for folder in folders if not flags.is_toolkit(folder)]
        definitions = (d.partition("=") for d in flags.values(preprocessor_flags, "-D"))
        self._from_flags = {name: value for name, _, value in definitions}
        self._macros: dict[str, set[str]] = {}  # those that may name a header
        self._headers: dict[str, str] = {}  # the label of each, by its real path
        forced = "".join(f'#include "{f}"\n' for f in flags.values(preprocessor_flags, "-include"))
        roots = {"-include": forced, **roots} if forced else roots
        self._roots = list(roots)
        # Every line, with the index of its root or the label of its header.
        self._lines: list[tuple[int | str, str]] = []
        for index, (label, text) in enumerate(roots.items()):
            self._splice(index, label, normalise(text))

    @property
    def text(self) -> str:
        """All the files as one."""
        return "\n".join(line for _, line in self._lines)

    def rewritten(self, rewrite: Callable[[str], str] = str) -> tuple[str, dict[str, str]]:
        """Return the text to compile, and the files to put beside it.

        `rewrite` must keep each line where it is, though it may add some at the top.
        """
        lines = rewrite(self.text).split("\n")
        added = len(lines) - len(self._lines)
        files: dict[int | str, list[str]] = {}
        has_changed_a_header = False
        for (owner, old), new in zip(self._lines, lines[added:], strict=True):
            files.setdefault(owner, []).append(new)
            has_changed_a_header |= isinstance(owner, str) and new != old

        # A header that is found by two names is still one file, as `#pragma once` needs.
        unit = hashlib.sha256(repr([self.sources, lines]).encode()).hexdigest()[:12]
        headers = self._headers.values()
        copies = {label: f"{unit}-{n}.h" for n, label in enumerate(headers) if has_changed_a_header}

        names = {_placeholder(label): f'"{copies.get(label, label)}"' for label in headers}

        def finished(owner: int | str, label: str) -> str:
            text = "\n".join(files[owner][:-1])
            return labelled(label, re.sub(r'"header-\w+"', lambda m: names.get(m[0], m[0]), text))

        text = "".join(f"{line}\n" for line in lines[:added])
        text += "".join(finished(index, label) for index, label in enumerate(self._roots))
        # An edited header then gets a new entry in the cache, and a loaded library stays on disk.
        text += f"// {unit}\n" * bool(headers)
        return text, {name: finished(label, label) for label, name in copies.items()}

    def _splice(self, owner: int | str, label: str, text: str) -> None:
        code = code_only(text)
        uses = [*_INCLUDE.finditer(code)]
        included = {use["name"] for use in uses}
        for macro in _DEFINE.finditer(code):
            self._macros.setdefault(macro[1], set()).add(text[slice(*macro.span("name"))])
            if macro[1] in included:  # the compiler can then choose between its definitions
                uses.append(macro)
        includes: dict[int, list[re.Match[str]]] = {}
        for use in uses:
            includes.setdefault(code.count("\n", 0, use.start()), []).append(use)
        start = 0
        # The empty line at the end keeps a last backslash from joining two files.
        for number, line in enumerate([*text.split("\n"), ""]):
            found, length = [], len(line)
            for use in reversed(includes.get(number, [])):
                first, last = use.span("name")
                if path := self._find(text[first:last], label):
                    real = os.path.realpath(path)
                    if real not in self._headers:
                        self._headers[real] = label_of(path)
                        found.append(self._headers[real])
                    name = _placeholder(self._headers[real])
                    line = line[: first - start] + name + line[last - start :]
            self._lines.append((owner, line))
            start += length + 1
            for header in found:
                self.sources[header] = read_source(header)
                self._splice(header, header, self.sources[header])

    def _find(self, name: str, includer: str) -> str | None:
        """Look for a header where the compiler would, and return it if it is the user's."""
        if name in self._from_flags:
            name = self._from_flags[name]
        elif len(meanings := self._macros.get(name, set())) == 1:
            (name,) = meanings
        if name[:1] not in ('"', "<") or _VENDOR.match(name[1:]):
            return None
        folders = self._folders
        if name[0] == '"':
            beside = [os.path.dirname(includer)] * os.path.isabs(includer)
            folders = [*beside, *self._quoted_folders, *folders]
        for path in [name[1:-1], *(os.path.join(folder, name[1:-1]) for folder in folders)]:
            if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.R_OK):
                return None if any(map(Path(path).is_relative_to, _NOT_THE_USERS)) else path
        return None


def _placeholder(label: str) -> str:
    """Stands for a header's name, which a rewrite might take for that of a library."""
    return f'"header-{hashlib.sha256(os.fsencode(label)).hexdigest()[:16]}"'
