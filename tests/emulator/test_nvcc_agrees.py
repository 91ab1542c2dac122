"""What the emulator is tested on is real CUDA, and what nvcc rejects is not let through."""

import re
from pathlib import Path

import pytest

from tests.support.cuda_builds import compile_with_nvcc
from tutorial_ops import load_inline, load_kernels
from tutorial_ops.toolchain import BuildError

FILES = sorted(Path(__file__).with_name("kernels").glob("*.cu"))
NO_HALF = "#define __CUDA_NO_HALF_CONVERSIONS__\n#define __CUDA_NO_HALF_OPERATORS__\n"


each_compiler = pytest.mark.parametrize("colab", [False, True], ids=["here", "colab"])
each_mistake = pytest.mark.parametrize(
    ("prelude", "statement"),
    [
        ("", "h[0] = h[0] * 2.0f;"),
        ("", "atomicAdd(l, 1L);"),
        ("", "*l = min(n, *l);"),
        ("", "float values[n];"),
        ("", "float values[warpSize];"),
        ("", "threadIdx.x = 0;"),
        ("", "__shared__ float s[n];"),
        ("", "__shared__ float s = 0;"),
        ("", "__shfl_sync(~0u, make_float2(0, 0), 0);"),
        ("", 'printf("no header");'),
        ("", "uint32_t without_header = n;"),
        ("__global__ void other() {}\n", "} void host() { other();"),
        (NO_HALF, "*l = float(h[0]);"),
        (NO_HALF, "h[0] = 1.0f;"),
        (NO_HALF, "h[0] = h[0] + h[1];"),
    ],
)

FRAGMENTS = """#include <mma.h>
using namespace nvcuda::wmma;
template <typename T, int m = 16> using A = fragment<matrix_a, m, 256 / m, 16, T, row_major>;
template <typename T, int m = 16> using B = fragment<matrix_b, m, 256 / m, 16, T, col_major>;
template <typename T> using C = fragment<accumulator, 16, 16, 16, T>;
"""
# Each with the words that the emulator has for it.
WMMA_MISTAKES = {
    "A<float> a;": "holds __half, __nv_bfloat16",
    "C<nv_bfloat16> c;": "holds float, __half",
    "A<half, 64> a;": "m, n, k are",
    "fragment<matrix_a, 16, 16, 16, half> a;": "needs row_major or col_major",
    "fragment<accumulator, 16, 16, 16, float, row_major> c;": "has no layout",
    "A<half> a; load_matrix_sync(a, f, 16);": "load_matrix_sync",
    "A<half> a; load_matrix_sync(a, h, 16, mem_row_major);": "has its layout in its type",
    "C<float> c; load_matrix_sync(c, f, 16);": "needs mem_row_major or mem_col_major",
    "A<half> a; store_matrix_sync(h, a, 16, mem_row_major);": "takes only an accumulator",
    "C<float> c; store_matrix_sync(h, c, 16, mem_row_major);": "store_matrix_sync",
    "A<half> a; B<half> b; C<float> c; mma_sync(c, b, a, c);": "a matrix_a, a matrix_b and",
    "A<half> a; B<half, 8> b; C<float> c; mma_sync(c, a, b, c);": "need the same m, n, k",
    "A<half> a; B<nv_bfloat16> b; C<float> c; mma_sync(c, a, b, c);": "hold the same type",
    "A<nv_bfloat16> a; B<nv_bfloat16> b; C<half> c; mma_sync(c, a, b, c);": "accumulators hold",
    "A<half> a; B<half> b; C<float> c; mma_sync(c, a, b, c, true);": "only for integers",
}
# All in one source, since a build takes a second or more.
WRONG_WMMA = FRAGMENTS + "".join(
    f"__global__ void k{index}(half* h, float* f) {{ {statement} }}\n"
    for index, statement in enumerate(WMMA_MISTAKES)
)


