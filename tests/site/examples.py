"""Take the Python examples out of a page, and run them."""

from tools.lessons import ROOT
from tools.site.prose import code, prose_of


def examples(page):
    return [text for language, text in code(prose_of(ROOT / page)) if language == "python"]


def run(example, **names):
    exec(example, names)
    return names
