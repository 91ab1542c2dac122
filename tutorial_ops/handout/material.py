"""The lessons and the manual, wherever this copy of the package has them.

A notebook is read as plain JSON, so that none of this needs Jupyter.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..course.exercise import Exercise, find

Json = dict[str, Any]

PACKAGE = Path(__file__).parents[1]
# tools/build_package.py copies `notebooks` and `docs` here. In a checkout they are beside PACKAGE.
PACKAGED = Path(__file__).with_name("files")


class Problem(Exception):
    """Something for the user to mend. Its message is all that they need to see."""


def root() -> Path:
    """The folder that holds `notebooks` and `docs`."""
    for folder in (PACKAGED, PACKAGE.parent):
        if (folder / "notebooks" / "00_start_here.ipynb").is_file():
            return folder
    raise Problem(
        f"The package in {PACKAGE} was copied without its lessons. Install it with pip, or use a "
        "whole checkout."
    )


def lessons() -> list[Path]:
    return sorted((root() / "notebooks").glob("[0-9][0-9]_*.ipynb"))


def manual() -> list[Path]:
    """The pages of `docs`, and their pictures."""
    docs = root() / "docs"
    return sorted(
        file
        for file in docs.rglob("*")
        if file.suffix in (".md", ".png", ".svg")
        and not any(part.startswith(".") for part in file.relative_to(docs).parts)  # checkpoints
    )


def read(lesson: Path) -> Json:
    try:
        return json.loads(lesson.read_bytes())
    except ValueError as error:
        raise Problem(f"{lesson} is damaged ({error}). Install the package again.") from None


def source(cell: Json) -> str:
    return "".join(cell["source"])


def code_cells(notebook: Json) -> list[Json]:
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def exercises(notebook: Json) -> Iterator[tuple[Exercise, Json, Json]]:
    """(exercise, its stub's cell, its check's cell) for each exercise of `notebook`."""
    cells = code_cells(notebook)
    for stub, check in zip(cells, [*cells[1:], {"source": ""}], strict=True):
        if "exercise" in stub["metadata"].get("tags", ()):
            if not (called := re.match(r'check\("([a-z0-9-]+)"', source(check))):
                raise Problem(f"No check follows this exercise:\n{source(stub)}")
            yield find(called[1]), stub, check
