"""The runtime API does what CUDA's does, and gives its errors."""

import ctypes
from pathlib import Path

import pytest
import torch

from tutorial_ops import load_inline

INVALID_VALUE, OUT_OF_MEMORY, INVALID_SYMBOL, INVALID_DEVICE, INVALID_HANDLE = 1, 2, 13, 101, 400
ILLEGAL_ADDRESS, ASSERT = 700, 710


@pytest.fixture
def seen(emulated):
    source = Path(__file__).with_name("kernels").joinpath("runtime.cu").read_text()
    path = load_inline("runtime", "", source, no_implicit_headers=True, is_python_module=False)

    def call(name, count):
        out = torch.zeros(count, dtype=torch.int32)
        ctypes.CDLL(path)[name](ctypes.c_void_p(out.data_ptr()))
        return out.tolist()

    return call


def test_a_whole_program_runs_and_its_times_do_not_pass_for_a_gpus(seen, capfd):
    assert seen("whole_program", 5) == [13, 23, 23, 1, 0]
    assert capfd.readouterr().err.count("is timing the CPU emulator") == 1


def test_pitched_memory(seen):
    assert seen("pitched", 6) == [1, 0, 3, 4, 0, 6]


def test_the_device_answers_as_a_t4(seen):
    assert seen("queries", 10) == [75, 40, 64, 49152, 65535, 4, 3, 320, 128, INVALID_DEVICE]


def test_misused_memory_and_events_are_errors_and_not_crashes(seen):
    memory = [*[INVALID_VALUE] * 9, 0, INVALID_VALUE, INVALID_VALUE, INVALID_SYMBOL, OUT_OF_MEMORY]
    assert seen("misuses", 18) == [*memory, *[INVALID_HANDLE] * 3, 0]


def test_a_symbol_may_be_given_by_its_address_but_not_by_its_name(seen):
    assert seen("symbols", 4) == [0, 0, 4, INVALID_SYMBOL]


def test_a_kernels_fault_is_returned_by_every_wait_until_the_next_launch(seen):
    assert seen("faults", 8) == [*[ILLEGAL_ADDRESS] * 4, ASSERT, 0, ILLEGAL_ADDRESS, 0]


def test_each_kernel_has_its_own_limit_on_shared_memory(seen):
    assert seen("shared_limits", 6) == [*[INVALID_VALUE] * 3, 0, 0, 5]


def test_a_kernel_cannot_reach_the_hosts_memory(seen, capfd):
    assert seen("host_pointers", 12) == [*[ILLEGAL_ADDRESS] * 6, 0, 0, 0, 0, 7, 7]
    assert capfd.readouterr().err.count("the host's memory, which a GPU cannot reach") == 6