# What a T4 or CUDA itself lacks, each on a line of one source.
LACKING = [
    "__global__ void b(const bool* x, float* y) { *y = __ldg(x); }",
    "__global__ void c(const float3* x, float* y) { *y = __ldg(x).x; }",
    "__global__ void d(unsigned short* x) { atomicCAS_block(x, x[1], x[2]); }",
    "__global__ int e() { return 1; }",
    "struct F { __global__ void f() {} };",
    "__global__ void g(float* y) { *y = [] __device__ (float v) { return v; }(1); }",
]


def assert_everything_lacking_is_found(log):
    lines = {int(line) for line in re.findall(r"source[:(](\d+)", log)}
    assert [text for line, text in enumerate(LACKING, 1) if line not in lines] == []


def assert_every_wmma_mistake_is_found(log):
    lines = {int(line) for line in re.findall(r"source[:(](\d+)", log)}
    for line, statement in enumerate(WMMA_MISTAKES, FRAGMENTS.count("\n") + 1):
        assert line in lines, statement


def with_mistake(prelude, statement):
    head = "#include <cuda_fp16.h>\n__global__ void k(__half* h, long* l, int n) {"
    return f"{prelude}{head}\n{statement}\n}}"


@pytest.mark.slow
@each_compiler
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_nvcc_compiles_the_test_kernels(path, colab):
    source = path.read_text()
    instances = re.findall(r"\w[^;\n]*", "\n".join(re.findall(r"// instances: (.*)", source)))
    entry = {"function": "load_kernels", "source": source, "kernels": instances}
    compile_with_nvcc(entry, colab=colab, architectures=[75])


@each_mistake
def test_the_emulator_rejects(prelude, statement, emulated):
    with pytest.raises(BuildError, match=re.escape(f"| {statement}")):
        load_kernels(with_mistake(prelude, statement))


@pytest.mark.slow
@each_compiler
@each_mistake
def test_nvcc_rejects_it_too(prelude, statement, colab):
    source = with_mistake(prelude, statement)
    entry = {"function": "load_kernels", "source": source, "kernels": ["k"]}
    with pytest.raises(BuildError, match=re.escape(f"| {statement}")):
        compile_with_nvcc(entry, colab=colab, architectures=[75])


def test_the_emulator_rejects_wrong_fragments(emulated):
    with pytest.raises(BuildError, match=r"holds __half.*\n.* A<float> a;") as caught:
        load_kernels(WRONG_WMMA)
    assert_every_wmma_mistake_is_found(caught.value.log)
    errors = "\n".join(re.findall("error: .*", caught.value.log))
    assert [words for words in WMMA_MISTAKES.values() if words not in errors] == []


@pytest.mark.slow
@each_compiler
def test_nvcc_takes_and_rejects_the_same_fragments(colab):
    """On sm_80, which has every type that the emulator has."""
    source = Path(__file__).with_name("kernels").joinpath("tensor_cores.cu").read_text()
    entry = {"function": "load_kernels", "source": source, "kernels": ["bfloat_wide"]}
    compile_with_nvcc(entry, colab=colab, architectures=[80])
    with pytest.raises(BuildError) as caught:
        entry = {"function": "load_kernels", "source": WRONG_WMMA, "kernels": []}
        compile_with_nvcc(entry, colab=colab, architectures=[80])
    assert_every_wmma_mistake_is_found(caught.value.log)


@pytest.mark.slow
def test_what_cuda_lacks_is_refused_by_both(emulated):
    source = "\n".join(LACKING)
    with pytest.raises(BuildError) as caught:
        load_inline("lacking", "", source, no_implicit_headers=True, is_python_module=False)
    assert_everything_lacking_is_found(caught.value.log.replace("cuda_sources", "source"))
    with pytest.raises(BuildError) as caught:
        entry = {"function": "load_kernels", "source": source, "kernels": []}
        compile_with_nvcc(entry, architectures=[75])
    assert_everything_lacking_is_found(caught.value.log)


@pytest.mark.slow
def test_a_t4_has_no_fused_multiply_add_for_bfloat16(emulated):
    source = (
        "#include <cuda_bf16.h>\n__global__ void k(nv_bfloat16* b) { *b = __hfma(*b, *b, *b); }"
    )
    with pytest.raises(BuildError, match=r"line 2: .*for the T4.*-arch=sm_80"):
        load_kernels(source)
