"""What the `cpp` backend promises beyond the contract that it shares with the others."""

import functools

import pytest
import torch

from tests.operators.cases import each_dtype
from tests.operators.contract import assert_contract
from tests.operators.cpu import workload
from tests.support.processes import run_python

each_threaded_case = pytest.mark.parametrize("case", workload.THREADED, ids=str)


@each_dtype()
@pytest.mark.parametrize("case", workload.THREADED[:2], ids=str)
def test_gelu_element_by_element(case, dtype):
    workload.check_gelu_everywhere(case, dtype)


@pytest.mark.parametrize("threads", [1, 2, 5])
@each_threaded_case
def test_results_repeat_exactly(case, threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    assert_contract(case, "cpp", case.tensors(torch.float32))
    first = workload.results(case)
    for _ in range(3):
        torch.testing.assert_close(workload.results(case), first, rtol=0, atol=0)


def test_in_a_forked_child_of_a_process_with_threads():
    run_python("""
        import os, signal, torch
        from tests.operators.cpu import workload
        torch.set_num_threads(2)
        expected = [workload.results(case) for case in workload.THREADED]
        if (child := os.fork()) == 0:
            signal.alarm(60)
            torch.set_num_threads(1)
            found = [workload.results(case) for case in workload.THREADED]
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)
