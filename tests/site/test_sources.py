"""What the site is made from. None of this needs Sphinx, npm or a browser."""

import importlib.util
import re

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell, new_notebook

from tools.lessons import LESSONS, ROOT
from tools.site.prose import PAGES, broken_links, code, offline, prose_of
from tools.site.symptoms import symptoms
from tutorial_ops.__main__ import main


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_its_links_and_their_anchors_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_broken_link_or_anchor_is_found(tmp_path):
    lesson = new_notebook(cells=[new_markdown_cell("## Why `ctx`?")])
    nbformat.write(lesson, tmp_path / "lesson.ipynb")
    good = ["#the-load_inline-call", "#twice-1", "lesson.ipynb#Why-ctx?", "https://pytorch.org"]
    bad = ["#twice-2", "#comment", "lesson.ipynb#why-ctx", "gone.md"]
    (tmp_path / "page.md").write_text(
        "# The `load_inline` call\n## Twice\n## Twice\n```\n# comment\nk[4](x)\n```\n"
        + " ".join(f"[link]({address})" for address in good + bad)
        + " `k[4](y)` ![picture](gone.png)"
    )
    assert broken_links(tmp_path / "page.md") == [*bad, "gone.png"]


def mentioned(pattern):
    """Each match of `pattern` in the code that the pages show, with a page that has it."""
    texts = [(text, page.name) for page in PAGES for _, text in code(prose_of(page))]
    found = {match: name for text, name in texts for match in re.findall(pattern, text)}
    assert found
    return found.items()


def test_each_make_target_that_a_page_names_exists():
    rules = re.findall(r"(?m)^([a-z][\w -]*):", (ROOT / "Makefile").read_text(encoding="utf-8"))
    for target, page in mentioned(r"(?m)^make ([a-z][\w-]*)"):
        assert target in " ".join(rules).split(), page


def test_each_tool_command_and_option_that_a_page_names_exists(capsys):
    for module, page in mentioned(r"python3? -m (tools[\w.]*)"):
        assert importlib.util.find_spec(module), page
    for (command, rest), page in mentioned(r"python3? -m tutorial_ops ([a-z]+)([^#&|;\n]*)"):
        with pytest.raises(SystemExit) as stopped:
            main([command, "--help"])
        assert stopped.value.code == 0, page
        offered = re.findall(r"--[\w-]+", capsys.readouterr().out)
        assert set(re.findall(r"--[\w-]+", rest)) <= set(offered), page


def test_a_badge_becomes_a_plain_link_and_a_picture_of_ours_stays():
    text = "[![Open in Colab](https://example.org/badge.svg)](https://example.org) ![Ours](a.svg)"
    assert offline(text) == "[Open in Colab](https://example.org) ![Ours](a.svg)"


def test_each_symptom_quotes_one_paragraph_and_each_lesson_explains_some():
    index = symptoms()
    assert {symptom.lesson for symptom in index} == set(LESSONS[1:])
    assert len({symptom.anchor for symptom in index}) == len(index)


@pytest.mark.parametrize("quote", ["words that the lesson has lost", "backward"])
def test_a_quotation_that_is_gone_or_ambiguous_is_refused(tmp_path, quote):
    (tmp_path / "index.toml").write_text(f'[Group]\n"It hangs" = ["03", "A loop", "{quote}"]')
    with pytest.raises(ValueError, match=f"'It hangs' quotes '{quote}'"):
        symptoms(tmp_path / "index.toml")
