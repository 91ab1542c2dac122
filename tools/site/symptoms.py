"""The index by symptom. `symptoms.toml` quotes each explanation, and this finds the quotation."""

import functools
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tools.lessons import LESSONS

from .prose import Block, blocks, prose_of

INDEX = Path(__file__).with_suffix(".toml")


@dataclass(frozen=True)
class Symptom:
    group: str
    symptom: str
    cause: str
    lesson: Path
    quote: str

    @property
    def anchor(self) -> str:
        return "symptom-" + "-".join(re.findall("[a-z0-9]+", self.symptom.lower()))

    def is_explained_by(self, block: Block) -> bool:
        return self.quote in " ".join(block.text.split())


@functools.cache
def symptoms(index: Path = INDEX) -> list[Symptom]:
    """Every entry of the index. Raises unless each quotation is in exactly one paragraph."""
    lessons = {path.name[:2]: path for path in LESSONS}
    paragraphs = {number: blocks(prose_of(path)) for number, path in lessons.items()}
    found = []
    for group, entries in tomllib.loads(index.read_text(encoding="utf-8")).items():
        for symptom, (number, cause, quote) in entries.items():
            if number not in lessons:
                raise ValueError(f"{index.name}: {symptom!r} names no lesson: {number!r}.")
            found.append(Symptom(group, symptom, cause, lessons[number], quote))
            places = sum(map(found[-1].is_explained_by, paragraphs[number]))
            if places != 1:
                raise ValueError(
                    f"{index}: {symptom!r} quotes {quote!r}, which is in {places} paragraphs "
                    f"of lesson {number}. Quote words that only its explanation has."
                )
    return found
