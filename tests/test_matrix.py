"""`make test-matrix` without its large environments: the commands, and what a failure stops."""

import json
import re
import shutil
import sys
import tomllib
from types import SimpleNamespace

import pytest

from tools import matrix
from tools.matrix import COLAB_NVCC_TESTS, MATRIX, ROOT


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """It has conda and no environment yet. Lists what was started, and fails on `failing`."""
    machine = SimpleNamespace(started=[], failing=lambda command: False)

    def run(command, cwd, env):
        machine.started.append(SimpleNamespace(command=command, text=" ".join(command), env=env))
        return SimpleNamespace(returncode=int(machine.failing(command)))

    (tmp_path / "conda").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(matrix, "sys", SimpleNamespace(platform="linux", exit=sys.exit))
    for variable in ("COLAB_COMPILERS", "CXX"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(matrix, "prefix", lambda name: tmp_path / name)
    monkeypatch.setattr(matrix, "subprocess", SimpleNamespace(run=run))
    return machine


def test_the_oldest_is_like_colab(machine, tmp_path, capsys):
    matrix.main(["oldest", "--jobs", "5"])
    compilers, create, install, uninstall, tests, slow = machine.started
    python = str(tmp_path / "oldest/bin/python")
    assert compilers.command == ["make", ".envs/has-colab-compilers"]
    assert "python=3.13" in create.command
    assert {"torch==2.11.*", "ipython==7.34.*", python} <= set(install.command)
    assert uninstall.text.endswith(f"uninstall --python {python} ninja")
    sharing = "--numprocesses 5 --dist loadscope --no-loadscope-reorder"
    assert tests.text == f"{python} -m pytest {sharing}"
    assert slow.command == [*tests.command, "-m", "slow", *COLAB_NVCC_TESTS]
    assert re.search(r"/\.envs/colab-compilers/bin/.*g\+\+$", tests.env["CXX"])
    assert slow.env["CUDA_TORCH_PYTHON"] == python
    assert capsys.readouterr().out.endswith("Passed: oldest.\n")


def test_the_oldest_torch_is_the_projects_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (bound,) = (r.removeprefix("torch>=") for r in project["dependencies"] if "torch" in r)
    assert f"torch=={bound}.*" in MATRIX["oldest"].requirements


def test_the_files_named_for_colabs_nvcc_use_it():
    for path in COLAB_NVCC_TESTS:
        assert "colab=" in (ROOT / path).read_text(encoding="utf-8")


def test_an_environment_is_made_once_and_upgraded_every_time(machine, tmp_path):
    (tmp_path / "newest/bin").mkdir(parents=True)
    for program in ("uv", "python3.13"):
        (tmp_path / "newest/bin" / program).touch()
    matrix.main(["newest"])
    install, tests = machine.started
    assert {"--upgrade", "--compile-bytecode"} <= set(install.command)
    assert not [word for word in install.command if word.startswith("torch==")]
    assert "CXX" not in tests.env


def test_the_machines_own_ninja_is_hidden_from_the_oldest_alone(machine, tmp_path):
    (tmp_path / "ninja").touch(0o755)
    for _ in range(2):  # the second run finds the links of the first
        matrix.main(["--tests", "notebooks"])
    *_, oldest, newest = (s.env["PATH"] for s in machine.started if "pytest" in s.command)
    assert shutil.which("conda", path=oldest) and not shutil.which("ninja", path=oldest)
    assert newest == str(tmp_path)


def test_compilers_and_tests_can_be_chosen(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("COLAB_COMPILERS", str(mine := tmp_path / "my compilers"))
    with pytest.raises(SystemExit, match="my compilers, which has no bin/nvcc"):
        matrix.main(["oldest"])
    (mine / "bin").mkdir(parents=True)
    (mine / "bin/nvcc").touch()
    matrix.main(["oldest", "--tests", "notebooks"])
    assert not [step for step in machine.started if step.command[0] == "make"]
    (tests,) = (step for step in machine.started if "pytest" in step.command)
    assert tests.command[-1] == "notebooks"
    assert tests.env["CXX"].startswith(f"{mine}/bin/")


@pytest.mark.parametrize(
    ("failing", "runs_of_pytest", "says"),
    [("torch==2.11.*", 1, r"oldest \(could not be installed\)"), ("pytest", 3, "oldest, newest")],
)
def test_a_failure_fails_the_run_and_stops_no_other_environment(
    machine, failing, runs_of_pytest, says
):
    machine.failing = lambda command: failing in command
    with pytest.raises(SystemExit, match=rf"Failed: {says}\.$"):
        matrix.main([])
    assert sum("pytest" in step.command for step in machine.started) == runs_of_pytest


def test_listing_and_a_dry_run_start_nothing(machine, capsys):
    matrix.main(["--list"])
    assert json.loads(capsys.readouterr().out) == ["oldest", "newest"]
    matrix.main(["--dry-run"])
    printed = capsys.readouterr().out
    assert "'torch>=2.16'" in printed and "Passed" not in printed
    assert not machine.started


@pytest.mark.parametrize(
    ("arguments", "says"),
    [(["latest"], "They are oldest, newest."), (["--tests", "notebook"], "no tests at notebook.")],
)
def test_a_typing_mistake_is_named_before_any_download(machine, capsys, arguments, says):
    with pytest.raises(SystemExit):
        matrix.main(arguments)
    assert says in capsys.readouterr().err
    assert not machine.started


def test_without_conda(machine, tmp_path):
    (tmp_path / "conda").unlink()
    with pytest.raises(SystemExit, match="needs micromamba, mamba or conda"):
        matrix.main([])


def test_on_another_system(machine):
    matrix.sys.platform = "darwin"
    with pytest.raises(SystemExit, match="needs Linux"):
        matrix.main([])
