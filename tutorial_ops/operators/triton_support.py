"""Whether Triton can run here, found out without importing it too early.

Triton reads TRITON_INTERPRET when it is first imported, and the choice holds for the process.
A notebook may not have set the flag yet, so a mere question must leave Triton unimported.
"""

import functools
import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys

import torch

OLDEST = (3, 6)  # the one that torch 2.11 comes with
OLDEST_CARD = (7, 0)  # torch.compile, too, does not try Triton on anything older
SUPPORTED_CARD = (8, 0)  # Triton promises nothing below this, though much of it works

_INSTALL = "Run `pip install 'triton>=3.6'` (Linux only), or use another backend."
_RESTART = "set TRITON_INTERPRET=1 before anything imports Triton, as making an optimiser does"

# What went wrong, once it has been tried: on import, and on an unsupported card, by its capability.
_import_failure: str | None = None
_refusals: dict[tuple[int, int], str] = {}


def missing(device: torch.device) -> str | None:
    """Say why Triton cannot run on `device`, or return None if nothing is known against it."""
    if device.type not in ("cpu", "cuda"):
        return "It takes CUDA tensors, or CPU tensors for the interpreter."
    if problem := _missing_package():
        return problem
    # Once the flag is set, or Triton is loaded, importing it decides nothing more.
    if (interpreting() or "triton" in sys.modules) and (problem := _import_triton()):
        return problem
    if interpreting():
        return None
    if device.type == "cpu":
        return f"CPU tensors need Triton's interpreter. In a new process or kernel, {_RESTART}."
    capability = torch.cuda.get_device_capability(device)
    if capability < OLDEST_CARD:
        return f"{_card(device)} is too old for Triton. {_alternatives()}"
    return _import_failure or _refusals.get(capability)


def require(device: torch.device) -> None:
    """Import Triton, or raise an error that says why it cannot run on `device`."""
    if problem := missing(device) or _import_triton():
        raise RuntimeError(f"The 'triton' backend cannot run on {device}. {problem}")


def interpreting() -> bool:
    """Whether the flag is set, in any spelling that Triton accepts."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def refusal(device: torch.device, dtype: torch.dtype, error: Exception) -> RuntimeError:
    """Word Triton's failure to build or launch a kernel. `missing` remembers an old card's."""
    capability = torch.cuda.get_device_capability(device)
    problem = f"Triton could not build or launch a {dtype} kernel on {_card(device)}."
    is_old = capability < SUPPORTED_CARD
    if is_old:
        problem += " It supports sm_80 and later."
    if is_old and dtype == torch.bfloat16:
        problem += " This card has no bfloat16 instructions, so try float16."
    problem += f" {_alternatives()} Triton said: {type(error).__name__}: {error}"
    if is_old and dtype != torch.bfloat16:
        _refusals[capability] = problem
    return RuntimeError(f"The 'triton' backend cannot run on {device}. {problem}")


def _card(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    return f"{torch.cuda.get_device_name(device)} (sm_{major}{minor})"


def _alternatives() -> str:
    return f"Use backend='cuda', or the interpreter: in a new process or kernel, {_RESTART}."


def _missing_package() -> str | None:
    if sys.modules.get("triton") is None and importlib.util.find_spec("triton") is None:
        return f"Triton is not installed. {_INSTALL}"
    version = getattr(sys.modules.get("triton"), "__version__", None) or _installed_version()
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        return f"Triton {version} is too old. {_INSTALL}"
    return None


@functools.cache
def _installed_version() -> str | None:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:  # some builds go by another name
        return None


def _import_triton() -> str | None:
    """Import Triton, and say what is wrong with the one that arrives."""
    global _import_failure
    if _import_failure:
        return _import_failure
    is_first = "triton" not in sys.modules
    try:
        triton = importlib.import_module("triton")
        if is_first and (problem := _missing_package()):
            return problem
        # Triton's own functions are kernels too, and show how it was imported.
        compiles = isinstance(triton.language.sum, triton.JITFunction)
    except Exception as error:
        _import_failure = (
            f"Triton is installed, but fails on import ({type(error).__name__}: {error}). "
            "Reinstall the version that came with torch, and restart Python."
        )
        return _import_failure
    if compiles and interpreting():
        return f"The flag was set too late. Restart Python or the kernel, and {_RESTART}."
    if not compiles and not interpreting():
        return "TRITON_INTERPRET was unset after Triton was imported. Set it again, or restart."
    return None
