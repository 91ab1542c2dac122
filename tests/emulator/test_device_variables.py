import torch

from tests.emulator.test_hazards import fault, ints
from tests.support.cuda_builds import compile_with_nvcc
from tutorial_ops import load_kernels
from tutorial_ops.toolchain.device_variables import with_variables_listed

SOURCE = """
namespace counts { __device__ volatile int calls = 10, sizes[2] = {0, 5}; }
#if 0
__device__ int never;
#endif
__device__ const int step = 1;

template <typename T>
__global__ void count(int* y) {
  counts::calls = counts::calls + step;
  counts::sizes[1] = counts::sizes[1] + sizeof(T);
}

__global__ void report(int* y) { y[0] = counts::calls, y[1] = counts::sizes[1]; }
"""


def test_the_instances_of_a_template_share_the_sources_variables(emulated):
    kernels, y = load_kernels(SOURCE), torch.zeros(2, dtype=torch.int32)
    for name in ("count<char>", "report", "count<double>", "count<char>", "report"):
        kernels[name][1, 1](y)
    assert y.tolist() == [13, 15]


def test_nvcc_compiles_the_code_that_copies_them():
    source = with_variables_listed(SOURCE)
    entry = {"function": "load_kernels", "source": source, "kernels": ["count<char>"]}
    compile_with_nvcc(entry, architectures=[75])


TICKETS = """
__device__ int tickets;

__global__ void take_ticket(const float* x, float* y, int* ticket, bool uses_x) {
  const float loaded = x[0];
  y[0] = uses_x ? loaded : 1;
  ticket[0] = atomicAdd(&tickets, 1);
}
"""


def test_every_further_run_starts_with_the_variables_that_the_first_had(emulated):
    launch = load_kernels(TICKETS, sanitize=True).take_ticket[1, 1]
    x, y, ticket = torch.empty(1), torch.zeros(1), ints(1)
    for expected in range(2):
        launch(x, y, ticket, False)
        assert ticket.item() == expected and x.isnan().all()
    assert "reads x[0]" in fault("uninitialised", launch, x, y, ticket, True)


TOTALS = """
__device__ float total;

__global__ void add_up(const float* x) { atomicAdd(&total, x[threadIdx.x]); }

__global__ void take_from_lane(int lane) {
  const float value = __shfl_sync(0xffffffff, 1.f, lane);
  if (threadIdx.x == 0) total = value;
}
"""


def test_a_result_in_a_variable_is_checked_like_one_in_a_tensor(emulated):
    kernels = load_kernels(TOTALS, sanitize=True)
    kernels.add_up[1, 4](torch.ones(4))
    assert "reads x[0]" in fault("uninitialised", kernels.add_up[1, 4], torch.empty(4))
    kernels.take_from_lane[1, 4](3)
    assert "a __device__ variable" in fault("divergent-barrier", kernels.take_from_lane[1, 4], 4)
