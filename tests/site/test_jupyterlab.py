"""A learner's first ten minutes, in JupyterLab in a real browser."""

import json

import pytest

from tests.support.browser import jupyterlab, watched_page
from tools.lessons import LESSONS

pytestmark = pytest.mark.slow

KERNEL_IS_IDLE = """() => {
  const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
  return kernel?.status === "idle" && kernel.connectionStatus === "connected";
}"""


def cell_with(page, code):
    cells = page.locator(".jp-CodeCell")
    return cells.filter(has=page.locator(".cm-content", has_text=code))


def run(cell, typed=None):
    """Click into `cell`, type over it if there is something to type, and press Ctrl+Enter."""
    keyboard = cell.page.keyboard
    cell.locator(".cm-content").click()
    if typed:
        keyboard.press("ControlOrMeta+a")
        keyboard.insert_text(typed)
    keyboard.press("Control+Enter")


def shown(cell, text):
    """The output of `cell`, as soon as it has `text`."""
    output = cell.locator(".jp-OutputArea", has_text=text)
    output.wait_for()
    return output.inner_text()


def test_run_all_get_it_wrong_take_a_hint_solve_it_and_see_the_progress(browser, tmp_path):
    tall = {"width": 1280, "height": 3000}  # JupyterLab draws only the cells that are in view
    with (
        jupyterlab(tmp_path, LESSONS[:1]) as address,
        watched_page(browser, viewport=tall) as (page, _, foreign),
    ):
        page.goto(address.format(LESSONS[0].name))
        page.wait_for_function(KERNEL_IS_IDLE, polling=250)
        answer, check = cell_with(page, "def softsign"), cell_with(page, 'check("softsign"')
        hint, progress = cell_with(page, 'hint("softsign"'), cell_with(page, "progress()")

        # Without its stored outputs, the page can only show what this kernel says.
        page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
        assert page.locator(".jp-OutputArea-output").count() == 0
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        assert "○ softsign" in shown(progress, "~ 0 of")
        shown(check, "softsign: not yet")
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0

        run(answer, "def softsign(x):\n    return x / (1 + x)")
        run(check)
        feedback = shown(check, "✗ softsign: not right")
        assert "the absolute value is missing" in feedback
        assert 'hint("softsign")' in feedback
        assert not (tmp_path / "progress.json").exists()

        run(hint, 'hint("softsign")')
        run(hint)
        assert "abs" in shown(hint, "Hint 2 of 2")

        run(answer, "def softsign(x):\n    return x / (1 + x.abs())")
        run(check)
        shown(check, "✓ softsign: passed")
        run(progress)
        assert "✓ softsign" in shown(progress, "~ 1 of")
        assert list(json.loads((tmp_path / "progress.json").read_text())["solved"]) == ["softsign"]
        assert not foreign
