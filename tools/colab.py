"""Give the course its public address, for Colab:  python -m tools.colab ADDRESS [--branch NAME]

It sets the address in pyproject.toml and in every first cell, and puts Open in Colab badges in the
lessons and the README. `none` for the address takes it all out again. Nothing is executed.
"""

import argparse
import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from tutorial_ops._files import write_whole

from .lessons import ROOT, code_cells, first_cell, read

_COLAB = "https://colab.research.google.com"
_IMAGE = f"![Open in Colab]({_COLAB}/assets/colab-badge.svg)"
_BADGE = rf"\[{re.escape(_IMAGE)}\]\([^)\s]*\)"
_GITHUB = re.compile(
    r"(?:(?:https?://)?(?:www\.)?github\.com/|(?:ssh://)?git@github\.com[:/])"
    r"(?P<owner>[a-z\d][a-z\d-]*)/(?P<name>(?!\.+/?\Z)[\w.-]+?)(?:\.git)?/?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class Address:
    repository: str  # empty while the course has none
    branch: str

    def badge(self, lesson: str) -> str:
        project = self.repository.removeprefix("https://github.com/")
        return f"[{_IMAGE}]({_COLAB}/github/{project}/blob/{self.branch}/notebooks/{lesson})"


def parse(text: str, branch: str) -> Address:
    """The address in the form that a learner can clone without a key."""
    if not re.fullmatch(r"\w[\w.-]*", branch, re.ASCII):
        raise ValueError(
            f"The branch {branch!r} cannot go into a badge. Name the repository's default branch, "
            "in letters, digits, dots and dashes."
        )
    if text == "none":
        return Address("", branch)
    if not (found := _GITHUB.fullmatch(text.strip())):
        # It is not repeated, since it may hold a token.
        raise ValueError(
            "Colab cannot open that address. It opens notebooks from github.com only, so give a "
            "public repository as https://github.com/OWNER/NAME, with no password before it and "
            "no path after it. `none` takes the address out, and the lessons then ask for a zip."
        )
    return Address(f"https://github.com/{found['owner']}/{found['name']}", branch)


def configured(root: Path = ROOT) -> Address:
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    settings = project["tool"]["tutorial_ops"]
    return Address(settings["repository"], settings["branch"])


def _with_title_badge(markdown: str, lesson: str, address: Address) -> str:
    title, newline, rest = re.sub(rf"\n\n{_BADGE}", "", markdown).partition("\n")
    badge = f"\n\n{address.badge(lesson)}" if address.repository else ""
    return title + badge + newline + rest


def point_lesson(notebook: NotebookNode, lesson: str, address: Address) -> None:
    """Set the first cell and the badge of the lesson whose file is named `lesson`."""
    if not code_cells(notebook) or notebook.cells[0].cell_type != "markdown":
        raise ValueError("A lesson must begin with its title, and have the set-up cell.")
    setup, title = code_cells(notebook)[0], notebook.cells[0]
    setup.source = first_cell(setup.source, address.repository)
    title.source = _with_title_badge(title.source, lesson, address)


def pointed_readme(text: str, address: Address) -> str:
    """A badge under the title, and one after each lesson that begins a row of a table."""

    def row(link: re.Match[str]) -> str:
        return link[1] + f" {address.badge(link[2])}" * bool(address.repository)

    text = re.sub(rf"(?m)^(\| \[[^\]]*\]\(notebooks/(\w+\.ipynb)\))(?: {_BADGE})?", row, text)
    return _with_title_badge(text, "00_start_here.ipynb", address)


def _pointed_project(text: str, address: Address) -> str:
    for key, value in vars(address).items():
        setting = rf"(?m)^(\[tool\.tutorial_ops\]\n(?:(?!\[).*\n)*?{key} = ).*"
        text, count = re.subn(setting, rf'\1"{value}"', text)
        if count != 1:
            raise ValueError(f"pyproject.toml has no line `{key} = ...` in [tool.tutorial_ops].")
    return text


def point(root: Path, address: Address) -> list[Path]:
    """Return the files that changed. None is written unless all of them could be worked out."""
    project, readme = root / "pyproject.toml", root / "README.md"
    texts = {
        project: _pointed_project(project.read_text(encoding="utf-8"), address),
        readme: pointed_readme(readme.read_text(encoding="utf-8"), address),
    }
    for path in sorted((root / "notebooks").glob("[0-9][0-9]_*.ipynb")):
        try:
            notebook = read(path)
            point_lesson(notebook, path.name, address)
        except (ValueError, nbformat.ValidationError) as error:
            raise ValueError(f"Nothing was changed, because of {path.name}: {error}") from None
        texts[path] = nbformat.writes(notebook) + "\n"
    changed = [path for path, text in texts.items() if text != path.read_text(encoding="utf-8")]
    for path in changed:
        write_whole(path, texts[path].encode())
    return changed


def main(arguments: list[str], root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.colab", description=__doc__)
    parser.add_argument("address", help="https://github.com/OWNER/NAME, or none")
    parser.add_argument("--branch", help="the repository's default branch, if it is a new one")
    options = parser.parse_args(arguments)
    try:
        address = parse(options.address, options.branch or configured(root).branch)
        changed = point(root, address)
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    for path in changed:
        print(f"changed {path.relative_to(root)}")
    print(
        f"The lessons clone {address.repository}, and the badges open its branch {address.branch}."
        if address.repository
        else "The course has no address and no badges. On Colab, the lessons ask for a zip."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
