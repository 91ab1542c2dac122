"""The GitHub workflows are valid, and run the commands that a contributor runs."""

import re
import subprocess

import pytest

from tests.support.cuda_builds import required
from tools.lessons import ROOT

WORKFLOWS = {p.stem: p.read_text(encoding="utf-8") for p in ROOT.glob(".github/workflows/*.yml")}


@pytest.mark.parametrize(
    ("workflow", "target"), [("tests", "test"), ("weekly", "test-matrix"), ("gpu", "test-gpu")]
)
def test_each_runs_a_target_with_variables_that_the_makefile_reads(workflow, target):
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    (arguments,) = re.findall(rf"run: make {target} (.*)", WORKFLOWS[workflow])
    recipe = re.search(rf"^{target}:.*\n((?:\t.*\n)+)", makefile, re.MULTILINE)[1]
    recipe = recipe.replace("$(PYTEST)", re.search(r"^PYTEST =.*", makefile, re.MULTILINE)[0])
    for variable in re.findall(r"(\w+)=", arguments):
        assert f"$({variable})" in recipe


def test_the_weekly_one_has_no_versions_of_its_own():
    assert "python3 -m tools.matrix --list" in WORKFLOWS["weekly"]
    assert not re.search(r"torch[=>]|python-version", WORKFLOWS["weekly"])


def test_the_gpu_is_off_until_a_maintainer_names_it_and_closed_to_pull_requests():
    assert "if: vars.GPU_RUNNER != ''" in WORKFLOWS["gpu"]
    assert "pull_request" not in WORKFLOWS["gpu"]


@pytest.mark.slow
@pytest.mark.parametrize("workflow", sorted(WORKFLOWS))
def test_actionlint_accepts_it_and_not_a_misspelt_copy(workflow):
    def lint(text):
        command = [required("ACTIONLINT"), "-"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    done = lint(WORKFLOWS[workflow])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "runs-in" in lint(WORKFLOWS[workflow].replace("runs-on", "runs-in")).stdout
