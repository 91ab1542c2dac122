"""The wheel that lesson 10 describes, made from the lesson's own text."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from tests.support.cuda_builds import required
from tools.lessons import ROOT, read

USE = """
import torch, fast_gelu

x = torch.randn(5, 7).T
gelu = torch.ops.lesson_stable.gelu
torch.testing.assert_close(gelu(x), torch.nn.functional.gelu(x))
assert gelu(x.to("meta")).stride() == gelu(x).stride()
"""


def run(python, code, folder):
    path = os.pathsep.join([os.path.dirname(python), os.environ["PATH"]])  # for ninja
    environment = {**os.environ, "PATH": path}
    done = subprocess.run([python, "-c", code], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.mark.slow
def test_one_wheel_serves_this_torch_and_the_oldest(tmp_path):
    text = "\n".join(c.source for c in read(ROOT / "notebooks/10_torch_library.ipynb").cells)
    setup, init = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (source,) = re.findall(r'STABLE = """(.*?)"""', text, re.DOTALL)
    (tmp_path / "fast_gelu").mkdir()
    for name, content in {"setup.py": setup, "fast_gelu/__init__.py": init}.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "gelu.cpp").write_text(source)

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    run(sys.executable, build, tmp_path)
    (wheel,) = (tmp_path / "dist").glob("fast_gelu-1.0-cp310-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
    for python in (sys.executable, required("CUDA_TORCH_PYTHON")):
        run(python, USE, tmp_path / "installed")
