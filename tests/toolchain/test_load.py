import ctypes
import inspect
import re

import pytest
from torch.utils import cpp_extension

from tests.toolchain.test_headers import write
from tutorial_ops import BuildError, load

# Without torch's headers, which would take most of the time.
PROJECT = {
    "main.cpp": '#include "api.h"\nextern "C" int answer() { return first() + second() + C; }',
    "api.h": "int first();\nint second();",
    "a/kernel.cu": '#include "run.cuh"\nint first() { return run<A>(); }',
    "b/kernel.cu": '#include "../shared/run.cuh"\nint second() { return run<B>(); }',
    "shared/run.cuh": """\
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
        extra_include_paths=[folder / "shared"],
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
    write(folder, {"shared/run.cuh": PROJECT["shared/run.cuh"].replace("* 1", "* 2")})
    assert answer() == (142, ["kernel", "kernel"])
    write(folder, {"api.h": PROJECT["api.h"] + "\n#undef C\n#define C 0"})
    assert answer() == (42, ["main"])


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
