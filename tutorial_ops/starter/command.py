"""Write a project for an operator of your own into ./NAME. Nothing is overwritten."""

import argparse
import errno
import sys
import tempfile
from pathlib import Path

from .names import objection

TEMPLATE = Path(__file__).with_name("template")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", help="names the folder, the Python package and torch.ops.NAME"
    )


def run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    """Return 1 if the folder is taken or cannot be written."""
    name = options.name
    if reason := objection(name):
        parser.error(f"{name!r} cannot name a project. {reason}")
    contents = files(name)
    try:
        _write(Path(name), contents)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            cause = "already exists. Choose another name, or run this in another folder"
        else:
            cause = f"cannot be written ({error.strerror or error})"
        print(f"./{name} {cause}. Nothing was changed.", file=sys.stderr)
        return 1
    print(f"Wrote ./{name}:", *(f"  {path}" for path in sorted(contents)), sep="\n")
    print(f"Its README.md says what to change. To test it: cd {name} && python -m pytest")
    return 0


def files(name: str) -> dict[str, bytes]:
    """The content of each file of the project, by its path there."""
    contents = {}
    for file in sorted(TEMPLATE.rglob("*.in")):
        path = file.relative_to(TEMPLATE).with_suffix("").as_posix()
        # setuptools would leave a hidden file out of our wheel.
        path = ".gitignore" if path == "gitignore" else path.replace("NAME", name)
        contents[path] = file.read_text(encoding="utf-8").replace("@NAME@", name).encode()
    return contents


def _write(place: Path, contents: dict[str, bytes]) -> None:
    """The folder appears whole or not at all. A rename replaces nothing but an empty folder."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=place.parent) as parent:
        draft = Path(parent, place.name)
        for path, content in contents.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_bytes(content)
        draft.rename(place)
