"""Loaded for every pytest run: masks what `note` prints, and shields the developer's progress."""

import gc
import re
import tempfile
from pathlib import Path

import pytest
from nbformat import NotebookNode

# torch and the collected tests are a million objects that never die. By default the garbage
# collector keeps walking over them, which takes a fifth of the time.
gc.set_threshold(100_000)

# The prefix is spelled out because stored lessons depend on it.
_MASKED = re.compile(r"^~ .*\n", re.MULTILINE)


def without_masked_lines(outputs):
    """`outputs` less the lines that `note` printed, and less any stream that held nothing else.

    nbval's own sanitiser cannot do the latter, and a build prints only when the cache is cold.
    """
    kept = []
    for output in outputs:
        if output.output_type == "stream" and output.name == "stdout":
            if text := _MASKED.sub("", output.text):
                kept.append(NotebookNode(output, text=text))
        else:
            kept.append(output)
    return kept


def pytest_configure(config):
    import matplotlib.font_manager  # noqa: F401  (its first import writes a notice to a cell)

    folder, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    patch.setenv("TUTORIAL_OPS_PROGRESS", str(Path(folder.name, "progress.json")))
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)


def _masking(compare):
    return lambda new, stored: compare(without_masked_lines(new), without_masked_lines(stored))


def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "compare_outputs"):
            item.compare_outputs = _masking(item.compare_outputs)
