"""`make colab`."""

import shutil
import subprocess
import sys

import pytest

from tools import colab
from tools.lessons import LESSONS, ROOT, code_cells, first_cell, read

ADDRESS = "https://github.com/an-owner/a.course"


@pytest.fixture
def root(tmp_path):
    """Part of the checkout, with no address."""
    (root := tmp_path / "my cöurse" / "notebooks").mkdir(parents=True)
    for lesson in LESSONS[:2]:
        shutil.copy(lesson, root)
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, root.parent)
    colab.main(["none", "--branch", "main"], root.parent)
    return root.parent


def held(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


def test_the_committed_files_agree_with_the_configured_address():
    for path in LESSONS:
        notebook = read(path)
        colab.point_lesson(notebook, path.name, colab.configured())
        assert notebook == read(path), "run `make colab`"
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert colab.pointed_readme(readme, colab.configured()) == readme, "run `make colab`"


def test_it_sets_every_first_cell_and_badge_and_nothing_else(root):
    before = {path: read(path) for path in root.glob("notebooks/*")}
    colab.main([ADDRESS, "--branch", "trunk"], root)
    assert colab.configured(root) == colab.Address(ADDRESS, "trunk")
    opens = "(https://colab.research.google.com/github/an-owner/a.course/blob/trunk/notebooks/{})"
    for path, old in before.items():
        new = read(path)
        assert opens.format(path.name) in new.cells[0].source.splitlines()[2]
        assert f'\nREPOSITORY = "{ADDRESS}"\n' in code_cells(new)[0].source
        new.cells[0].source = old.cells[0].source
        code_cells(new)[0].source = first_cell(code_cells(new)[0].source, "")
        assert new == old
    readme = (root / "README.md").read_text(encoding="utf-8")
    assert all(opens.format(lesson.name) in readme for lesson in LESSONS)


def test_it_can_be_repeated_changed_and_undone(root):
    without = held(root)
    colab.main([ADDRESS], root)
    once = held(root)
    colab.main(["https://github.com/another/name"], root)
    assert b"an-owner" not in b"".join(held(root).values())
    for _ in range(2):
        colab.main([ADDRESS], root)
        assert held(root) == once
    colab.main(["none"], root)
    assert held(root) == without


@pytest.mark.parametrize(
    "text",
    [
        f"{ADDRESS}.git",
        f" {ADDRESS}/",
        "github.com/an-owner/a.course",
        "git@github.com:an-owner/a.course.git",
    ],
)
def test_each_way_to_write_an_address(text):
    assert colab.parse(text, "main").repository == ADDRESS


@pytest.mark.parametrize(
    "arguments",
    [
        [""],
        ["https://example.org/owner/name"],
        [f"{ADDRESS}/tree/main"],
        [f'{ADDRESS}"'],
        ["https://a-token@github.com/owner/name"],
        [ADDRESS, "--branch", "a b"],
    ],
)
def test_a_wrong_address_changes_nothing(root, arguments):
    before = held(root)
    with pytest.raises(SystemExit, match=r"https://github\.com/OWNER/NAME|default branch") as exit:
        colab.main(arguments, root)
    assert "a-token" not in str(exit.value)
    assert held(root) == before


@pytest.mark.parametrize(
    "content", ["<<<<<<< HEAD", '{"nbformat": 4, "cells": [], "metadata": {}}']
)
def test_one_damaged_lesson_is_named_and_nothing_changes(root, content):
    (root / "notebooks" / "99_damaged.ipynb").write_text(content)
    before = held(root)
    with pytest.raises(SystemExit, match=r"99_damaged\.ipynb"):
        colab.main([ADDRESS], root)
    assert held(root) == before


def test_make_passes_on_the_address_and_asks_for_one():
    def make(*settings):
        command = ["make", "--dry-run", "colab", f"PYTHON={sys.executable}", *settings]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert (
        f'tools.colab "{ADDRESS}" --branch "x"' in make(f"REPOSITORY={ADDRESS}", "BRANCH=x").stdout
    )
    assert "Give REPOSITORY=" in make("REPOSITORY=").stderr
