"""A reveal.js deck for each lesson. Its author chose each slide, in the metadata of a cell.

docs/site.md has the format. A slide quotes its code and its output from the cell, so they cannot
drift from the lesson.
"""

import functools
import html
import re
import shutil
import textwrap
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

import pygments
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from tools.lessons import LESSONS, read, tags

from . import assets
from .cells import checked_exercise, stored, title
from .prose import blocks, fenced, offline, parser

_HERE = Path(__file__).parent
_KEYS = ("title", "code", "language", "output", "picture", "text", "predict")


@dataclass(frozen=True)
class Slide:
    title: str
    code: str  # a fenced block, as is `output`
    output: str
    picture: str  # HTML
    text: str
    predict: str
    exercise: str  # the name of the one that it sets or solves
    notes: str
    sections: tuple[str, ...]  # the lesson's headings above it


def excerpt(text: str, marks: bool | list[str]) -> str:
    """All of `text`, or for each pair of marks the lines from the one with the first mark to the
    one with the second."""
    if marks is True:
        return text.strip("\n")
    if not isinstance(marks, list) or not marks or len(marks) % 2:
        raise ValueError(f"an excerpt is `true` or pairs of marks, not {marks!r}")
    lines, kept, end = text.splitlines(), list[str](), 0

    def find(mark: str, start: int) -> int:
        for number in range(start, len(lines)):
            if mark in lines[number]:
                return number
        raise ValueError(f"no line from line {start + 1} on has {mark!r}")

    for first, last in zip(marks[::2], marks[1::2], strict=True):
        start = find(first, end)
        if kept and any(map(str.strip, lines[end:start])):
            kept.append(lines[start].removesuffix(lines[start].lstrip()) + "...")
        end = find(last, start) + 1
        kept += lines[start:end]
    return textwrap.dedent("\n".join(kept))


def _printed(cell: NotebookNode) -> str:
    shown = [o for o in cell.get("outputs", ()) if "image/png" not in o.get("data", {})]
    texts = (o.get("text") or o.data.get("text/markdown") or o.data["text/plain"] for o in shown)
    return "\n".join(text.rstrip("\n") for text in texts)


def _slide(chosen: dict[str, Any], cells: list[NotebookNode], at: int, *sections: str) -> Slide:
    if unknown := set(chosen) - set(_KEYS):
        raise ValueError(f"{unknown.pop()!r} is none of {', '.join(_KEYS)}")
    cell = cells[at]
    solved = checked_exercise(cell)
    exercise = checked_exercise(cells[at + 1]) if "exercise" in tags(cell) else solved
    code = output = picture = ""
    if "code" in chosen:
        source = excerpt(solved.solution if solved else cell.source, chosen["code"])
        code = fenced(source, chosen.get("language", "python"))
    if "output" in chosen:
        language = "text" if code else chosen.get("language", "text")
        output = fenced(excerpt(_printed(cell), chosen["output"]), language)
    if "picture" in chosen:
        outputs = map(stored, cell.get("outputs", ()))
        pictures = dict(enumerate((text for kind, text in outputs if kind == "picture"), 1))
        if not (picture := pictures.get(chosen["picture"], "")):
            raise ValueError(f"its cell has no picture {chosen['picture']}")
    near = [cell] if cell.cell_type == "markdown" else cells[at - 1 : at + 2]
    notes = [c.source for c in near if c.cell_type == "markdown"]
    return Slide(
        chosen["title"],
        code,
        output,
        picture,
        chosen.get("text", ""),
        chosen.get("predict", ""),
        exercise.name if exercise else "",
        "\n\n".join([*notes, *(exercise.hints if exercise else ())]),
        sections,
    )


@functools.cache
def slides(lesson: Path) -> list[Slide]:
    """The slides that follow the cover."""
    cells, found, sections = read(lesson).cells, [], list[str]()
    for at, cell in enumerate(cells):
        for block in blocks(cell.source) if cell.cell_type == "markdown" else ():
            if block.kind == "heading":
                marks, heading = block.text.split(" ", 1)
                sections[len(marks) - 1 :] = [heading]
        for chosen in cell.metadata.get("slides", ()):
            try:
                found.append(_slide(chosen, cells, at, *sections))
            except ValueError as error:
                raise ValueError(f"{lesson.name}, slide {chosen['title']!r}: {error}.") from None
    return found


def _highlight(code: str, language: str, _attributes: str) -> str:
    lexer = get_lexer_by_name(language or "text", stripnl=False)
    lines = pygments.highlight(code, lexer, HtmlFormatter(nowrap=True)).splitlines()
    return "<pre>" + "".join(f'<span class="line">{line}</span>' for line in lines) + "</pre>"


_MARKDOWN = parser()
_MARKDOWN.options["highlight"] = _highlight


def _html(text: str) -> str:
    # A deck stands alone, so only its links to the web are kept.
    return re.sub(r'<a href="(?!https?:)[^"]*"', "<a", _MARKDOWN.render(offline(text)))


def _section(slide: Slide) -> str:
    parts = {
        "code": _html(slide.code),
        "output": _html(slide.output),
        "picture": slide.picture,
        "text": _html(slide.text),
        "predict": slide.predict and _html(f"**Predict:** {slide.predict}"),
    }
    body = "\n".join(f'<div class="{kind}">{part}</div>' for kind, part in parts.items() if part)
    footer = slide.exercise and f"<footer>Exercise <code>{slide.exercise}</code></footer>"
    return (
        f'<section><div class="page"><h2>{_MARKDOWN.renderInline(slide.title)}</h2>\n{body}</div>'
        f'{footer}<aside class="notes">{_html(slide.notes)}</aside></section>'
    )


def write(folder: Path, lessons: list[Path] = LESSONS) -> None:
    static = folder / "_static"
    shutil.copytree(_HERE / "deck", static, dirs_exist_ok=True, ignore=lambda *_: ["deck.html"])
    shutil.copy(_HERE / "static" / "maths.js", static)
    colours = HtmlFormatter(style="a11y-high-contrast-light").get_token_style_defs("pre")
    (static / "code.css").write_text("\n".join(colours), encoding="utf-8")
    for package in ("katex", "reveal.js"):
        assets.copy(package, static)
    template = Template((_HERE / "deck" / "deck.html").read_text(encoding="utf-8"))
    for lesson in lessons:
        deck = template.substitute(
            name=html.escape(title(lesson).replace("`", "")),
            heading=_MARKDOWN.renderInline(title(lesson)),
            slides="\n".join(map(_section, slides(lesson))),
        )
        (folder / f"{lesson.stem}.html").write_text(deck, encoding="utf-8")
