import ctypes
import inspect
import re

import pytest
import torch
from torch.utils import cpp_extension

from tests.support import cuda_builds
from tests.toolchain.test_headers import write
from tutorial_ops import BuildError, KernelError, load
from tutorial_ops.course import run_in_child
from tutorial_ops.toolchain import driver, inline, precompiled, workspace

# Without torch's headers, which would take most of the time.
PROJECT = {
    "main.cpp": '#include "api.h"\nextern "C" int answer() { return first() + second() + C; }',
    "api.h": "int first();\nint second();",
    "a/kernel.cu": '#include "run.cuh"\nint first() { return run<A>(); }',
    "b/kernel.cu": '#include "../common/run.cuh"\nint second() { return run<B>(); }',
    "common/run.cuh": """\
#pragma once
template <int value>
__global__ void store(int* out) { __shared__ int s; s = value; *out = s * 1; }
template <int value>
int run() {
  int *on_device, result;
  cudaMalloc(&on_device, sizeof result);
  store<value><<<1, 1>>>(on_device);
  cudaMemcpy(&result, on_device, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(on_device);
  return result;
}
""",
}


def load_project(folder, **options):
    return load(
        "project",
        [folder / "main.cpp", str(folder / "a/kernel.cu"), folder / "b/kernel.cu"],
        ["-DC=100", "-fdiagnostics-color=always"],
        ["-DA=1,B=20", "--use_fast_math"],
        extra_include_paths=[folder / "common"],
        is_python_module=False,
        **options,
    )


def test_it_takes_the_parameters_of_torch_in_their_order():
    ours, theirs = (inspect.signature(f).parameters.values() for f in (load, cpp_extension.load))
    expected = [(p.name, p.default) for p in theirs]
    assert [(p.name, p.default) for p in ours] == [*expected, ("sanitize", False)]


def test_files_are_built_again_when_they_or_their_headers_change(tmp_path, capsys):
    folder = write(tmp_path / "my projèct", PROJECT)

    def answer():
        capsys.readouterr()
        result = ctypes.CDLL(load_project(folder, verbose=True)).answer()
        return result, re.findall(r" -c ([a-z]+)", capsys.readouterr().out)

    assert answer() == (121, ["main", "kernel", "kernel"])
    assert answer() == (121, [])
    write(folder, {"common/run.cuh": PROJECT["common/run.cuh"].replace("* 1", "* 2")})
    assert answer() == (142, ["kernel", "kernel"])
    write(folder, {"api.h": PROJECT["api.h"] + "\n#undef C\n#define C 0"})
    assert answer() == (42, ["main"])


def test_a_header_that_is_saved_during_a_build_leaves_no_stale_object(tmp_path, monkeypatch):
    # A macro with arguments hides the header's name, so only the compiler knows of it.
    main = '#define NAME(x) #x\n#include NAME(n.h)\nextern "C" int answer() { return N; }'
    write(tmp_path, {"main.cpp": main, "other.cpp": "", "n.h": "#define N 1"})
    keep = driver._keep_object

    def save_and_keep(*arguments):
        write(tmp_path, {"n.h": "#define N 2"})
        keep(*arguments)

    def answer():
        files = [tmp_path / "main.cpp", tmp_path / "other.cpp"]
        path = load("saved", files, extra_include_paths=[tmp_path], is_python_module=False)
        return ctypes.CDLL(path).answer()

    with monkeypatch.context() as patch:
        patch.setattr(driver, "_keep_object", save_and_keep)
        assert answer() == 1
    assert answer() == 2


@pytest.mark.parametrize(("limit", "jobs"), [("max", 8), (2**31, 1), (2**33, 3)])
def test_a_containers_memory_limits_the_compilers(limit, jobs, tmp_path, monkeypatch):
    write(tmp_path, {"memory.max": f"{limit}\n"})
    monkeypatch.delenv("MAX_JOBS", raising=False)
    monkeypatch.setattr(workspace, "_MEMORY_LIMITS", [tmp_path / "gone", tmp_path / "memory.max"])
    monkeypatch.setattr(workspace.os, "cpu_count", lambda: 8)
    monkeypatch.setattr(workspace.os, "sysconf", lambda name: 2**20)
    assert workspace._most_jobs() == jobs


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("main.cpp", r"\nmain.cpp, line 1: error: .*oops.*\n    1 \| int x = oops;"),
        ("api.h", r"\napi.h, line 1: error: .*oops.*\n    1 \| int x = oops;"),
        ("a/kernel.cu", r"/a/kernel.cu, line 1: error: .*oops"),
    ],
)
def test_an_error_names_its_file_and_line(tmp_path, file, message):
    write(tmp_path, PROJECT | {file: f"int x = oops;\n{PROJECT[file]}"})
    with pytest.raises(BuildError, match=message):
        load_project(tmp_path)


