"""`python -m tutorial_ops doctor`, on machines that each lack something."""

import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
from types import SimpleNamespace

import pytest
import torch

from tutorial_ops.course import session
from tutorial_ops.course.triton_tools import mode
from tutorial_ops.handout import machine
from tutorial_ops.toolchain import compilers

COMPILING = [f"{number:02}" for number in range(5, 17)]
# As much of Triton as the package looks at.
TRITON = """
import types
__version__, JITFunction, language = "3.7.1", int, types.SimpleNamespace(sum=None)
"""


@pytest.fixture(autouse=True)
def triton(monkeypatch, tmp_path):
    """A machine with no GPU and nothing amiss. Returns the file that stands in for Triton."""
    (file := tmp_path / "triton.py").write_text(TRITON)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.delenv("TUTORIAL_OPS_DEVICE", raising=False)
    monkeypatch.setenv("TUTORIAL_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(session, "_device", None)
    return file


@pytest.fixture
def doctor(command):
    def run():
        status, printed = command("doctor")
        facts, lessons, _ = printed.split("\n\n")
        entries = re.findall(r"^[! ] (\S+) +(.*(?:\n {16}.*)*)", facts, re.MULTILINE)
        return SimpleNamespace(
            status=status,
            facts={name: " ".join(text.split()) for name, text in entries},
            gaps=re.findall(r"^! (\S+)", facts, re.MULTILINE),
            lessons=dict(re.findall(r"^[! ] (\d\d)\w+ +(.*)", lessons, re.MULTILINE)),
            marked=re.findall(r"^! (\d\d)", lessons, re.MULTILINE),
            printed=printed,
        )

    return run


@pytest.fixture
def t4(monkeypatch):
    """A T4 and a torch for CUDA 12.8. The function gives the machine an nvcc of that release."""
    monkeypatch.setattr(machine, "_device", lambda: (torch.device("cuda"), machine.Fact("cuda:0")))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    monkeypatch.setattr(mode, "_refusal", lambda device: None)

    def install(*release):
        nvcc = compilers.Nvcc("/cuda/bin/nvcc", "", release, (), ())
        monkeypatch.setattr(compilers, "_installed_nvccs", lambda: iter([nvcc]))

    return install


def test_with_no_gpu_every_lesson_runs_and_nothing_is_made(doctor, tmp_path):
    report = doctor()
    assert (report.status, report.marked) == (0, [])
    assert {"torch", "compiler", "ninja", "nvcc", "GPU", "Triton"} <= set(report.facts)
    assert torch.__version__ in report.facts["torch"]
    assert report.lessons["04"] == "on the CPU"
    assert report.lessons["08"] == "on the CPU, CUDA on the emulator"
    assert report.lessons["11"] == "on the CPU, Triton in its interpreter"
    assert not (tmp_path / "cache").exists()
    assert "triton" not in sys.modules


@pytest.mark.parametrize("name", ["no-such-compiler", "'g++"])
def test_without_a_compiler(doctor, monkeypatch, name):
    monkeypatch.setenv("CXX", name)
    report = doctor()
    assert (report.status, report.marked) == (1, ["01", *COMPILING])
    assert report.lessons["01"] == "on the CPU; only in part: see compiler"
    assert report.lessons["05"] == "cannot run: see compiler"
    assert "`sudo apt install g++`" in report.printed  # on one line, to be copied


def test_with_a_compiler_that_is_too_old(doctor, monkeypatch, tmp_path):
    (old := tmp_path / "old++").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo "g++ 4.8"\necho "unknown $1" >&2; exit 1\n'
    )
    old.chmod(0o755)
    monkeypatch.setenv("CXX", str(old))
    report = doctor()
    assert report.marked == ["01", *COMPILING]
    assert re.match(r"g\+\+ 4\.8.*\(unknown -std=c.*apt install", report.facts["compiler"])


def test_without_pythons_headers(doctor, monkeypatch, tmp_path):
    real = sysconfig.get_path
    monkeypatch.setattr(
        sysconfig, "get_path", lambda name, **_: str(tmp_path) if name == "include" else real(name)
    )
    report = doctor()
    assert report.marked == ["01", "05", "06", "07"]
    assert f"apt install python3.{sys.version_info.minor}-dev" in report.facts["Python.h"]


def test_without_ninja_every_lesson_still_runs(doctor, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **k: name != "ninja" and which(name, **k))
    report = doctor()
    assert (report.status, "ninja" in report.gaps) == (0, True)
    assert shlex.quote(sys.executable) in report.facts["ninja"]


