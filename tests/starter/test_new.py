"""`python -m tutorial_ops new`: what it writes, and what it refuses. Nothing here compiles."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.disks import room_for
from tools.lessons import ROOT
from tutorial_ops.__main__ import main
from tutorial_ops.starter.command import files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def everything():
    return {path.as_posix(): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("name", ["my_op", "MyOp2", "x", "gated_tanh", "NAME_of_it", "match"])
def test_it_writes_the_project_under_its_name(name, capsys):
    assert main(["new", name]) == 0
    written = {path: content for path, content in everything().items() if content}
    assert set(written) == {
        f"{name}/{path}"
        for path in (
            *(".gitignore", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"),
            *("csrc/common.h", "csrc/schemas.cpp", "csrc/cpu.cpp", "csrc/cuda.cu"),
            *(f"src/{name}/{module}.py" for module in ("__init__", "ops", "reference")),
            *("benchmark.py", "tests/conftest.py", "tests/test_operator.py"),
        )
    }
    assert not [path for path, content in written.items() if b"@NAME@" in content]
    assert tomllib.loads(written[f"{name}/pyproject.toml"].decode())["project"]["name"] == name
    assert f"cd {name} && python -m pytest" in capsys.readouterr().out


def test_only_its_tests_and_its_readme_name_our_package():
    naming = {path for path, content in files("my_op").items() if b"tutorial_ops" in content}
    assert naming == {"README.md", "tests/conftest.py"}


def test_its_source_passes_our_linter_and_formatters():
    main(["new", "my_op"])
    formatter = shutil.which("clang-format", path=Path(sys.executable).parent) or "clang-format"
    style = f"--style=file:{ROOT / '.clang-format'}"
    for command in (
        [sys.executable, "-m", "ruff", "check", "--select=B,C4,E,F,I,PIE,RUF,SIM,UP,W"],
        [sys.executable, "-m", "ruff", "format", "--check"],
        [formatter, style, "--dry-run", "--Werror", *Path("my_op/csrc").absolute().iterdir()],
    ):
        done = subprocess.run(command, cwd="my_op", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


REFUSED = {
    "Try my_op.": ["my-op", "my op", "my.op", "", ".", "2fast", "naïve", "ｏｐ", "op²", "torch-"],
    "Try fast_gelu.": ["fast-gelu", "_fast_gelu", "fast_gelu_", "fast__gelu", "fast_gelu\n"],
    "not a path": ["a/b", "../op", "/op", "op/", "a\\b"],
    "keyword of Python": ["class", "lambda", "None"],
    "keyword of C++": ["template", "int", "xor", "co_await"],
    "macro": ["linux", "NULL", "EOF"],
    "standard library": ["json", "Json", "math", "test", "winreg"],
    "needs the package": ["torch", "Torch", "tutorial_ops", "pytest", "triton"],
    "a file or a folder": ["tests", "setup", "benchmark", "conftest"],
    "already has a namespace": ["aten", "prims", "quantized", "inductor", "load_library", "std"],
    "is installed": ["psutil", "pillow", "mpl_toolkits"],
}


@pytest.mark.parametrize(("name", "words"), [(n, w) for w in REFUSED for n in REFUSED[w]])
def test_a_name_that_would_not_work_is_refused_with_the_reason(name, words, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["new", name])
    error = capsys.readouterr().err
    assert stopped.value.code == 2
    assert f"{name!r} cannot name a project" in error
    assert words in error
    assert not everything()


@pytest.mark.parametrize("what", ["a project", "other files", "a file", "a link", "a broken link"])
def test_what_is_there_is_left_alone(what, capsys):
    place = Path("my_op")
    if what == "a project":
        main(["new", "my_op"])
        (place / "csrc/cuda.cu").write_text("mine")
        (place / "README.md").unlink()
    elif what == "other files":
        place.mkdir()
        (place / ".notes").write_text("mine")
    elif what == "a file":
        place.write_text("mine")
    else:
        Path("folder").mkdir()
        place.symlink_to("folder" if what == "a link" else "missing")
    before = everything()
    assert main(["new", "my_op"]) == 1
    assert "./my_op already exists" in capsys.readouterr().err
    assert everything() == before


def test_an_empty_folder_is_used():
    Path("my_op").mkdir()
    assert main(["new", "my_op"]) == 0
    assert Path("my_op/setup.py").is_file()


def test_a_full_disk_leaves_nothing(capsys):
    with room_for(2000):
        assert main(["new", "my_op"]) == 1
    assert "./my_op cannot be written (File too large)" in capsys.readouterr().err
    assert not everything()


def test_an_interrupt_leaves_nothing(monkeypatch):
    write = Path.write_bytes

    def interrupted(path, content):
        if path.name == "setup.py":
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    assert main(["new", "my_op"]) == 130
    assert not everything()
