"""Put the lessons and the manual into the wheel. pyproject.toml names this as `build_py`."""

import shutil
from pathlib import Path

from setuptools.command.build_py import build_py

# MANIFEST.in lists the same for the sdist.
PATTERNS = ("notebooks/[0-9][0-9]_*.ipynb", "docs/**/*.md", "docs/**/*.png", "docs/**/*.svg")


class BuildPackage(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # that finds them in the checkout
            return
        target = Path(self.build_lib, "tutorial_ops", "handout", "files")
        shutil.rmtree(target, ignore_errors=True)  # an earlier build may have had other lessons
        for file in (file for pattern in PATTERNS for file in Path().glob(pattern)):
            if not any(part.startswith(".") for part in file.parts):  # Jupyter's checkpoints
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target / file)
