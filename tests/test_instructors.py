"""The instructors' pages follow the exercises and the lessons, and their minutes add up."""

import html
import itertools
import re

import pytest

from tests.lessons.answers import answers_to
from tests.support.lesson_runs import exercise_cells
from tools.lessons import LESSONS, ROOT, code_cells, minutes, read
from tools.site import plans, wrong_answers
from tools.site.prose import parser
from tutorial_ops.course.exercise import all_exercises

MINUTES = {
    "Two hours": 120,
    "Half a day": 240,
    "Two days: the first": 480,
    "Two days: the second": 480,
    "A day on speed": 480,
}


def tables(page):
    """The rows of the table under each heading of the third level, as lists of cells."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = []
    for heading, body in re.findall(
        r"^### ([^\n]+)\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL
    ):
        rows = re.findall(r"^\|(.*)\|$", body, re.MULTILINE)[2:]
        found.append((heading, [[cell.strip() for cell in row.split("|")] for row in rows]))
    return found


def names_in(text):
    return re.findall(r"`([^`]+)`", text)


PLANS = dict(tables("instructors.md"))


def test_every_exercise_has_a_table_of_wrong_answers_in_the_order_of_the_course():
    page = parser().render(wrong_answers.tables())
    sections = re.findall(r"<h3><code>(.+?)</code></h3>(.*?)</table>", page, re.DOTALL)
    assert [name for name, _ in sections] == list(all_exercises())
    for name, section in sections:
        cells = re.findall(r"<td>(.*?)</td>", section)
        shown = [html.unescape(re.sub("</?code>", "`", cell)) for cell in cells[::3]]
        tested = [a.says for a in answers_to(all_exercises()[name])[0] if a.reply]
        assert shown == [" ".join(words.split()) for words in tested], name
        assert len(shown) >= 2 and all(cells), name


def test_each_part_starts_when_the_last_ends_and_each_plan_has_its_length():
    assert list(PLANS) == list(MINUTES)
    for plan, (*parts, end) in PLANS.items():
        times = list(itertools.accumulate((int(part[1]) for part in parts), initial=0))
        assert [row[0] for row in (*parts, end)] == [f"{t // 60}:{t % 60:02}" for t in times], plan
        assert times[-1] == int(end[1].strip("*")) == MINUTES[plan], plan


@pytest.mark.parametrize("plan", MINUTES)
def test_each_part_has_an_aim_and_names_exercises_of_its_own_lesson(plan):
    for _, _, part, aim, exercises in PLANS[plan][:-1]:
        assert aim or part in ("Break", "Lunch"), part
        lessons = [path for path in LESSONS if path.name in part]
        for name in names_in(exercises):
            assert all_exercises()[name].lesson in [path.name[:2] for path in lessons], name


def covered(stem, words, exercises):
    """The cells of a lesson that a part goes through, without the exercises that it leaves out."""
    notebook = read(ROOT / "notebooks" / f"{stem}.ipynb")
    cells, ends = notebook.cells, dict(re.findall(r'\b(from|to) "(.+?)"', words))
    headings = {i: m for i, c in enumerate(cells) if (m := re.match(r"(##+) (.+)", c.source))}
    place = {heading[2]: i for i, heading in headings.items()}
    start, last = place[ends["from"]] if "from" in ends else 0, len(cells)
    if "to" in ends:
        level = headings[place[ends["to"]]][1]
        last = min(i for i, h in headings.items() if i > place[ends["to"]] and h[1] <= level)
    left_out = [stub for e, stub, _ in exercise_cells(notebook) if e.name not in exercises]
    inside = [cell for cell in cells[start:last] if cell not in left_out]
    notebook.cells = [code_cells(notebook)[0], *inside]  # the set-up cell comes first
    return notebook


@pytest.mark.parametrize("plan", MINUTES)
def test_each_part_has_time_for_its_sections_and_its_exercises(plan):
    for _, allowed, part, _, exercises in PLANS[plan][:-1]:
        for stem, words in plans.PART.findall(part):
            needed = minutes(covered(stem, words, names_in(exercises)))
            assert int(allowed) >= needed - 5, part  # the estimate is rounded to ten
