"""A Sphinx extension that lists every section for `static/search.js`, in place of Sphinx's index.

The list is a script, because a browser refuses to fetch data from file://.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

_PASSAGES = (nodes.section, addnodes.desc)  # the latter is an entry of the API


def _own(node: nodes.Element) -> Iterator[nodes.Element]:
    """What is in `node`, but not in a passage of its own."""
    for child in node.children:
        if isinstance(child, nodes.Element) and not isinstance(child, _PASSAGES):
            yield child
            yield from _own(child)


def _passage(node: nodes.Element, page: str, page_title: str) -> dict[str, str]:
    own = list(_own(node))

    def text_of(*kinds: type) -> str:
        return " ".join(" ".join(part.astext().split()) for part in own if isinstance(part, kinds))

    anchors = [anchor for part in (node, *own) for anchor in part["ids"]]
    symptoms = [a.removeprefix("symptom-") for a in anchors if a.startswith("symptom-")]
    return {
        "address": f"{page}.html#{anchors[0]}",
        "page": page_title,
        "heading": text_of(nodes.title, addnodes.desc_name),
        "symptoms": " ".join(symptoms),
        "stressed": text_of(nodes.emphasis, nodes.strong),  # as a term is, where it is defined
        "prose": text_of(nodes.paragraph),
        "code": text_of(nodes.literal_block),
    }


def setup(app: Sphinx) -> None:
    passages: list[dict[str, str]] = []

    def collect(app: Sphinx, tree: nodes.document, page: str) -> None:
        if page != "index" and "nosearch" not in app.env.metadata[page]:
            found = tree.findall(lambda node: isinstance(node, _PASSAGES))
            passages.extend(_passage(node, page, app.env.titles[page].astext()) for node in found)

    def write(app: Sphinx, error: Exception | None) -> None:
        if not error:
            script = f"const SECTIONS = {json.dumps(passages)};\n"
            Path(app.outdir, "_static", "sections.js").write_text(script, encoding="utf-8")

    app.connect("builder-inited", lambda app: setattr(app.builder, "search", False))
    app.connect("doctree-resolved", collect)
    app.connect("build-finished", write)