def test_without_triton(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    report = doctor()
    assert report.marked == ["11", "12", "15"]
    assert report.lessons["11"] == "cannot run: see Triton"
    assert report.lessons["12"].endswith("only in part: see Triton")
    assert "'triton>=3.6'`" in report.facts["Triton"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("raise ImportError('no libtriton')", "no libtriton"),
        ("import os; os.abort()", "SIGABRT"),
        ("__version__ = '3.1.0'", "too old"),
    ],
)
def test_with_a_broken_triton(doctor, triton, source, said):
    triton.write_text(source)
    report = doctor()
    assert report.marked == ["11", "12", "15"]
    assert said in report.facts["Triton"]


def test_with_an_old_torch(doctor, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    report = doctor()
    assert set(report.lessons.values()) == {"cannot run: see torch"}
    assert "'torch>=2.11'`" in report.facts["torch"]


def test_with_a_device_that_does_not_exist_or_cannot_compute(doctor, monkeypatch):
    for name in ("gpu", "meta"):
        monkeypatch.setenv("TUTORIAL_OPS_DEVICE", name)
        report = doctor()
        assert set(report.lessons.values()) == {"cannot run: see device"}
        assert "TUTORIAL_OPS_DEVICE=cpu" in report.facts["device"]


@pytest.mark.parametrize(("cuda", "said"), [(None, "--force-reinstall torch"), ("13.0", "driver")])
def test_with_a_gpu_that_torch_cannot_use(doctor, monkeypatch, tmp_path, cuda, said):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    report = doctor()
    assert (report.status, "GPU" in report.gaps) == (0, True)
    assert said in report.facts["GPU"].partition("is installed.")[2]


def test_on_a_gpu(doctor, t4):
    t4(12, 4)
    report = doctor()
    assert report.facts["GPU"] == "Tesla T4 (sm_75)"
    assert set(report.lessons.values()) == {"on the GPU"}


def test_with_an_nvcc_that_does_not_match_torch(doctor, t4):
    t4(11, 8)
    report = doctor()
    assert "is for CUDA 11, but torch was built for CUDA 12.8" in report.facts["nvcc"]
    assert "`conda install -c conda-forge cuda-nvcc=12.8`" in report.printed
    assert report.lessons["04"] == "on the GPU"
    assert report.lessons["08"] == "on the CPU, CUDA on the emulator"


def test_with_a_triton_that_refuses_the_card(doctor, t4, monkeypatch):
    t4(12, 8)
    monkeypatch.setattr(mode, "_refusal", lambda device: "sm_75 is not supported")
    report = doctor()
    assert "sm_75 is not supported" in report.facts["Triton"]
    assert report.lessons["11"] == "on the CPU, Triton in its interpreter"
    assert report.lessons["12"] == "on the GPU, Triton in its interpreter"


def test_a_path_that_stops_torch_compile_is_named_here_and_by_setup(
    doctor, monkeypatch, tmp_path, capsys
):
    (scratch := tmp_path / "my scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    report = doctor()
    assert report.marked == ["01", "07"]
    assert "Set TMPDIR" in report.facts["torch.compile"]
    session.setup()
    assert re.search(r"~ torch.compile cannot .*my scratch", capsys.readouterr().out)


@pytest.mark.parametrize(("version", "stopped"), [("2.13.0+cpu", True), ("2.16.0", False)])
def test_a_space_in_torchs_own_path_stops_only_an_older_torch(monkeypatch, version, stopped):
    monkeypatch.setattr(torch, "__file__", "/my courses/.venv/torch/__init__.py")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert ("/my courses" in (session.inductor_obstacle() or "")) == stopped


def test_with_a_nearly_full_disk_nothing_is_built(doctor, command, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5 * 2**20))
    report = doctor()
    assert "only 5 MB free" in report.facts["cache"]
    assert report.lessons["06"] == "on the CPU; only in part: see scratch"
    status, printed = command("doctor", "--build", "gelu")
    assert status == 1
    assert "Nothing was built." in printed


def test_one_probe_that_fails_does_not_stop_the_others(doctor, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: 1 / 0)
    monkeypatch.setenv("TUTORIAL_OPS_DEVICE", "cpu")
    report = doctor()
    assert "ZeroDivisionError" in report.facts["GPU"]
    assert report.status == 0


def test_an_environment_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert machine.pip("ninja").startswith("uv pip install --python ")
