"""Build the site with its slides:  python -m tools.site [--only-slides] [FOLDER]

No lesson is executed. Any warning fails the build.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tools.lessons import ROOT

from . import assets, pages, slides
from .prose import PAGES, broken_links
from .symptoms import symptoms


def build_pages(folder: Path) -> None:
    from sphinx.cmd.build import build_main

    with tempfile.TemporaryDirectory() as work:
        pages.write(Path(work, "pages"))
        options = ["--fail-on-warning", "--quiet", "--conf-dir", str(Path(__file__).parent)]
        if build_main([*options, "--doctree-dir", f"{work}/trees", f"{work}/pages", str(folder)]):
            sys.exit("Sphinx's warnings count as errors, so the site is not complete.")
    for package in ("katex", "minisearch"):
        assets.copy(package, folder / "_static")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.site", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build" / "site")
    parser.add_argument("--only-slides", action="store_true")
    arguments = parser.parse_args()
    if broken := [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)]:
        sys.exit("\n  ".join(["These links lead nowhere:", *broken]))
    try:
        symptoms()
        slides.write(arguments.folder / "slides")
    except ValueError as lost:
        sys.exit(str(lost))
    if arguments.only_slides:
        print(f"The slides are in {arguments.folder / 'slides'}")
    else:
        build_pages(arguments.folder)
        print(f"Open {(arguments.folder / 'index.html').resolve().as_uri()}")


if __name__ == "__main__":
    main()
