"""The real timm and torchvision, which `make test-all` installs beside a CUDA build of torch."""

import subprocess

import pytest

from tests.support.cuda_builds import ROOT, required


@pytest.mark.slow
def test_layers_and_whole_models():
    command = [required("CUDA_TORCH_PYTHON"), "-m", "tests.swapping.vision"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    parts = "layers", "convnext", "vit", "swin"
    checks = {f"{library}_{part}" for library in ("timm", "torchvision") for part in parts}
    passed = {line for line in done.stdout.splitlines() if not line.startswith("~")}  # builds
    assert passed == {*checks, "timm_lookalikes"}
