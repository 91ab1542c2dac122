"""Execute lessons and store them with their outputs:  python -m tools.store_notebooks [FILE ...]"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from .colab import configured, point_lesson
from .lessons import LESSONS, code_cells, execute, read

_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
# These lines tell only of what was in the author's cache.
_BUILD_PROGRESS = re.compile(r"^~ (Building .*\.\.\.|Still building .*|Built .* in \d+ s)\n", re.M)


def _drop_build_progress(notebook: NotebookNode) -> None:
    for cell in code_cells(notebook):
        for output in cell.outputs:
            if output.output_type == "stream":
                output.text = _BUILD_PROGRESS.sub("", output.text)
        cell.outputs = [output for output in cell.outputs if output.get("text") != ""]


def _tidy(notebook: NotebookNode) -> None:
    """Drop what editors leave behind, so that a diff shows only what an author changed."""
    notebook.metadata = nbformat.from_dict(_METADATA)
    notebook.nbformat_minor = 5
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        kept = {key: cell.metadata[key] for key in ("slides", "tags") if cell.metadata.get(key)}
        cell.metadata = nbformat.from_dict(kept)
    # Folded, in JupyterLab and on Colab.
    code_cells(notebook)[0].metadata.update(jupyter={"source_hidden": True}, cellView="form")


def store(path: Path) -> None:
    """A lesson that fails is left as it was."""
    notebook = read(path)
    point_lesson(notebook, path.name, configured())
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, {"TUTORIAL_OPS_PROGRESS": os.path.join(folder, "progress.json")})
    _drop_build_progress(notebook)
    _tidy(notebook)
    draft = path.with_name(f".{path.name}.draft")
    nbformat.write(notebook, draft)
    draft.replace(path)


def main(arguments: list[str]) -> None:
    import matplotlib.font_manager  # noqa: F401  (its first import writes a notice to a cell)

    for path in [Path(argument) for argument in arguments] or LESSONS:
        start = time.monotonic()
        store(path)
        print(f"{path.name}: stored after {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
