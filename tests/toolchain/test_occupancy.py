"""Registers and shared memory from ptxas, and the occupancy against NVIDIA's calculator."""

import itertools
import subprocess
from pathlib import Path

import pytest

from tutorial_ops import load_kernels
from tutorial_ops.toolchain import BuildError, compilers
from tutorial_ops.toolchain.occupancy import CARDS, block_limits

SOURCE = """
namespace inner {
template <typename T, int n>
__global__ void staged(T* x) {
  __shared__ T cells[n];
  cells[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = cells[threadIdx.x ^ 1];
}
}

template <int n>
__device__ void hold(volatile float* x) {
  float held[n];
#pragma unroll
  for (int i = 0; i < n; ++i) held[i] = x[i];
#pragma unroll
  for (int i = 0; i < n; ++i) x[i] = held[n - 1 - i];
}

extern "C" __global__ void heavy(float* x) { hold<100>(x); }
__global__ void __launch_bounds__(512, 2) squeezed(float* x) { hold<100>(x); }
"""


@pytest.fixture(scope="module")
def kernels():
    return load_kernels(SOURCE, sanitize=True)


def test_it_agrees_with_nvidias_calculator(tmp_path):
    includes = [f"-I{path}" for path in compilers.nvcc().include_paths]
    oracle = Path(__file__).with_name("occupancy_oracle.cpp")
    subprocess.run([*compilers.cxx().command, *includes, oracle, "-o", tmp_path / "o"], check=True)
    threads = (1, 32, 33, 96, 128, 160, 256, 288, 512, 800, 1024)
    registers = (0, *range(8, 256, 8), *range(9, 256, 8), 255)
    shared = (0, 1, 1024, 4097, 6272, 6273, 10_752, 10_753, 21_760, 21_761, 32_769, 49_152, 49_153)
    cases = list(itertools.product(CARDS.values(), threads, registers, shared))
    questions = "".join(f"{card.architecture} {t} {r} {s}\n" for card, t, r, s in cases)
    answers = subprocess.check_output([tmp_path / "o"], input=questions, text=True).splitlines()
    for case, answer in zip(cases, answers, strict=True):
        limits = block_limits(*case)
        each = [limits.get(n, 2**31 - 1) for n in ("warps", "blocks", "registers", "shared memory")]
        assert [min(limits.values()), *each] == list(map(int, answer.split())), case


def test_shared_memory_of_a_template_on_each_card(kernels):
    found = kernels["staged<double, 2048>"][1, (32, 4), 4096].occupancy()
    assert {card: o[3:] for card, o in found.items()} == {
        "T4": (20_480, 3, 12, 12 / 32, ("shared memory",)),
        "A100": (20_480, 7, 28, 28 / 64, ("shared memory",)),
        "H100": (20_480, 10, 40, 40 / 64, ("shared memory",)),
    }
    table = str(found).splitlines()
    assert table[0].split() == ["T4", "A100", "H100"]
    assert table[-2].split() == ["occupancy", "38%", "44%", "62%"]


def test_registers_limit_the_blocks_and_can_rule_a_launch_out(kernels):
    found = kernels.heavy[1, 256].occupancy("T4")["T4"]
    assert 100 < found.registers <= 128
    assert found[1:] == (0, 0, 0, 2, 16, 0.5, ("registers",))
    assert kernels.heavy[1, 1024].occupancy("T4")["T4"].blocks == 0


def test_launch_bounds_trade_registers_for_spills(kernels):
    found = kernels.squeezed[1, 512].occupancy("T4")["T4"]
    assert (found.registers, found.occupancy) == (64, 1)
    assert found.local_bytes >= found.spilled_bytes >= 4 * (100 - 64)
    refused = kernels.squeezed[1, 1024].occupancy("T4")["T4"]
    assert (refused.blocks, refused.limited_by) == (0, ("__launch_bounds__",))


def test_an_unknown_card(kernels):
    with pytest.raises(ValueError, match="'T4', 'A100', 'H100', and not 'V100'"):
        kernels.heavy[1, 32].occupancy("V100")


def test_without_nvcc_it_says_how_to_get_one(kernels, monkeypatch):
    monkeypatch.setattr(compilers, "_installed_nvccs", lambda: iter(()))
    with pytest.raises(BuildError, match=r"nvcc, the CUDA compiler, was not found\. Install it"):
        kernels.heavy[1, 32].occupancy()


def test_what_one_card_lacks_is_reported_with_the_card_and_the_line():
    source = "__global__ void k(int* x) {\n  *x = __reduce_add_sync(~0u, *x);\n}"
    kernels = load_kernels(source, sanitize=True, extra_cuda_cflags=["-arch=sm_80"])
    with pytest.raises(BuildError, match=r"(?s)for the T4.*2 \|   \*x = __reduce_add_sync"):
        kernels.k[1, 32].occupancy()
