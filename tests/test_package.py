"""The package as a whole: its public names, its layers, and what it ships."""

import ast
import importlib.util
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import tutorial_ops
from tests.support.checkouts import build, copy_checkout
from tests.support.processes import run_python
from tools.lessons import ROOT
from tutorial_ops import course
from tutorial_ops.handout import material

PACKAGE = ROOT / "tutorial_ops"
NATIVE = {".cpp", ".cu", ".cuh", ".h"}
SAFELY = {"filter": "data"} if hasattr(tarfile, "data_filter") else {}  # from Python 3.11.4
MAY_IMPORT = {
    "handout": {"course", "diagnosis", "isolation", "operators", "toolchain"},
    "course": {"bench", "diagnosis", "emulator", "isolation", "operators", "swapping", "toolchain"},
    "swapping": {"operators"},
    "bench": {"operators", "swapping", "toolchain"},
    "diagnosis": {"isolation", "toolchain"},
    "operators": {"toolchain"},
    "toolchain": {"emulator", "isolation"},
    "isolation": set(),
    "emulator": set(),
    "starter": set(),
}


def test_the_public_names():
    """Whatever is listed here is kept for good, so add to it with care."""
    assert set(tutorial_ops.__all__) == {
        *("gelu", "layer_norm", "layer_norm_2d", "fused_mlp", "attention", "backends"),
        "linear_cross_entropy",
        *("GELU", "LayerNorm", "LayerNorm2d", "FusedMLP", "swap_modules"),
        *("load", "load_inline", "load_kernels", "BuildError", "KernelError", "diagnose"),
    }
    assert set(course.__all__) == {
        *("check", "hint", "solution", "progress", "setup", "note"),
        *("measure", "saved_bytes", "show_source", "run_in_child", "plots", "cases"),
        *("triton_ptx", "inductor_kernels", "gpu_timings", "show_occupancy"),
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


def test_the_picture_of_the_architecture_has_each_layer_and_each_import_that_skips_none():
    def below(layer):
        return {far for near in MAY_IMPORT[layer] for far in (near, *below(near))}

    arrows = {
        f"{layer}-{lower}"
        for layer, lowers in MAY_IMPORT.items()
        for lower in lowers.difference(*map(below, lowers))
    }
    drawn = re.findall(r'<(?:g|path) id="(.+?)"', (ROOT / "docs/architecture.svg").read_text())
    assert set(drawn) == {*MAY_IMPORT, *arrows, "notebooks", "notebooks-course"}


def test_cpp_and_cuda_files_are_formatted():
    files = [file for file in PACKAGE.rglob("*") if file.suffix in NATIVE]
    formatter = shutil.which("clang-format", path=Path(sys.executable).parent) or "clang-format"
    done = subprocess.run([formatter, "--dry-run", "--Werror", *files], capture_output=True)
    assert files
    assert done.returncode == 0, done.stderr.decode()


def test_the_wheel_carries_every_file_and_can_be_made_from_the_sdist(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    files = [file for file in (checkout / "tutorial_ops").rglob("*") if file.is_file()]
    expected = {file.relative_to(checkout).as_posix(): file for file in files}
    for file in [*material.lessons(), *material.manual()]:
        expected[f"tutorial_ops/handout/files/{file.relative_to(ROOT).as_posix()}"] = file
    (checkout / "notebooks" / "Untitled.ipynb").touch()

    with tarfile.open(build("sdist", checkout)) as archive:
        archive.extractall(tmp_path / "sdist", **SAFELY)
    (unpacked,) = (tmp_path / "sdist").iterdir()
    with zipfile.ZipFile(build("wheel", unpacked)) as archive:
        assert {name for name in archive.namelist() if ".dist-info" not in name} == set(expected)
        assert all(archive.read(name) == file.read_bytes() for name, file in expected.items())
