"""The project that `new` writes, used as its README says."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.checkouts import borrow_packages, build
from tests.support.cuda_builds import ARCHITECTURES, required
from tools.lessons import ROOT
from tutorial_ops.__main__ import main
from tutorial_ops.toolchain import compilers

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "mes opérateurs"
    folder.mkdir()
    monkeypatch.chdir(folder)
    assert main(["new", "my_op"]) == 0
    return folder / "my_op"


def run(*command, cwd, status=0, **variables):
    path = os.pathsep.join([os.path.dirname(command[0]), os.environ["PATH"]])  # for ninja
    environment = {**os.environ, "PATH": path, **{k: str(v) for k, v in variables.items()}}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def test_its_tests_pass_uninstalled_and_fail_on_an_overrun(project):
    pytest_there = [sys.executable, "-m", "pytest", "-v"]
    output = run(*pytest_there, cwd=project, PYTHONPATH=ROOT)
    on_cpu, sanitized = (
        len(re.findall(rf"\[{k}\b.* PASSED", output)) for k in ("cpu", "sanitizer")
    )
    assert on_cpu == sanitized > 30

    # Backward's kernel alone, and by one element: every value that a test can see stays right.
    edit(project / "csrc/cuda.cu", "if (i < n) {", "if (i <= n) {")
    output = run(*pytest_there, "-k", "tail and float32", cwd=project, status=1, PYTHONPATH=ROOT)
    assert re.search(r"\[cpu.* PASSED", output)
    assert re.search(r"\[sanitizer.* FAILED", output)
    assert "out-of-bounds in backward_kernel" in output
    assert "cuda.cu" in output


def test_it_installs_from_its_sdist_and_works_without_our_package(project, tmp_path):
    sdist, site = build("sdist", project), tmp_path / "site"
    with tarfile.open(sdist) as archive:
        assert "my_op-0.1.0/csrc/cuda.cu" in archive.getnames()
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, sdist, cwd=tmp_path)

    python = [sys.executable, "-S"]
    there = {"cwd": project, "PYTHONPATH": f"{site}{os.pathsep}{borrow_packages(tmp_path)}"}
    run(*python, "-c", "import tutorial_ops", status=1, **there)
    assert "kernels: cpu" in run(*python, "-m", "pytest", "--installed", **there)
    table = run(*python, "benchmark.py", **there)
    assert len(re.findall(r"(?m)^forward\w* +[\d,]+ +[\d.]+ +[\d.]+$", table)) == 6

    # The README's example, on the oldest torch, with the binary that this torch built.
    (example,) = re.findall(r"```python\n(.*?)```", (project / "README.md").read_text(), re.DOTALL)
    check = "torch.testing.assert_close(x.grad, gate.sigmoid() / x.cosh() ** 2)"
    run(required("CUDA_TORCH_PYTHON"), "-c", example + check, cwd=tmp_path, PYTHONPATH=site)


def test_it_builds_with_nvcc_and_registers_its_cuda_kernels(project, tmp_path):
    python, site = required("CUDA_TORCH_PYTHON"), tmp_path / "site"
    # torch's builder wants the layout of NVIDIA's installer, which pip's toolkit does not have.
    nvcc, toolkit = compilers.nvcc(), tmp_path / "cuda"
    (runtime, *_) = (f for path in nvcc.library_paths for f in Path(path).glob("libcudart.so*"))
    links = {"bin/nvcc": nvcc.path, "lib64/libcudart.so": runtime, "include": nvcc.include_paths[0]}
    for link, target in links.items():
        (toolkit / link).parent.mkdir(parents=True, exist_ok=True)
        (toolkit / link).symlink_to(target)
    run(
        *(python, "setup.py", "build", "--build-lib", site),
        cwd=project,
        USE_CUDA=1,
        CUDA_HOME=toolkit,
        PYTORCH_NVCC=nvcc.path,
        TORCH_CUDA_ARCH_LIST=" ".join(str(number / 10) for number in ARCHITECTURES),
    )
    code = """if True:
        import my_op, torch
        for name in ("my_op::gated_tanh", "my_op::gated_tanh_backward"):
            print(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA"))
    """
    assert run(python, "-c", code, cwd=tmp_path, PYTHONPATH=site).split() == ["True", "True"]
