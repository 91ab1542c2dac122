"""The user's own headers, which are translated for the emulator along with the source."""

import pickle

import pytest
import torch

from tutorial_ops import BuildError, KernelError, load_kernels
from tutorial_ops.toolchain import flags

REVERSE = """\
#pragma once
#include "../config.h"
#include <sub/twice.cuh>

__global__ void reverse(float* x) {
  SHARED float tile[WIDTH];
  tile[threadIdx.x] = twice(x[threadIdx.x]);
  __syncthreads();
  x[threadIdx.x] = tile[WIDTH - 1 - threadIdx.x] + OFFSET;
}
"""
TWICE = """\
#ifndef TWICE_CUH
#define TWICE_CUH
#include "reverse_again.cuh"
__device__ inline float twice(float v) { return 2 * v; }
#if 0
__device__ int lane() { int n; asm("mov.u32 %0, %laneid;" : "=r"(n)); return n; }
#include "missing.cuh"
#include <cub/cub.cuh>
#endif
#ifdef USE_BLAS
#include "blas.cuh"
#endif
#endif
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture
def folder(tmp_path):
    files = {
        "config.h": b"\xef\xbb\xbf// Gr\xf6\xdfe\r\n#define WIDTH 4\r\n#define SHARED __shared__",
        "cuda/reverse.cuh": REVERSE,
        "sub/twice.cuh": TWICE,
        "sub/reverse_again.cuh": '#include "../cuda/reverse.cuh"\n#include "twice.cuh"\n',
        "sub/blas.cuh": "#include <cublas_v2.h>\n",
    }
    return write(tmp_path / "mes entêtes", files)


def test_kernels_of_nested_headers_run_and_are_reported_at_their_own_lines(folder):
    source = '#include "cuda/reverse.cuh"\n#include <cuda/reverse.cuh>\n'
    options = {"extra_include_paths": [folder], "extra_cuda_cflags": ["-O3 -D OFFSET=1"]}
    kernels = pickle.loads(pickle.dumps(load_kernels(source, sanitize=True, **options)))
    kernels.reverse[1, 4](x := torch.arange(4.0))
    assert x.tolist() == [7, 5, 3, 1]
    with pytest.raises(KernelError, match=r"x\[3\].*\nreverse.cuh, line 7:\n    7 \|   tile\["):
        kernels.reverse[1, 4](torch.zeros(3))
    lines = kernels.reverse[1, 4].trace(x).by_line()
    assert {line.number for line in lines} == {7, 9}


def test_a_template_and_a_variable_in_a_header_that_a_macro_names(tmp_path, monkeypatch):
    counter = """
        __device__ int calls;
        template <int step> __global__ void count(int* out) { *out = calls += step * SCALE; }
    """
    write(tmp_path, {"include/counter.cu": counter, "scale.h": "#define SCALE 10"})
    monkeypatch.chdir(tmp_path)
    flags = ["-Iinclude", "-DHEADER='\"counter.cu\"'", "--pre-include", "scale.h"]
    kernels, out = load_kernels("#include HEADER", extra_cuda_cflags=flags), torch.zeros(1).int()
    for step in (1, 2):
        kernels[f"count<{step}>"][1, 1](out)
    assert out.item() == 30


def test_the_compiler_chooses_which_headers_count(tmp_path):
    store = "__global__ void store(int* x) { __shared__ int s; s = %d; *x = s; }"
    choice = """
        #if 0
        #include "two.cuh"
        #include "draft.cuh"
        #endif
        #if __has_include("gone.cuh") || !__has_include("one.cuh")
        #define CHOSEN "one.cuh"
        #else
        #define CHOSEN "two.cuh"
        #endif
        #include CHOSEN
        void launch(int* x) { store < < < 1, 1 >>> (x); }
    """
    files = {"one.cuh": store % 1, "two.cuh": store % 2, "draft.cuh": "it's not { finished ("}
    write(tmp_path, {"choice.cuh": choice, **files})
    load_kernels(f'#include "{tmp_path}/choice.cuh"').store[1, 1](x := torch.zeros(1).int())
    assert x.item() == 2


def test_cudas_own_headers_on_the_path_do_not_replace_the_emulators(tmp_path):
    write(tmp_path, dict.fromkeys(["driver_types.h", "cuda_runtime.h"], "#error the toolkit's"))
    source = "#include <cuda_runtime.h>\n__global__ void k(int* x) { *x = __CUDA_ARCH__; }"
    options = {"extra_include_paths": [tmp_path], "extra_cuda_cflags": ["-arch=sm_86"]}
    load_kernels(source, **options).k[1, 1](x := torch.zeros(1).int())
    assert x.item() == 860


def test_nvccs_flags_in_their_many_spellings():
    given = [
        "--define-macro A=1 -D=B -DC,D -Xcompiler -fPIC,-DE --compiler-options='-Wall -UF'",
        "-Xptxas -O0 --std c++20 -std=c++14 --include-path=/nowhere --use_fast_math",
    ]
    expected = ["-DA=1", "-DB", "-DC", "-DD", "-DE", "-UF", "-I/nowhere", "-std=c++20"]
    assert flags.for_emulator(flags.split("flags", given)) == expected
    assert flags.overriding(["-O3", "-std=c++17"], ["--std", "c++20"]) == ["-O3", "--std", "c++20"]


@pytest.mark.slow
def test_nvcc_gets_the_headers_and_the_flags(folder):
    source = '#include "cuda/reverse.cuh"\n'
    flags = ["-DOFFSET=1", "-O2", "-arch=sm_75"]
    kernels = load_kernels(source, extra_include_paths=[folder], extra_cuda_cflags=flags)
    assert kernels.reverse[1, 4].occupancy("A100")["A100"].shared_bytes == 16


@pytest.mark.parametrize(
    ("header", "source", "message"),
    [
        ("\n__device__ int f() { return oops; }", "", r"mine.cuh, line 2: .*oops.*\n    2 \|"),
        ("\n\nint f() { }", "", r"mine.cuh, line 3: .*return"),
        ('\n#include "gone.h"', "", r"mine.cuh, line 2: .*gone.h"),
        ("#include <cudnn.h>", "", r"mine.cuh, line 1: .*does not support"),
        (
            "inline int f() { return 1; }",
            "__global__ void k(int* x) { *x = f(); }",
            r"source, line 2: .*f is a host function",
        ),
    ],
)
def test_an_error_names_its_file_and_line(tmp_path, header, source, message):
    folder = write(tmp_path / "dossier é", {"mine.cuh": header})
    with pytest.raises(BuildError, match=message):
        load_kernels(f'#include "mine.cuh"\n{source}', extra_include_paths=folder)
