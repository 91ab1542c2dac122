"""Link each part of a workshop plan to its slides."""

import re

from tools.lessons import ROOT

from .slides import slides

PAGE = ROOT / "docs" / "instructors.md"

# A lesson's link in a row of a plan, and what is said of it before the next link or column.
PART = re.compile(r"\[\d\d\]\(\.\./notebooks/(\w+)\.ipynb\)([^|\[]*)")


def span(stem: str, words: str) -> tuple[int, int]:
    """The numbers of the first and the last slide of a part that goes `from "A"` or `to "B"`."""
    deck = dict(enumerate(slides(ROOT / "notebooks" / f"{stem}.ipynb"), 2))  # the cover is 1
    ends = {"from": [1], "to": [max(deck)]}
    for end, section in re.findall(r'\b(from|to) "(.+?)"', words):
        ends[end] = [number for number, slide in deck.items() if section in slide.sections]
        if not ends[end]:
            raise ValueError(f"{PAGE.name} names {section!r}, which has no slide in {stem}.")
    return ends["from"][0], ends["to"][-1]


def with_slides(text: str) -> str:
    def row(match: re.Match[str]) -> str:
        links = []
        for stem, words in PART.findall(match[2]):
            first, last = span(stem, words)
            address = f"../slides/{stem}.html?last={last}#/{first}"
            links.append(f'<br><a href="{address}">Slides {first}–{last} of {stem[:2]}</a>')
        return match[1] + match[2] + "".join(links)

    return re.sub(r"(?m)^(\| \d+:\d\d \| \d+ \|)([^|]*)", row, text)
