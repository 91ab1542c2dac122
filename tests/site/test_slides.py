"""Each deck makes one claim to a slide, and a room can read it."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tests.support.browser import UNRENDERED
from tests.support.lesson_runs import exercise_cells
from tools.lessons import LESSONS, read
from tools.site import plans
from tools.site.prose import prose_of
from tools.site.slides import excerpt, slides

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)

# Lays out every slide, and lists whatever sticks out of one or is too small to read.
FAULTS = """() => Reveal.getSlides().flatMap((slide, index) => {
  slide.style.display = "block";
  const page = slide.querySelector(".page");
  if (!page) return [];
  const room = page.offsetHeight - parseFloat(getComputedStyle(page).paddingBottom);
  const excess = page.lastElementChild.offsetTop + page.lastElementChild.offsetHeight - room;
  const isSmall = (part) => parseFloat(getComputedStyle(part).fontSize) < 24;
  return [
    excess > 1 && `is ${excess} pixels too high`,
    [...page.children].some((part) => part.scrollWidth > part.clientWidth + 1) && "is too wide",
    [...page.querySelectorAll("pre, code, p, li, td")].some(isSmall) && "has small print",
  ].filter(Boolean).map((fault) => `slide ${index + 1} ${fault}: ${page.firstChild.textContent}`);
})"""

SOURCE = "class A:\n    def f():\n        a\n        b\n\n    def g():\n        b"


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        (True, SOURCE),
        (["def g", "b"], "def g():\n    b"),
        (["def f", "def f", "b", "b"], "def f():\n    ...\n    b"),
        (["def f", "b", "def g", "def g"], "def f():\n    a\n    b\ndef g():"),
    ],
)
def test_an_excerpt_runs_from_mark_to_mark_and_shows_its_gaps(marks, expected):
    assert excerpt(SOURCE, marks) == expected


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"code": ["x = 1", "gone"]}, "no line from line 1 on has 'gone'"),
        ({"code": ["x = 1"]}, "pairs of marks"),
        ({"picture": 1}, "no picture 1"),
        ({"txet": "A claim"}, "'txet' is none of"),
    ],
)
def test_a_slide_that_no_longer_fits_its_cell_is_named(tmp_path, chosen, message):
    cell = new_code_cell("x = 1", metadata={"slides": [{"title": "Claim", **chosen}]})
    nbformat.write(new_notebook(cells=[new_markdown_cell("# A"), cell]), tmp_path / "a.ipynb")
    with pytest.raises(ValueError, match=f"a.ipynb, slide 'Claim': .*{message}"):
        slides(tmp_path / "a.ipynb")


@each_lesson
def test_a_slide_is_short_and_explains_its_picture(lesson):
    for slide in slides(lesson):
        assert slide.code or slide.output or slide.text or slide.predict, slide.title
        assert slide.text or not slide.picture, slide.title
        assert "plots." not in slide.code, slide.title
        prose = re.sub(r"(?s)```.*?```|\$+.*?\$+", "", f"{slide.text} {slide.predict}")
        assert len(re.findall(r"\S*\w\S*", prose)) <= 70, slide.title


@each_lesson
def test_a_prediction_comes_with_what_it_asks_about_and_before_its_answer(lesson):
    deck = slides(lesson)
    asked = [number for number, slide in enumerate(deck) if slide.predict]
    assert len(asked) == prose_of(lesson).count("**Predict")
    for number in asked:
        question, answer = deck[number : number + 2]
        assert question.code or question.text, question.title
        assert not question.output and not question.picture, question.title
        assert answer.output or answer.picture, question.title


@each_lesson
def test_each_exercise_is_set_and_then_solved(lesson):
    for exercise, stub, check in exercise_cells(read(lesson)):
        assert stub.metadata.slides[0].get("text"), exercise.name
        assert any("code" in slide for slide in check.metadata.slides), exercise.name


def test_each_part_of_a_plan_that_names_a_lesson_gets_its_slides():
    rows = re.findall(r"(?m)^\| \d+:\d\d .*", plans.with_slides(prose_of(plans.PAGE)))
    assert rows
    for row in rows:
        spans = re.findall(r"slides/(\w+)\.html\?last=(\d+)#/(\d+)", row)
        assert [stem for stem, _, _ in spans] == re.findall(r"notebooks/(\w+)\.ipynb", row)
        assert all(int(first) <= int(last) for _, last, first in spans), row


def test_a_part_ends_with_the_last_slide_of_its_section():
    lesson, section = LESSONS[2], "How `gradcheck` works"
    first, last = plans.span(lesson.stem, f', from "{section}" to "{section}"')
    inside = [n for n, slide in enumerate(slides(lesson), 2) if section in slide.sections]
    assert list(range(first, last + 1)) == inside != []
    assert plans.span(lesson.stem, "") == (1, len(slides(lesson)) + 1)
    with pytest.raises(ValueError, match="'Gone', which has no slide"):
        plans.span(lesson.stem, ', to "Gone"')


def open_deck(page, site, lesson):
    page.goto((site / "slides" / f"{lesson.stem}.html").as_uri())
    page.wait_for_selector(".reveal.ready")
    page.evaluate("Promise.all([...document.fonts].map((font) => font.load()))")


@pytest.mark.slow
@each_lesson
def test_nothing_is_cut_off_or_too_small(site, page, lesson):
    open_deck(page, site, lesson)
    assert page.locator(".page").count() == len(slides(lesson))
    assert page.evaluate(UNRENDERED) == []
    assert page.evaluate(FAULTS) == []


@pytest.mark.slow
def test_a_slide_that_overflows_is_noticed(site, page):
    open_deck(page, site, LESSONS[2])
    page.evaluate("document.querySelector('.page').innerHTML += `<pre>${'x\\n'.repeat(30)}</pre>`")
    assert "too high" in page.evaluate(FAULTS)[0]


@pytest.mark.slow
def test_a_plan_opens_a_deck_at_its_first_slide_and_marks_its_last(site, page):
    page.goto((site / "docs" / "instructors.html").as_uri())
    link = page.get_by_text(re.compile(r"^Slides (?!1–)\d+–\d+")).first
    first, last = map(int, re.findall(r"\d+", link.inner_text())[:2])
    link.click()
    page.wait_for_selector(".reveal.ready")
    assert page.locator(".slide-number-a").inner_text() == str(first)
    assert page.locator("[data-last]").count() == 1
    page.evaluate("(last) => Reveal.slide(last - 1)", last)
    assert page.locator(".present[data-last]").is_visible()


@pytest.mark.slow
def test_the_speakers_window_has_the_lessons_own_words(site, page):
    open_deck(page, site, LESSONS[4])
    page.keyboard.press("Space")
    with page.expect_popup() as opened:
        page.keyboard.press("s")
    opened.value.locator(".speaker-controls-notes", has_text="We estimate").wait_for()
