"""Without nvcc, the emulator still keeps device code from what only the host has."""

import re

import pytest
import torch

from tests.support.cuda_builds import compile_with_nvcc
from tutorial_ops import load_inline, load_kernels
from tutorial_ops.emulator import translate
from tutorial_ops.toolchain import BuildError

pytestmark = pytest.mark.usefixtures("emulated")

HEADERS = "".join(
    f"#include <{name}>\n" for name in ("algorithm", "cmath", "cstdlib", "numeric", "vector")
)
TWICE = "float twice(float v) { return 2 * v; }"

# What stands before the kernel, the kernel's body, and the words of the refusal.
REFUSED = [
    (TWICE, "y[0] = y[1] * twice(y[0]);", "twice is a host function"),
    (f"static inline {TWICE}", "y[0] = twice(y[0]);", "twice is a host function"),
    (f"namespace my {{ {TWICE} }}", "y[0] = my::twice(y[0]);", "twice is a host function"),
    ("template <class T = int> T same(T v) { return v; }", "*y = same<float>(1);", "same is a"),
    (f"{TWICE} __device__ float f(float v) {{ return twice(v); }}", "*y = f(1);", "twice is a"),
    (TWICE, "auto f = [](float v) { return twice(v); }; *y = f(1);", "twice is a"),
    ("struct Sum { float v; void add(float x) { v += x; } };", "Sum s{}; s.add(1);", "add is a"),
    ("struct Op { float operator()(float x) { return x; } };", "*y = Op{}(1);", "a member of Op"),
    (f"__device__ {TWICE} float host() {{ return twice(1); }}", "", "host code cannot call"),
    ("", "std::vector<float> own(n); y[0] = own[0];", "std::vector cannot be used"),
    ("using namespace std;", "vector<float> own(n); y[0] = own[0];", "vector cannot be used"),
    ("", "y[0] = std::accumulate(y, y + n, 0.f);", "std::accumulate cannot be used"),
    ("", "std::swap(y[0], y[1]);", "std::swap cannot be used"),
    ("", "y[0] = rand();", "rand cannot be used"),
    ("", "if (n) throw 1;", "throw cannot be used"),
    ("", "cudaMemset(y, 0, 4);", "cudaMemset cannot be used"),
    ("void wait() { __syncthreads(); }", "", "only device code can call __syncthreads"),
    ("void add(float* y) { atomicAdd(y, 1.f); }", "", "only device code can call atomicAdd"),
    ("float scale = 2;", "y[0] = y[1] * scale;", "scale is a host variable"),
    ("int a, count;", "count = n;", "count is a host variable"),
    ("const float c = sqrtf(2 / M_PI);", "y[0] = c;", "Write the number out"),
    ("constexpr float c = std::sqrt(2.0f);", "y[0] = c;", "Write the number out"),
    ("", "constexpr float c = sqrtf(2.0f); y[0] = c;", "Write the number out"),
    ("constexpr float table[] = {1, 2};", "y[0] = table[n];", "Write __constant__"),
    ("constexpr float kLow = 1;", "y[0] = std::max(y[0], kLow);", "takes its address"),
]

ACCEPTED = """
#define BOTH __host__ __device__
constexpr float kHalf = 0.5f, kTwo = 2;
const float third = 1.0f / 3;
__constant__ float table[2] = {1, 2};
float scale = 3, sum = 0;
int launches;

BOTH float by_macro(float v) { return v; }
constexpr int square(int v) { return v * v; }
float overloaded(float v) { return v; }
__device__ float overloaded(float v, float w) { return v + w; }
float tanh(const char*) { return 0; }
float helper(float v) { return v + scale; }
__host__ __device__ float on_either(float v) {
#ifdef __CUDA_ARCH__
  return v;
#else
  return helper(v);
#endif
}
struct Pair {
  float sum;
  Pair() = default;
  __device__ float get() const { return sum; }
  float print() const { return helper(sum); }
};

__global__ void k(float* y, float scale) {
  // helper(1) and std::vector are only mentioned here.
  const auto helper = [](float v) { return v; };
  float first = 0, sum = helper(scale);
  Pair pair;
  pair.sum = std::max(first, sum) + std::min(kHalf * 2, 1.0f) + sizeof(launches) * 0;
  const float root = sqrtf(kTwo * 2);
  y[0] = pair.get() + by_macro(table[1]) + square(2) + overloaded(root, third * 3) + tanh(0.0f);
  y[1] = on_either(kHalf);
}
"""


def source_of(before, body):
    return f"{HEADERS}{before}\n__global__ void k(float* y, int n) {{\n{body}\n}}\n"


def with_nvcc(source):
    entry = {"function": "load_kernels", "source": source, "kernels": ["k"]}
    compile_with_nvcc(entry, architectures=[75])


@pytest.mark.parametrize(("before", "body", "says"), REFUSED)
def test_each_use_of_the_host_is_named(before, body, says):
    assert re.search(rf'EMULATOR_REFUSE\w*\("[^"]*{says}', translate(source_of(before, body)))


@pytest.mark.slow
@pytest.mark.parametrize(("before", "body", "says"), REFUSED)
def test_nvcc_refuses_it_too(before, body, says):
    with pytest.raises(BuildError, match=r"host|undefined in device|constant value|exception"):
        with_nvcc(source_of(before, body))


def test_a_refusal_stops_the_build_at_its_line():
    source = source_of(TWICE, "y[0] = twice(y[0]);\nstd::swap(y[0], y[1]);")
    with pytest.raises(BuildError, match=r"(?s)line 8: error: twice is.*line 9: error: std::swap"):
        load_kernels(source)


def test_an_extension_may_have_a_variable_length_array_only_in_host_code():
    def build(size):
        source = f"""
            template <class T> __global__ void k(T* y, int n) {{ T own[{size}]; *y = sizeof own; }}
            void host(float* y, int n) {{ float own[n]; k<<<1, 1>>>(own, n); }}
        """
        load_inline("arrays", "", source, no_implicit_headers=True, is_python_module=False)

    build(4)
    with pytest.raises(BuildError, match=r"cuda_sources, line 2: error: .*variable length array"):
        build("n")


def test_names_that_only_look_like_the_hosts_are_let_through():
    y = torch.zeros(2)
    load_kernels(HEADERS + ACCEPTED).k[1, 1](y, 5.0)
    assert y.tolist() == [15, 0.5]


def test_nvcc_accepts_those_too():
    with_nvcc(HEADERS + ACCEPTED)
