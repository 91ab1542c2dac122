"""Write the site's pages as Markdown for Sphinx, laid out as in the repository."""

import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from nbformat import NotebookNode

from tools.lessons import LESSONS, ROOT, read

from . import api, plans, wrong_answers
from .cells import checked_exercise, is_set_up, stored, title
from .prose import DOCS, PAGES, README, anchors, blocks, fenced, follow, links, offline, prose_of
from .symptoms import Symptom, symptoms

_PICTURES = {".png", ".svg", ".jpg"}
_LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml"}
_LANGUAGES |= dict.fromkeys((".cpp", ".cu", ".cuh", ".h"), "cpp")


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _code_cell(cell: NotebookNode) -> Iterator[str]:
    source = fenced(cell.source, "python")
    yield _folded("Set-up", source) if is_set_up(cell) else source
    for kind, text in map(stored, cell.outputs):
        yield f'<div class="output output-{kind}">\n\n{text}\n\n</div>'
    if exercise := checked_exercise(cell):
        for step, hint in enumerate(exercise.hints, 1):
            yield _folded(f"Hint {step} of {len(exercise.hints)}", hint)
        yield _folded("Solution", fenced(exercise.solution.strip(), "python"))


def _lesson(path: Path, index: list[Symptom]) -> str:
    parts, own = [], [symptom for symptom in index if symptom.lesson == path]
    for cell in read(path).cells:
        if cell.cell_type == "code":
            parts += _code_cell(cell)
            continue
        for block in blocks(cell.source):
            parts += [f"({symptom.anchor})=" for symptom in own if symptom.is_explained_by(block)]
            parts.append(block.text)
    slides = f'<a href="../slides/{path.stem}.html">Slides</a>'
    notebook = f"{{download}}`Notebook <{path.name}>`"
    parts.insert(1, f"{slides} · {notebook} · Lines that start with `~` depend on the machine.")
    return "\n\n".join(parts)


def _contents(caption: str, pages: list[str]) -> str:
    return "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"])


def _docs_in_order() -> list[Path]:
    """As in the table that ends the README, and then any that it does not list."""
    linked = [follow(README, address)[0] for address in links(prose_of(README))]
    last_mention = {path: place for place, path in enumerate(linked)}
    return sorted(DOCS, key=lambda path: last_mention.get(path, len(linked)))


def _index(index: list[Symptom]) -> str:
    parts = [
        "# What went wrong?",
        "This is a course on writing custom PyTorch operators, taught by repairing ones that "
        "broke. Find your symptom below, or begin at [lesson 00](notebooks/00_start_here.md). "
        "To do the exercises, [set it up](README.md) and run the notebooks.",
    ]
    for group, entries in itertools.groupby(index, lambda symptom: symptom.group):
        rows = [
            f"| [{s.symptom}](#{s.anchor}) | {s.cause} | {s.lesson.name[:2]} |" for s in entries
        ]
        table = "\n".join(["{.symptoms}", "| Symptom | Cause | Lesson |", "|:--|:--|--:|", *rows])
        parts += [f"## {group}", table]
    rows = [
        f'| [{title(p)}](notebooks/{p.stem}.md) | <a href="slides/{p.stem}.html">Slides</a> |'
        for p in LESSONS
    ]
    return "\n\n".join(
        [
            *parts,
            "## Lessons and slides",
            "\n".join(["| Lesson | For a room |", "|:--|:--|", *rows]),
            _contents("Start", ["Index by symptom <self>", "About the course <README>"]),
            _contents("Lessons", [f"notebooks/{path.stem}" for path in LESSONS]),
            _contents("Docs", [f"docs/{path.stem}" for path in _docs_in_order()]),
            _contents("API", [f"api/{module.__name__}" for module in api.MODULES]),
        ]
    )


def _source(path: Path) -> str:
    """The page for a file that the prose links to, or for a folder with its source files folded."""

    def listing(file: Path) -> str:
        return fenced(file.read_text(encoding="utf-8"), _LANGUAGES.get(file.suffix, "text"))

    parts = ["---\norphan: true\nnosearch: true\n---", f"# `{path.relative_to(ROOT).as_posix()}`"]
    if path.is_file():
        return "\n\n".join([*parts, listing(path)])
    files = [file for file in sorted(path.rglob("*")) if file.suffix in _LANGUAGES]
    parts += [_folded(file.relative_to(path).as_posix(), listing(file)) for file in files]
    return "\n\n".join(parts)


def _name(path: Path) -> str:
    """Where the page for a file or folder of the repository goes."""
    relative = path.relative_to(ROOT)
    if path in PAGES:
        return relative.with_suffix(".md").as_posix()
    return f"source/{relative.as_posix().replace('.', '_')}.md"


def write(folder: Path) -> None:
    index = symptoms()
    pages = {"index.md": _index(index)}
    pages |= {f"api/{module.__name__}.md": api.page(module) for module in api.MODULES}
    copied = list(LESSONS)
    for path in PAGES:
        text = _lesson(path, index) if path in LESSONS else prose_of(path)
        if path == plans.PAGE:
            text = plans.with_slides(text)
        for address in set(links(prose_of(path))):
            target, anchor = follow(path, address)
            if target.suffix in _PICTURES:
                copied.append(target)
                continue
            new = Path(os.path.relpath(ROOT / _name(target), path.parent)).as_posix()
            if target not in PAGES:
                pages[_name(target)] = _source(target)
            elif anchor:
                new += "#" + anchors(target).get(anchor, anchor)
            text = text.replace(f"]({address})", f"]({new})")
        if path == wrong_answers.PAGE:
            text += "\n" + wrong_answers.tables()
        pages[_name(path)] = offline(text)
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n", encoding="utf-8")
    for path in copied:
        (folder / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.relative_to(ROOT))
