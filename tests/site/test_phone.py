"""Every page on a screen that is 390 pixels wide."""

import pytest

from tests.support.browser import watched_page
from tools.lessons import LESSONS, ROOT
from tools.site.prose import PAGES

pytestmark = pytest.mark.slow

FAULTS = """async () => {
  await document.fonts.ready;
  document.querySelectorAll("details").forEach((folded) => (folded.open = true));
  const all = (selector) => [...document.querySelectorAll(selector)];
  const scrolls = (part) => part.scrollWidth > part.clientWidth + 1;
  const style = getComputedStyle;
  const named = (fault, parts) => parts.map((part) => `${fault}: ${part.textContent.slice(0, 70)}`);
  const edge = document.querySelector("article").getBoundingClientRect().right + 1;
  const isCut = (piece) =>
    !piece.closest(".table-wrapper") && piece.getBoundingClientRect().right > edge;
  const isSmall = (formula) => parseFloat(style(formula).fontSize) < 11;
  const hidesMore = (part) =>
    style(part).overflowX === "auto" && scrolls(part) && style(part).backgroundImage === "none";
  return [
    ...named("the page scrolls sideways", all("html").filter(scrolls)),
    ...named("wraps", all("article pre").filter((pre) => style(pre).whiteSpace !== "pre")),
    ...named("is cut", all(".katex-html > *").filter(isCut)),
    ...named("is too small", all("div.math .katex").filter(isSmall)),
    ...named("scrolls with no sign of it", all("article *").filter(hidesMore)),
  ];
}"""


@pytest.fixture
def phone(browser):
    screen = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
    with watched_page(browser, **screen) as (page, errors, _):
        yield page
    assert not errors


@pytest.mark.parametrize("path", [ROOT / "index.md", *PAGES], ids=lambda path: path.stem)
def test_no_table_wraps_and_no_formula_is_cut(site, phone, path):
    phone.goto((site / path.relative_to(ROOT).with_suffix(".html")).as_uri())
    assert phone.evaluate(FAULTS) == []


def test_a_tap_enlarges_a_picture_and_another_closes_it(site, phone):
    phone.goto((site / "notebooks" / f"{LESSONS[8].stem}.html").as_uri())
    picture, enlarged = phone.locator(".output-picture img").first, phone.locator("dialog img")
    picture.tap()
    assert enlarged.bounding_box()["width"] > 2 * picture.bounding_box()["width"]
    phone.touchscreen.tap(195, 422)
    assert not enlarged.is_visible()
