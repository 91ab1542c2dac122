import subprocess
import sys

import pytest

from tests.support.browser import launched, watched_page
from tools.lessons import ROOT


@pytest.fixture(scope="module")
def browser():
    with launched() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site")
    command = [sys.executable, "-m", "tools.site", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder


@pytest.fixture
def page(browser):
    with watched_page(browser) as (page, errors, foreign):
        yield page
    assert not errors
    assert not foreign
