"""What every stored lesson has to look like."""

import ast
import re
import subprocess
import sys

import nbformat
import pytest

import tutorial_ops
from tests.support.lesson_runs import exercise_cells
from tests.support.plugin import without_masked_lines
from tools.lessons import LESSONS, ROOT, code_cells, first_cell, minutes, read, tags
from tools.site.prose import blocks
from tutorial_ops import course
from tutorial_ops.course.exercise import all_exercises
from tutorial_ops.course.timings import STALE

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
each_full_lesson = pytest.mark.parametrize("path", LESSONS[1:], ids=lambda path: path.stem)


def prose(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


@each_lesson
def test_it_was_run_once_from_top_to_bottom_without_a_warning(path):
    notebook = read(path)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert not [o for o in outputs(notebook) if "ename" in o or o.get("name") == "stderr"]


@each_lesson
def test_the_first_cell_is_the_current_template(path):
    source = code_cells(read(path))[0].source
    assert source == first_cell(source), "run `make notebooks`"


@each_lesson
def test_at_most_one_cell_in_ten_is_left_uncompared(path):
    def uncompared(cell):
        excused = "NBVAL_" in cell.source or any("nbval" in t or "raises" in t for t in tags(cell))
        all_masked = "note(" in cell.source and not without_masked_lines(cell.outputs)
        return excused or all_masked

    cells = code_cells(read(path))
    assert sum(map(uncompared, cells)) <= len(cells) / 10


@each_lesson
def test_its_exercises_are_the_packages_in_order_and_untouched(path):
    found = list(exercise_cells(read(path)))
    expected = [e for e in all_exercises().values() if path.name.startswith(e.lesson)]
    assert [exercise.name for exercise, _, _ in found] == [e.name for e in expected]
    for exercise, stub, check in found:
        assert stub.source == exercise.stub.strip()
        assert "not yet" in check.outputs[-1].data["text/plain"]
        assert len(exercise.hints) >= 2


@each_full_lesson
def test_it_has_its_prose_exercises_pictures_and_ending(path):
    notebook = read(path)
    text = prose(notebook)
    assert len(re.findall(r"[A-Za-z][\w']+", text)) >= 1500
    assert len(list(exercise_cells(notebook))) >= 4  # three, and the stretch task
    assert sum("image/png" in output.get("data", {}) for output in outputs(notebook)) >= 2
    assert "**Predict" in text
    assert "## Stretch" in text
    assert "pytorch.org" in text[text.index("## Checklist") :]


@each_lesson
def test_it_gives_its_estimated_time_and_a_long_one_marks_a_place_to_stop(path):
    notebook = read(path)
    assert f"We estimate {minutes(notebook)} minutes" in " ".join(notebook.cells[0].source.split())
    assert minutes(notebook) <= 90 or "**A place to stop.**" in prose(notebook)
    row = re.search(rf"(?m)^\|.*{path.name}.*\| (\d+) \|$", (ROOT / "README.md").read_text("utf-8"))
    assert int(row[1]) == minutes(notebook)


@each_lesson
def test_a_heading_starts_its_cell(path):
    """Jupyter and Colab fold a section by its cells, and a slide belongs to its cell's section."""
    for cell in read(path).cells:
        if cell.cell_type == "markdown":
            assert "heading" not in [block.kind for block in blocks(cell.source)[1:]], cell.source


@each_lesson
def test_its_listings_are_marked_with_a_name_that_jupyterlab_knows(path):
    notebook = read(path)
    shown = [output.get("data", {}).get("text/markdown", "") for output in outputs(notebook)]
    marks = re.findall(r"^ *`{3,}([^`\s]+)$", "\n".join([prose(notebook), *shown]), re.MULTILINE)
    assert set(marks) <= {"python", "c++", "bash", "text"}


@each_lesson
def test_it_uses_only_public_names(path):
    public = {"tutorial_ops": tutorial_ops, "tutorial_ops.course": course}
    namespaces = {"ops": tutorial_ops, "plots": course.plots, "cases": course.cases}
    notebook = read(path)
    sources = [cell.source for cell in code_cells(notebook)]
    sources += [exercise.solution for exercise, _, _ in exercise_cells(notebook)]
    for node in ast.walk(ast.parse("\n".join(sources))):
        if isinstance(node, ast.Import):
            ours = {(a.name, a.asname) for a in node.names if a.name.startswith("tutorial_ops")}
            assert ours <= {("tutorial_ops", "ops")}
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tutorial_ops"):
            assert {alias.name for alias in node.names} <= set(public[node.module].__all__)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in namespaces:
            assert node.attr in namespaces[node.value.id].__all__


@each_lesson
def test_no_output_names_a_path_of_the_machine_that_stored_it(path):
    texts = [o.get("text") or o.data["text/plain"] for o in outputs(read(path))]
    assert not re.findall(r"(?<![\w.>)])/(?:home|root|tmp|usr|opt|work|Users)/\S*", "".join(texts))


@each_lesson
def test_none_of_its_recorded_timings_is_stale(path):
    """nbval notices a record that has gone stale since the outputs were stored."""
    assert STALE not in "".join(output.get("text", "") for output in outputs(read(path)))


@each_lesson
def test_it_passes_ruff_with_the_solutions_in_place(path, tmp_path):
    notebook = read(path)
    for exercise, stub, _ in exercise_cells(notebook):
        stub.source = exercise.solution.strip()
    nbformat.write(notebook, tmp_path / path.name)
    for command in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--config", ROOT / "pyproject.toml"]
        done = subprocess.run([*ruff, tmp_path / path.name], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
