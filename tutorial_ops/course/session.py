"""Start a lesson: choose its device, and say what this machine has."""

import importlib.util
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings

import torch

from .._notes import note
from ..toolchain import missing_compiler, missing_nvcc
from .triton_tools.mode import missing_triton, settle_triton, triton_requirement

_device: torch.device | None = None


def _best_device() -> torch.device:
    name = os.environ.get("TUTORIAL_OPS_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise RuntimeError(
            f"The device {name!r} cannot be used: {error}\n"
            "Set TUTORIAL_OPS_DEVICE=cpu to take the course on the CPU."
        ) from None


def current_device() -> torch.device:
    """The device that `setup` chose, on which exercises are checked."""
    return _device or _best_device()


def torch_too_old() -> str | None:
    # torch's version compares as a version, not as a string.
    if torch.__version__ < "2.11.0.dev0":
        return f"The course needs torch 2.11 or later, and this is {torch.__version__}."
    return None


def inductor_obstacle() -> str | None:
    """Why torch.compile cannot build C++ here. It leaves some paths unquoted in its commands."""
    try:
        remedies = {tempfile.gettempdir(): "Set TMPDIR to a folder"}
    except OSError:
        return "torch.compile needs a temporary folder, and none can be written. Set TMPDIR to one."
    if torch.__version__ < "2.16.0.dev0":
        remedies[os.path.dirname(torch.__file__)] = "Use torch 2.16 or later, or an environment"
    for path, remedy in remedies.items():
        if re.search(r"""[\s'"]""", path):
            return (
                "torch.compile cannot build C++ for CPU tensors, as lessons 01 and 07 ask, because "
                f"of the space or quotation mark in {path}. {remedy} whose path has neither."
            )
    return None


def _install(requirement: str, purpose: str, otherwise: str) -> None:
    """`--no-deps` keeps pip away from the torch that is running."""
    note(f"installing {requirement}, {purpose}")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", requirement]
    pip = subprocess.run(command, capture_output=True, text=True)
    importlib.invalidate_caches()
    if pip.returncode:
        note(f"That failed. {otherwise}\n{pip.stderr}")


def _complete_colab(triton: bool) -> None:
    """Colab has all that the package needs except ninja and, on its CPU runtime, Triton."""
    if not (shutil.which("ninja") or importlib.util.find_spec("ninja")):
        _install("ninja", "which torch's own load_inline needs", "The lessons run without it.")
    if triton and missing_triton():
        _install(triton_requirement(), "for this lesson", "Run this cell again to retry.")


def _is_news(record: logging.LogRecord) -> bool:
    """A CUDA build of torch that finds nvcc and no GPU says so when torch.compile builds C++."""
    return not record.getMessage().startswith("No CUDA runtime is found")


def setup(*, kernels: bool = False, triton: bool = False) -> torch.device:
    """Seed torch, say what is installed, and return the device for the lesson to use.

    That is the GPU if there is one, unless the environment variable TUTORIAL_OPS_DEVICE names
    another. A lesson that builds CUDA code passes `kernels=True`: without an nvcc that matches
    torch it then gets the CPU, where its kernels run on the emulator.

    A lesson that writes Triton passes `triton=True`, before anything has imported Triton. Unless
    Triton works on the GPU, that sets TRITON_INTERPRET=1 and the lesson gets the CPU. On Colab it
    also installs Triton, if that is missing.
    """
    global _device
    if problem := torch_too_old():
        raise RuntimeError(problem)
    if "google.colab" in sys.modules:
        _complete_colab(triton)
    device = _best_device()
    if kernels and device.type == "cuda" and (remedy := missing_nvcc()):
        note(f"{remedy}\nUntil then this lesson runs on the CPU, and its kernels on the emulator.")
        device = torch.device("cpu")
    if triton:
        device = settle_triton(device)
    # Harmless, and PyTorch says it once whenever a first backward begins with a matrix product.
    warnings.filterwarnings("ignore", "Attempting to run cuBLAS, but there was no current CUDA")
    # About PyTorch's own use of it, in a first `jvp`. A learner's use still gets the warning.
    warnings.filterwarnings("ignore", r"`torch\.jit\.script` is deprecated", module=r"torch\.")
    logging.getLogger("torch.utils.cpp_extension").addFilter(_is_news)
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    note(f"torch {torch.__version__}, device {device}{card}")
    if remedy := missing_compiler():
        note(f"Lessons from 05 on will not run yet. {remedy}")
    if obstacle := inductor_obstacle():
        note(obstacle)
    torch.manual_seed(0)
    _device = device
    print("Ready.")
    return device