def test_misuse_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.cu"):
        load("mine", tmp_path / "gone.cu")
    with pytest.raises(ValueError, match="use load_inline"):
        load("mine", "int f() { return 1; }")
    with pytest.raises(BuildError, match="emulator does not support is_standalone"):
        load("mine", "main.cu", is_python_module=False, is_standalone=True)
    with pytest.raises(ValueError, match="at least one"):
        load("mine", [])
    with pytest.raises(TypeError, match="sources must be a path"):
        load("mine", [3])
    write(tmp_path, {"other.cpp": 'extern "C" void* PyInit__C() { return nullptr; }'})
    with pytest.raises(BuildError, match="pass name='_C'"):
        load("mine", tmp_path / "other.cpp")
    with pytest.raises(ValueError, match="extra_cflags must be written as for a shell"):
        load("mine", tmp_path / "other.cpp", extra_cflags=['-DNAME="open'])


STABLE = """\
#include <Python.h>
#include <torch/csrc/stable/library.h>

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&definition);
}

int64_t f() { return %d; }
STABLE_TORCH_LIBRARY(from_files, m) { m.def("f() -> int"); }
STABLE_TORCH_LIBRARY_IMPL(from_files, CompositeExplicitAutograd, m) { m.impl("f", TORCH_BOX(&f)); }
"""


@pytest.mark.slow
def test_a_handwritten_module_on_the_stable_abi_reloads(tmp_path):
    for value in (1, 2):
        write(tmp_path, {"ops.cpp": STABLE % value})
        flags = ["-O0", "-DPy_LIMITED_API=0x03090000"]
        assert load("_C", tmp_path / "ops.cpp", flags).__name__ == "_C"
        assert torch.ops.from_files.f() == value


COUNT = {
    "count.cu": """\
#include "count.cuh"
void count(at::Tensor x, int threads) { count_kernel<<<1, threads>>>(x.data_ptr<float>()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("count", count); }
""",
    "count.cuh": """\
#pragma once
#include <ATen/core/Tensor.h>
#include <torch/csrc/Exceptions.h>
__global__ void count_kernel(float* x) { x[threadIdx.x] = threadIdx.x; }
""",
}


@pytest.mark.slow
def test_a_sanitized_module_with_precompiled_headers_here_and_in_a_child(
    tmp_path, empty_cache, monkeypatch, capsys
):
    monkeypatch.setenv("TUTORIAL_OPS_FORK", "0")
    monkeypatch.setattr(precompiled.Header, "was_wanted_before", lambda self: True)
    monkeypatch.setattr(precompiled, "_has_room", lambda root: True)
    source = write(tmp_path, COUNT) / "count.cu"
    module = load("counting", source, extra_cuda_cflags=["-O0"], sanitize=True, verbose=True)
    assert " -include unit0.h " in capsys.readouterr().out

    # What the emulator refuses is still refused, and the loaded build outlives the edit.
    array = "__global__ void k(int* x) { int a[*x]; a[0] = 1; *x = a[0]; }"
    write(tmp_path, {"count.cuh": COUNT["count.cuh"] + array})
    with pytest.raises(BuildError, match=r"count.cuh, line 5: .*variable.length"):
        load("counting", source, extra_cuda_cflags=["-O0"], sanitize=True)
    with pytest.raises(KernelError, match=r"x\[3\].*\ncount.cuh, line 4:"):
        module.count(torch.zeros(3), 4)

    def call():
        module.count(x := torch.zeros(3), 3)
        return x.tolist()

    assert run_in_child(call).value == [0, 1, 2]


@pytest.mark.slow
def test_files_go_to_nvcc_where_there_is_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(inline, "load_extension", lambda request, *rest: request)
    request = load_project(write(tmp_path / "my projèct", PROJECT))
    then = "print(b'.nv_fatbin' in open(module, 'rb').read())"
    printed = cuda_builds.build_and_load_with_cuda_torch(vars(request), then)
    assert printed.endswith("True\n") and "emulator" not in printed
