"""A reveal.js deck for each lesson, made from its cells.

This groups the cells into steps of the talk. `deck/deck.js` then cuts each step into as many
slides as it needs, in the browser, where the size of the text is known.
"""

import ast
import html
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import pygments
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from tools.lessons import LESSONS, read
from tutorial_ops.course.exercise import Exercise

from . import assets
from .cells import checked_exercise, is_set_up, stored, title
from .prose import Block, blocks, fenced, offline, parser

_HERE = Path(__file__).parent
_WORDS_SHOWN = 22  # a paragraph is cut at the first full stop after this many words
_SHOWN_WHOLE = re.compile(r"Exercise|Stretch|Step \d|Checklist")


@dataclass
class Item:
    kind: str  # a kind of block or of output, "code" or "prediction"
    html: str
    notes: str = ""
    held_back: bool = False  # until the speaker's next key press


@dataclass
class Step:
    title: str
    items: list[Item] = field(default_factory=list)


def _highlight(code: str, language: str, _attributes: str) -> str:
    lexer = get_lexer_by_name(language or "text")
    lines = pygments.highlight(code, lexer, HtmlFormatter(nowrap=True)).splitlines()
    return "<pre>" + "".join(f'<span class="line">{line}</span>' for line in lines) + "</pre>"


_MARKDOWN = parser()
_MARKDOWN.options["highlight"] = _highlight


def _html(text: str) -> str:
    # A deck stands alone, so only its links to the web are kept.
    return re.sub(r'<a href="(?!https?:)[^"]*"', "<a", _MARKDOWN.render(offline(text)))


def opening(paragraph: str) -> str:
    """The first sentences of a long paragraph, never cut inside code, maths, a link or emphasis."""
    spans = r"(?s)`.*?`|\$.*?\$|\[.*?\)|\*\*.*?\*\*|\*.*?\*|\".*?\"|\(.*?\)"
    for match in re.finditer(rf"{spans}|(?P<stop>\.)(?=\s+[A-Z`$*\[])", paragraph):
        shown, rest = paragraph[: match.end()], paragraph[match.end() :]
        if match["stop"] and len(shown.split()) >= _WORDS_SHOWN and len(rest.split()) >= 10:
            return shown
    return paragraph


def _prose(block: Block, whole: bool) -> Item:
    if "**Predict" in block.text:
        return Item("prediction", _html(block.text))
    shown = block.text if whole or block.kind != "paragraph" else opening(block.text)
    return Item(block.kind, _html(shown), notes=_html(block.text) if shown != block.text else "")


def _code(source: str, held_back: bool = False) -> Item:
    return Item("code", _html(fenced(source.strip(), "python")), held_back=held_back)


def _outputs(cell: NotebookNode) -> Iterator[Item]:
    for kind, text in map(stored, cell.outputs):
        shown = _html(text) if kind in ("text", "markdown") else text
        yield Item(f"output-{kind}", shown, held_back=not cell.source.startswith("show_source("))


def _help(exercise: Exercise) -> list[Step]:
    hints = [Item("paragraph", _html(hint), held_back=True) for hint in exercise.hints]
    return [
        Step(f"Hints for `{exercise.name}`", hints),
        Step(f"A solution of `{exercise.name}`", [_code(exercise.solution, held_back=True)]),
    ]


def _only_imports(cell: NotebookNode) -> bool:
    return all(
        isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(cell.source).body
    )


def steps(lesson: Path) -> list[Step]:
    """The talk. A step ends with a prediction or with an output, so no answer comes early."""
    heading, talk = title(lesson), [Step(title(lesson))]

    def last_kind() -> str:
        return talk[-1].items[-1].kind if talk[-1].items else ""

    for cell in read(lesson).cells:
        if cell.cell_type == "markdown":
            parts = blocks(cell.source)
            for block, following in zip(parts, [*parts[1:], None], strict=True):
                if block.kind == "heading":
                    heading = block.text.lstrip("# ")
                    talk.append(Step(heading))
                    continue
                # A paragraph that leads into a formula, a table or a prediction is needed in full.
                leads_in = following and following.kind not in ("paragraph", "heading")
                sets_up = following and "**Predict" in following.text
                whole = leads_in or sets_up or heading == title(lesson)
                item = _prose(block, bool(whole or _SHOWN_WHOLE.match(heading)))
                # What an output means is said beside it, once the room has looked.
                if last_kind().startswith("output") and item.kind == "paragraph" and not whole:
                    item.held_back = True
                    talk[-1].items.append(item)
                    talk.append(Step(heading))
                    continue
                if last_kind().startswith("output"):
                    talk.append(Step(heading))
                talk[-1].items.append(item)
            if any(item.kind == "prediction" for item in talk[-1].items):
                talk.append(Step(heading))  # the next cell's code may give the answer away
        elif exercise := checked_exercise(cell):
            talk[-1].items.append(_code(cell.source))
            talk += [*_help(exercise), Step(heading)]
        elif not is_set_up(cell) and not _only_imports(cell):
            if last_kind().startswith("output"):
                talk.append(Step(heading))
            talk[-1].items += [_code(cell.source), *_outputs(cell)]
    return [step for step in talk if step.items]


def _section(step: Step) -> str:
    items = "\n".join(
        f'<div class="{item.kind}{" fragment" * item.held_back}" '
        f'data-said="{html.escape(item.notes)}">{item.html}</div>'
        for item in step.items
    )
    return f"<section><h2>{_MARKDOWN.renderInline(step.title)}</h2>\n{items}</section>"


def write(folder: Path) -> None:
    static = folder / "_static"
    shutil.copytree(_HERE / "deck", static, dirs_exist_ok=True, ignore=lambda *_: ["deck.html"])
    shutil.copy(_HERE / "static" / "maths.js", static)
    colours = HtmlFormatter(style="a11y-high-contrast-light").get_token_style_defs("pre")
    (static / "code.css").write_text("\n".join(colours), encoding="utf-8")
    for package in assets.PACKAGES:
        assets.copy(package, static)
    template = Template((_HERE / "deck" / "deck.html").read_text(encoding="utf-8"))
    for lesson in LESSONS:
        deck = template.substitute(
            name=html.escape(title(lesson).replace("`", "")),
            heading=_MARKDOWN.renderInline(title(lesson)),
            steps="\n".join(map(_section, steps(lesson))),
        )
        (folder / f"{lesson.stem}.html").write_text(deck, encoding="utf-8")
