"""The package as a whole: its public names, its layers, and what it ships."""

import ast
import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tutorial_ops
from tests.support.processes import run_python
from tools.lessons import ROOT
from tutorial_ops import course

PACKAGE = ROOT / "tutorial_ops"
NATIVE = {".cpp", ".cu", ".cuh", ".h"}
MAY_IMPORT = {
    "course": {"bench", "diagnosis", "operators", "swapping", "toolchain"},
    "swapping": {"operators"},
    "bench": {"operators", "toolchain"},
    "diagnosis": set(),
    "operators": {"toolchain"},
    "toolchain": {"emulator"},
    "emulator": set(),
}


def test_the_public_names():
    """Whatever is listed here is kept for good, so add to it with care."""
    assert set(tutorial_ops.__all__) == {
        *("gelu", "layer_norm", "layer_norm_2d", "fused_mlp", "attention", "backends"),
        *("GELU", "LayerNorm", "LayerNorm2d", "FusedMLP", "swap_modules"),
        *("load_inline", "load_kernels", "KernelError", "diagnose"),
    }
    assert set(course.__all__) == {
        *("check", "hint", "solution", "progress", "setup", "note"),
        *("measure", "saved_bytes", "show_source", "run_in_child", "plots", "cases"),
        *("triton_ptx", "inductor_kernels"),
    }


def test_importing_compiles_nothing_and_loads_nothing_heavy(tmp_path):
    code = """
        import sys, tutorial_ops, tutorial_ops.course
        heavy = {"matplotlib", "IPython", "triton", "torch.utils.cpp_extension", "torch._dynamo"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert run_python(code, {"TUTORIAL_OPS_CACHE": str(tmp_path)}) == "[]\n"
    assert not list(tmp_path.iterdir())


def imported_layers(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            stem = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
            stem = importlib.util.resolve_name(stem, package) + "." if stem else ""
            for top, *rest in ((stem + alias.name).split(".") for alias in node.names):
                if top == "tutorial_ops" and rest and rest[0] in MAY_IMPORT:
                    yield rest[0]


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    for file in (PACKAGE / layer).rglob("*.py"):
        assert set(imported_layers(file)) <= MAY_IMPORT[layer] | {layer}, file


def test_cpp_and_cuda_files_are_formatted():
    files = [file for file in PACKAGE.rglob("*") if file.suffix in NATIVE]
    formatter = shutil.which("clang-format", path=Path(sys.executable).parent) or "clang-format"
    done = subprocess.run([formatter, "--dry-run", "--Werror", *files], capture_output=True)
    assert files
    assert done.returncode == 0, done.stderr.decode()


def test_the_wheel_carries_every_file(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "tutorial_ops", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = [file for file in (tmp_path / "tutorial_ops").rglob("*") if file.is_file()]
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {file.relative_to(tmp_path).as_posix() for file in files} <= set(archive.namelist())
