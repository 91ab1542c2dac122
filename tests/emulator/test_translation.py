import re
from pathlib import Path

import pytest
import torch

from tutorial_ops import load_kernels
from tutorial_ops.emulator import translate
from tutorial_ops.toolchain import BuildError

pytestmark = pytest.mark.usefixtures("emulated")


@pytest.mark.parametrize(
    "text",
    [
        "// __shared__ k<<<1, 1>>>();\n",
        "// continued \\\n __syncthreads();\n",
        "/* asm(\n k<<<1, 1>>>();\n#include <mma.h>\n*/",
        'auto s = "\\" __shared__ k<<<1, 1>>>()";',
        'auto s = R"x( )" __shared__\n k<<<1, 1>>>() )x";',
        """char c = '"'; auto s = "__shared__"; int n = 1'000; auto t = "' asm '";""",
        "__global__ void k(int*) {} void k(float); void host() { k(1.0f); }",
        "virtual auto size() const -> int = 0;",
        "int my__shared__x, plasma, asm_count;",
        '#include "cuda/helpers.cuh"',
        "int n = project::cuda::ceil_div(9, 4);",
        "namespace cuda { int ceil_div(int, int); } int n = cuda::ceil_div(9, 4);",
        "#define __any(p) __any_sync(~0u, p)\n__device__ int f(int p) { return __any(p); }",
        "__device__ void f(float* p) { load<Row<float, 4>>(p); Two<Row<int, 2 >> rows; }",
        "friend S& operator<<<T>(S&, A<B<C<T>>>(*f)());",
    ],
)
def test_text_that_only_looks_like_cuda_is_left_alone(text):
    assert translate(text) == text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("__device__ int f(int n) { return min(n < 1, 8 >> n); }", "shiftable(8) >> n"),
        ("__device__ int f(int n) { return n ? 0 :1 << n; }", ": ::emulator::shiftable(1)"),
        ("void f(int n) { switch (n) { default:k<<<1, 1>>>(); } }", ": ::emulator::launch("),
        ("int ceil_div(int, int); int n = ::cuda::ceil_div(9, 4);", "not support libcu++"),
    ],
)
def test_what_is_translated(source, expected):
    assert expected in translate(source)


@pytest.mark.parametrize("scope", ["", "auto run = [](float* w)", "for (float* w : on_device)"])
def test_an_inner_name_hides_an_array_on_the_host(scope):
    source = f"void f() {{ float w[3]; {scope} {{ k<<<1, 1>>>(w); }}; }}"
    assert ("on_host(w)" in translate(source)) == (not scope)


def test_lines_keep_their_numbers():
    source = Path(__file__).with_name("kernels").joinpath("launches.cu").read_text()
    before, after = source.splitlines(), translate(source).splitlines()
    assert len(before) == len(after)
    assert [line.endswith("\\") for line in before] == [line.endswith("\\") for line in after]


@pytest.mark.parametrize(
    ("line", "feature"),
    [
        ("*x = __shfl_down(*x, 1);", "shuffles and votes without _sync"),
        ("auto g = cg::coalesced_threads();", "cooperative groups other than a block and its"),
        ("cg::memcpy_async(block, x, x, 4);", "asynchronous copies"),
        ('asm volatile("nop;");', "inline PTX"),
        ("using T = wmma::experimental::precision::u4;", "fragments of under 8 bits"),
        ("using Sum = cub::BlockReduce<float, 32>;", "CUB"),
        ('#include "cutlass/cutlass.h"', "CUTLASS"),
    ],
)
def test_unsupported_features_are_refused_by_name(line, feature):
    with pytest.raises(BuildError) as caught:
        load_kernels(f"__global__ void k(float* x) {{\n\n{line}\n}}")
    message = str(caught.value)
    assert f"line 3: error: the CPU emulator does not support {feature}" in message
    assert f"3 | {line}" in message
    assert message.count("error:") == 1


def test_encodings_comments_and_dead_branches_change_nothing():
    source = """\ufeff// x → 2·x, größer
#define SET(x) \\
  *x = 7
// __global__ void commented(float* x) {}
#if 0
__global__ void dead(float* x) { asm("nop;"); }
#endif
__global__ void live(float* x) { SET(x); x[1] = 0; }  // ends without a newline""".replace(
        "\n", "\r\n"
    )
    kernels = load_kernels(source, sanitize=True)
    assert dir(kernels) == ["live"]
    x = torch.zeros(1)
    with pytest.raises(RuntimeError, match=r"8 \| __global__ void live"):
        kernels.live[1, 1](x)
    assert x.item() == 7


def test_what_is_included_or_defined_and_never_used_blocks_nothing():
    source = """
    #include <cublasLt.h>
    #include <cub/cub.cuh>
    #include <cuda/barrier>
    #include <cuda_profiler_api.h>
    #include <curand_kernel.h>
    #include <nvtx3/nvToolsExt.h>
    #include <thrust/sort.h>
    #define WAIT() asm volatile("cp.async.wait_all;" ::)
    __device__ unsigned lane() { unsigned n; asm("mov.u32 %0, %%laneid;" : "=r"(n)); return n; }
    inline void scale(cublasHandle_t h, float* x) { cublasSscal(h, 1, x, x, 1); }
    void set_up(cublasHandle_t* h) { cublasCreate(h), cublasSetMathMode(*h, CUBLAS_DEFAULT_MATH); }
    __global__ void fill(float* x, float value = 1) { asm volatile("" ::: "memory"); *x = value; }
    void fill(float* x, int n, int) { nvtxRangePush("fill"); fill<<<n, 1>>>(x, 2.f); }
    """
    load_kernels(source, sanitize=True).fill[1, 1](x := torch.zeros(1), 3.0)
    assert x.item() == 3


def test_each_feature_gets_one_line_however_often_it_is_used():
    source = """#include <cublas_v2.h>
    #define NOP() asm volatile("nop;" \\
                               ::)
    __global__ void k(float* x) { NOP(); NOP(); }
    __global__ void other(float* x) { NOP(); *x = __cvta_generic_to_shared(x); }
    void check(cublasStatus_t status) { if (status) exit(1); }
    #define CHECK(call) { check((call)); }
    void host(cublasHandle_t h, float* x) { CHECK(cublasSscal(h, 1, x, x, 1)); }
    void again(cublasHandle_t h, float* x) { CHECK(cublasSdot(h, 1, x, 1, x, 1, x)); }
    """
    with pytest.raises(BuildError) as caught:
        load_kernels(source)
    assert sorted(re.findall(r"error: (.*) \(", str(caught.value))) == [
        "the CPU emulator does not support cuBLAS",
        "the CPU emulator does not support inline PTX",
    ]
    assert "{ CHECK(cublasS" in str(caught.value)
