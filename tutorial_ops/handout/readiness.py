"""Whether a lesson can run on a machine, and how. Its needs are read from its own code."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import material
from .machine import Machine

_FIRST_TO_COMPILE = "05"


@dataclass(frozen=True)
class Readiness:
    how: str
    needs: tuple[str, ...] = ()  # without these it cannot run
    wants: tuple[str, ...] = ()  # without these, a part of it cannot

    def __str__(self) -> str:
        if self.needs:
            return f"cannot run: see {', '.join(self.needs)}"
        return self.how + f"; only in part: see {', '.join(self.wants)}" * bool(self.wants)


def compiles(lesson: Path) -> bool:
    return lesson.name >= _FIRST_TO_COMPILE


def assess(lesson: Path, machine: Machine) -> Readiness:
    code = "\n".join(map(material.source, material.code_cells(material.read(lesson))))
    setups = " ".join(re.findall(r"^device = setup\((.*)\)$", code, re.MULTILINE))
    has_cuda, has_triton = "kernels=True" in setups, "triton=True" in setups
    all_triton = bool(re.search(r"^import triton", code, re.MULTILINE))
    # With no backend named, torch.compile writes C++ for CPU tensors, and a module for Python.
    uses_inductor = bool(re.search(r"torch\.compile\((?!.*backend=)", code))
    needs = {
        "torch": True,
        "device": True,
        "matplotlib": "plots." in code,
        "compiler": compiles(lesson),
        "Python.h": "functions=[" in code,
        "Triton": all_triton,
    }
    wants = {
        "compiler": uses_inductor,
        "Python.h": uses_inductor,
        "torch.compile": uses_inductor,
        "scratch": bool(re.search(r"(run_in_child|torchrun|torch\.compile|triton_ptx)\(", code)),
        "Triton": has_triton and not all_triton,
        "transformers": "distilgpt2(" in code,
    }

    cuda_on_gpu = machine.on_gpu and not machine.lacks("nvcc")
    triton_on_gpu = machine.facts["Triton"].on_gpu
    # As in `setup`, a lesson whose kernels cannot use the GPU keeps its tensors off it too.
    on_gpu = cuda_on_gpu if has_cuda else triton_on_gpu if has_triton else machine.on_gpu
    ways = ["on the GPU" if on_gpu else "on the CPU"]
    if has_cuda and not cuda_on_gpu:
        ways.append("CUDA on the emulator")
    if has_triton and not (triton_on_gpu or machine.lacks("Triton")):
        ways.append("Triton in its interpreter")

    def lacking(names: dict[str, bool]) -> tuple[str, ...]:
        return tuple(name for name, used in names.items() if used and machine.lacks(name))

    return Readiness(", ".join(ways), lacking(needs), lacking(wants))
