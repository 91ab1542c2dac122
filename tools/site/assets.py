"""What pip cannot provide. `python -m tools.site.assets` fetches three libraries from npm.

With `chromium`, it says whether the browser for the tests is missing.
"""

import fnmatch
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".envs" / "site-assets"

# Each package's version, and the files of it that the pages load.
PACKAGES = {
    "katex": ("0.19.1", ["dist/katex.min.*", "dist/fonts/*.woff2"]),
    "minisearch": ("7.2.0", ["dist/umd/index.js"]),
    "reveal.js": ("6.0.2", ["dist/reveal.css", "dist/reveal.js", "dist/plugin/notes.js"]),
}


def fetch(name: str) -> Path:
    version, wanted = PACKAGES[name]
    folder = CACHE / f"{name}-{version}"
    if folder.exists():
        return folder
    if not (npm := shutil.which("npm")):
        sys.exit(f"The site takes {name} from npm, which is not on PATH. Install Node.js and npm.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        # `npm pack` only downloads: it runs none of the package's scripts, and writes no lock file.
        command = [npm, "pack", "--loglevel=error", f"{name}@{version}"]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"npm could not fetch {name}@{version}:\n{done.stderr}")
        with tarfile.open(next(Path(work).glob("*.tgz"))) as archive:
            patterns = [f"package/{pattern}" for pattern in ("LICENSE*", *wanted)]
            members = [m for m in archive if any(fnmatch.fnmatch(m.name, p) for p in patterns)]
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from 3.11.4 on
            archive.extractall(work, members)
        Path(work, "package").rename(folder)
    return folder


def copy(name: str, into: Path) -> None:
    shutil.copytree(fetch(name), into / name, dirs_exist_ok=True)


def chromium() -> str:
    chosen = os.environ.get("CHROMIUM")
    names = [chosen] if chosen else ["chromium", "chromium-browser", "google-chrome"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise FileNotFoundError(
        f"The browser tests need Chromium, and found no {' or '.join(names)}. Install it (on "
        "Debian, `apt install chromium`), or set CHROMIUM to its path."
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["chromium"]:
        try:
            chromium()
        except FileNotFoundError as missing:
            sys.exit(str(missing))
    else:
        for package in PACKAGES:
            fetch(package)
