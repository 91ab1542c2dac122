"""Search leads to the section that teaches a term."""

import re
from urllib.parse import quote

import pytest

pytestmark = pytest.mark.slow

# What a reader types, the lesson that teaches it, and words in the heading of that section.
TERMS = {
    "gradcheck": ("02", "How gradcheck works"),
    "save_for_backward": ("02", "save_for_backward"),
    "double backward": ("02", "Double backward"),
    "backward hangs": ("03", "stack|Count the calls"),
    "NaN": ("04", "first NaN|overflow"),
    "fp16": ("04", "float16|overflow"),
    "loss scaling": ("04", "Loss scaling"),
    "C++": ("05", r"C\+\+"),
    "strides": ("05", "Pointers and strides"),
    "segfault": ("06", "gradient of a sum"),
    "roofline": ("07", "roofline"),
    "race condition": ("08", "race"),
    "coalescing": ("08", "Coalescing"),
    "online softmax": ("09", "Online softmax"),
    "register_fake": ("10", "fake kernel"),
    "autotune": ("11", "Autotuning"),
    "occupancy": ("13", "occupancy"),
    "bank conflict": ("14", "Bank conflicts"),
    "tensor cores": ("14", "^Tensor cores"),
    "out of memory": ("16", "Find the logits|fused cross-entropy"),
}


def results(page, site, query):
    page.goto(f"{(site / 'search.html').as_uri()}?q={quote(query)}")
    return page.locator("#search-results li").evaluate_all("""(items) => items.map((item) => ({
      address: item.querySelector("a").getAttribute("href"),
      heading: item.querySelector("a").textContent,
      marked: item.querySelectorAll("mark").length,
    }))""")


@pytest.mark.parametrize("query", TERMS)
def test_the_teaching_section_is_among_the_first_three(site, page, query):
    lesson, heading = TERMS[query]
    first = results(page, site, query)[:3]
    in_lesson = [r for r in first if r["address"].startswith(f"notebooks/{lesson}_")]
    assert [r for r in in_lesson if re.search(heading, r["heading"])], first
    assert any(result["marked"] for result in first)


def test_a_result_opens_at_its_section(site, page):
    page.goto((site / "notebooks" / "00_start_here.html").as_uri())
    page.get_by_placeholder("Search").fill("gradcheck")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="How gradcheck works").click()
    page.wait_for_function("""() => {
      const top = document.querySelector(":target")?.getBoundingClientRect().top;
      return top > -50 && top < innerHeight / 2;
    }""")


def test_a_public_name_leads_to_the_api(site, page):
    addresses = [result["address"] for result in results(page, site, "swap_modules")[:5]]
    assert "api/tutorial_ops.html#tutorial_ops.swap_modules" in addresses


@pytest.mark.parametrize("query", ["<img src=x onerror=alert(1)>", "x[(*", "<<<", "constructor"])
def test_a_query_stays_text(site, page, query):
    results(page, site, query)
    assert query in page.locator("#search-summary").inner_text()
    assert page.locator("article img").count() == 0
