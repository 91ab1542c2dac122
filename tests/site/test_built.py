"""Build the site, and read it from file:// in a real browser."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.browser import UNRENDERED
from tools.lessons import LESSONS, code_cells, read, tags
from tools.site import api
from tools.site.symptoms import symptoms

pytestmark = pytest.mark.slow

# The text of the paragraph, list or heading that an anchor marks.
BLOCK_AT = """(id) => {
  const block = document.getElementById(id).closest("p, ul, ol, section");
  return (block.matches("section") ? block.querySelector("h1, h2, h3, h4") : block).innerText;
}"""


def words(text):
    return " ".join(re.findall(r"\w+", text))


def test_every_address_in_every_page_leads_somewhere_and_loads_nothing_foreign(site):
    pages = {path: path.read_text(encoding="utf-8") for path in site.rglob("*.html")}
    ids = {path: set(re.findall(r' id="([^"]+)"', text)) for path, text in pages.items()}
    for deck in site.glob("slides/*.html"):  # reveal.js finds a slide by its number
        ids[deck] |= {f"/{n + 1}" for n in range(pages[deck].count("<section"))}
    for path, text in pages.items():
        for tag, address in set(re.findall(r'<(\w+) [^>]*?\b(?:href|src)="([^"]+)"', text)):
            parts = urlsplit(address)
            if parts.netloc:
                assert tag == "a", f"{path.name} loads {address}"
            elif not parts.scheme:
                target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
                assert target.exists(), f"{path.name}: {address}"
                assert not parts.fragment or unquote(parts.fragment) in ids[target], address


def test_no_style_sheet_names_another_host(site):
    sheets = list(site.rglob("*.css"))
    assert sheets
    for sheet in sheets:
        text = sheet.read_text(encoding="utf-8")
        assert not re.search(r"""(url\(|@import)\s*["']?(https?:)?//""", text), sheet.name


def test_the_front_page_leads_from_a_symptom_to_its_explanation(site, page):
    page.goto((site / "index.html").as_uri())
    links = page.locator(".symptoms a")
    addresses = links.evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert addresses == [f"notebooks/{s.lesson.stem}.html#{s.anchor}" for s in symptoms()]
    links.filter(has_text="My backward hangs").click()
    page.wait_for_url("**/03_vectorising_backward.html#symptom-my-backward-hangs")
    page.wait_for_function("""() => {
      const top = document.querySelector(":target")?.getBoundingClientRect().top;
      return top >= 0 && top < innerHeight;
    }""")


def test_the_api_has_every_public_name(site):
    for module in api.MODULES:
        text = (site / "api" / f"{module.__name__}.html").read_text(encoding="utf-8")
        for name in set(module.__all__) - {"cases", "plots"}:
            assert f'id="{module.__name__}.{name}"' in text


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_has_its_symptoms_maths_pictures_and_folded_solutions(site, page, lesson):
    page.goto((site / "notebooks" / f"{lesson.stem}.html").as_uri())
    for symptom in symptoms():
        if symptom.lesson == lesson:
            assert words(symptom.quote) in words(page.evaluate(BLOCK_AT, symptom.anchor))
    cells = code_cells(read(lesson))
    assert page.locator(".katex").count() > 0
    assert page.evaluate(UNRENDERED) == []
    pictures = sum("image/png" in o.get("data", {}) for cell in cells for o in cell.outputs)
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == pictures
    solutions = page.locator("details", has=page.get_by_text("Solution", exact=True))
    assert solutions.count() == sum("exercise" in tags(cell) for cell in cells)
    assert not solutions.first.locator("pre").is_visible()
    solutions.first.locator("summary").press("Enter")
    assert solutions.first.locator("pre").is_visible()
