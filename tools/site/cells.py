"""What the site and the slides both need to know of a lesson's cells."""

import functools
import html
import re
from pathlib import Path

from nbformat import NotebookNode

from tutorial_ops.course.exercise import Exercise, find

from .prose import blocks, fenced, prose_of


@functools.cache
def title(page: Path) -> str:
    return blocks(prose_of(page))[0].text.lstrip("# ")


def is_set_up(cell: NotebookNode) -> bool:
    return bool(cell.metadata.get("jupyter", {}).get("source_hidden"))


def checked_exercise(cell: NotebookNode) -> Exercise | None:
    called = re.fullmatch(r'check\("([a-z0-9-]+)", .+\)', cell.source)
    return find(called[1]) if called else None


def stored(output: NotebookNode) -> tuple[str, str]:
    """A stored output as ("picture", HTML), ("html", HTML) or ("markdown" or "text", Markdown)."""
    if output.output_type == "stream":
        return "text", fenced(output.text, "text")
    if output.output_type == "error":
        raise ValueError(f"A lesson is stored with an error: {output.ename}: {output.evalue}")
    data = output.data
    if "image/png" in data:
        width = output.metadata.get("image/png", {}).get("width", "")
        alt = html.escape(data["text/plain"].removeprefix("Picture: "))
        source = "data:image/png;base64," + "".join(data["image/png"].split())
        return "picture", f'<img alt="{" ".join(alt.split())}" width="{width}" src="{source}">'
    if "text/html" in data:
        # A blank line would end the HTML, where it is set in Markdown.
        return "html", data["text/html"].replace("\n", "&#10;")
    if "text/markdown" in data:
        return "markdown", data["text/markdown"]
    return "text", fenced(data["text/plain"], "text")
