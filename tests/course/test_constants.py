"""A tensor that a notebook makes once, on the CPU, would stay there beside a GPU."""

import linecache

import pytest
import torch

from tutorial_ops.course.checkers.python.devices import fault_on_gpu

ANSWER = "def answer(x):\n    return x * GAINS\n"
ON_CPU = "GAINS = torch.ones(3)\n"
ON_DEVICE = "GAINS = torch.ones(3, device=device)\n"
MOVE = "GAINS = GAINS.to(device)\n"


@pytest.fixture
def fault_after(monkeypatch):
    monkeypatch.setattr(linecache, "cache", {})

    def run(cells):
        values = {"torch": torch, "device": torch.device("cpu")}
        for text in cells:
            name = f"<cell {cells.index(text)}>"  # a cell that is run again keeps its name
            linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
            exec(compile(text.replace("%time ", ""), name, "exec"), values)
        return fault_on_gpu(values["answer"], [torch.ones(3)], values["device"])

    return run


@pytest.mark.parametrize(
    "cells",
    [
        [ON_CPU + ANSWER],
        [ON_CPU, ANSWER],
        [ANSWER, ON_CPU],
        ["GAINS = torch.zeros(3)\n", ON_CPU, ANSWER],
        ["N = 3\n", "GAINS = torch.ones(N)\n", ANSWER],
        [ON_CPU, "def other():\n    GAINS = 1\n", ANSWER],
        [ON_DEVICE + ANSWER, ON_CPU + ANSWER],
    ],
)
def test_it_is_refused_whichever_cell_made_it(fault_after, cells):
    fault = fault_after(cells)
    assert "`GAINS` is made on the CPU" in fault
    assert "GAINS = torch.ones(" in fault


@pytest.mark.parametrize(
    "cells",
    [
        [ON_DEVICE, ANSWER],
        [ON_CPU, ON_DEVICE, ANSWER],
        [ON_DEVICE, ON_CPU, ON_DEVICE, ANSWER],
        [ON_CPU, ON_DEVICE + ANSWER],
        [ON_CPU, MOVE, ANSWER],
        [ON_CPU + ANSWER, MOVE],
        [ON_CPU, "%time " + ON_DEVICE, ANSWER],
        [ON_CPU, f"def move():\n    global GAINS\n    {MOVE}move()\n", ANSWER],
        [ON_CPU, "GAINS.data = GAINS.data.to(device)\n", ANSWER],
        [ON_CPU, ANSWER.replace("GAINS", "GAINS.to(x.device)")],
        ["GAINS = torch.tensor(2.0)\n", ANSWER],
    ],
)
def test_it_passes_if_it_may_be_on_the_gpu_or_can_be_used_there(fault_after, cells):
    assert fault_after(cells) is None
