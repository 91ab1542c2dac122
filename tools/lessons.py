"""Read and run the lessons. `make notebooks` and the tests share this."""

import os
import re
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbval.kernel import CURRENT_ENV_KERNEL_NAME, NbvalKernelspecManager

ROOT = Path(__file__).resolve().parents[1]
LESSONS = sorted((ROOT / "notebooks").glob("[0-9][0-9]_*.ipynb"))


def read(path: Path) -> NotebookNode:
    return nbformat.read(path, as_version=4)


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def first_cell(old: str, repository: str | None = None) -> str:
    """The set-up cell for a lesson whose first cell is `old`, which keeps its call of `setup`."""
    if repository is None:
        settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
        repository = settings["tool"]["tutorial_ops"]["repository"]
    call = re.search(r"^device = setup\(.*\)$", old, re.MULTILINE)
    if not call:
        raise ValueError("A lesson's first code cell must end with `device = setup()`.")
    template = (ROOT / "tools" / "first_cell.py").read_text(encoding="utf-8").strip()
    template = template.replace('REPOSITORY = ""', f'REPOSITORY = "{repository}"')
    return template.replace("device = setup()", call[0])


def execute(notebook: NotebookNode, environment: Mapping[str, str] | None = None) -> NotebookNode:
    """Run every cell in a new kernel of this interpreter, and raise at the first that fails."""
    with tempfile.TemporaryDirectory() as folder:
        # Sockets in a folder, since two kernels that start at once can pick the same port.
        sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        manager = AsyncKernelManager(
            kernel_name=CURRENT_ENV_KERNEL_NAME,
            kernel_spec_manager=NbvalKernelspecManager(),
            **sockets,
        )
        client = NotebookClient(
            notebook,
            km=manager,
            timeout=300,
            record_timing=False,
            coalesce_streams=True,
            resources={"metadata": {"path": str(ROOT / "notebooks")}},
        )
        return client.execute(env={**os.environ, **(environment or {})}, cleanup_kc=True)


def minutes(notebook: NotebookNode) -> int:
    """An estimate of the time that a lesson takes without its stretch task, to the nearest 10.

    It allows a minute for 130 words or for 10 lines of code, and 12 minutes for an exercise.
    """
    total, is_optional = 0.0, False
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            if cell.source.startswith("## "):
                is_optional = cell.source.startswith(("## Stretch", "## Going further"))
            cost = len(cell.source.split()) / 130
        elif "exercise" in tags(cell):
            cost = 12
        else:
            is_set_up = cell is code_cells(notebook)[0]
            cost = 0 if is_set_up else sum(map(bool, cell.source.splitlines())) / 10
        total += 0 if is_optional else cost
    return 10 * round(total / 10)
