"""Read the Markdown of the lessons and the docs: its blocks, its headings and its links."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin

from tools.lessons import LESSONS, ROOT, read

README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *DOCS, *LESSONS]


def parser() -> MarkdownIt:
    return MarkdownIt("commonmark").enable("table").use(dollarmath_plugin, double_inline=True)


_PARSER = parser()


@dataclass(frozen=True)
class Block:
    kind: str  # heading, paragraph, math_block, table, fence, bullet_list...
    text: str


def blocks(text: str) -> list[Block]:
    lines = text.splitlines()
    return [
        Block(token.type.removesuffix("_open"), "\n".join(lines[slice(*token.map)]).rstrip())
        for token in _PARSER.parse(text)
        if token.level == 0 and token.map
    ]


@functools.cache
def prose_of(page: Path) -> str:
    if page.suffix != ".ipynb":
        return page.read_text(encoding="utf-8")
    return "\n\n".join(cell.source for cell in read(page).cells if cell.cell_type == "markdown")


def fenced(source: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{source.rstrip()}\n{fence}"


def offline(text: str) -> str:
    """`text` with each picture from another host, such as a badge, replaced by its description."""
    return re.sub(r"!\[([^\]]*)\]\(https?://[^)]*\)", r"\1", text)


def code(text: str) -> list[tuple[str, str]]:
    """The language and the text of each fenced block, and of each span, which has no language."""
    fences = [(t.info, t.content) for t in _PARSER.parse(text) if t.type == "fence"]
    return fences + [("", t.content) for t in _inlines(text) if t.type == "code_inline"]


def _inlines(text: str) -> Iterator[Token]:
    for token in _PARSER.parse(text):
        yield from token.children or ()


def links(text: str) -> list[str]:
    """The addresses of the links and pictures in `text` that stay inside the repository."""
    found = (str(t.attrs.get("href") or t.attrs.get("src") or "") for t in _inlines(text))
    return [address for address in found if address and not urlsplit(address).scheme]


def follow(page: Path, address: str) -> tuple[Path, str]:
    """The file and the anchor that `address` means on `page`."""
    file, _, anchor = address.partition("#")
    return (page.parent / unquote(file)).resolve() if file else page, unquote(anchor)


@functools.cache
def anchors(page: Path) -> dict[str, str]:
    """Each heading's anchor where `page` is read, mapped to its anchor on the site.

    GitHub and the site lower the case and drop punctuation. Jupyter only replaces the spaces.
    """
    tokens, seen, found = _PARSER.parse(prose_of(page)), Counter[str](), {}
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            parts = tokens[index + 1].children or ()
            title = "".join(p.content for p in parts if p.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            unique = f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1
            found.setdefault(title.replace(" ", "-") if page.suffix == ".ipynb" else unique, unique)
    return found


def broken_links(page: Path) -> list[str]:
    broken = []
    for address in links(prose_of(page)):
        target, anchor = follow(page, address)
        has_headings = target.suffix in (".md", ".ipynb")
        if not target.exists() or (anchor and has_headings and anchor not in anchors(target)):
            broken.append(address)
    return broken
