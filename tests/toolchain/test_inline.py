import ctypes
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from tests.support import cuda_builds
from tutorial_ops import load_inline
from tutorial_ops.toolchain import BuildError, compilers, extension, inline

MANUAL = (cuda_builds.ROOT / "docs" / "kernels.md").read_text()
EXAMPLE = next(c for c in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "cuda_source =" in c)

ORDINARY = """
#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>
#include <cuda_runtime.h>

__global__ void kernel(at::PackedTensorAccessor32<at::Half, 1, at::RestrictPtrTraits> x, long i) {
  const __half old = x[0];
  (&x[0])[i] = __hadd(old, __float2half(1));
}

at::Tensor scale(const at::Tensor& x, double threads) {
  const at::cuda::OptionalCUDAGuard guard(x.device());
  const long i = threads == 13 ? 1L << 46 : 0;
  auto accessor = x.packed_accessor32<at::Half, 1, at::RestrictPtrTraits>();
  kernel<<<1, threads, 0, at::cuda::getCurrentCUDAStream()>>>(accessor, i);
  AT_CUDA_CHECK(cudaGetLastError());
  return x;
}
"""
QUICK_MODULE = {"is_python_module": True, "extra_cflags": ["-O0"]}


@pytest.fixture
def example():
    exec(EXAMPLE, names := {})
    return names


def bare(name, cpp_sources, cuda_sources=None, **options):
    """A library without torch's headers, which builds in a moment."""
    options = {"no_implicit_headers": True, "is_python_module": False, **options}
    return load_inline(name, cpp_sources, cuda_sources, **options)


def answer(*args, **options):
    return ctypes.CDLL(bare(*args, **options)).answer()


def test_it_takes_every_keyword_of_torch_with_its_default():
    def defaults(function):
        return {name: p.default for name, p in inspect.signature(function).parameters.items()}

    # Not every supported torch has the latest keyword.
    added = {"gil_not_used": False, "sanitize": False}
    assert defaults(load_inline) == added | defaults(cpp_extension.load_inline)
    assert {*extension.HALF_FLAGS, "--expt-relaxed-constexpr"} == {*cpp_extension.COMMON_NVCC_FLAGS}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_manuals_example(example, dtype):
    module, x = example["extension"], torch.arange(600, dtype=dtype).view(20, 30).T
    assert torch.equal(module.scale(x, 2), 2 * x)
    assert module.__name__ == "scaling"
    assert module.__sources__ == (example["cpp_source"], example["cuda_source"])
    assert Path(module.__file__).is_file()
    with pytest.raises(RuntimeError, match="x must be a CPU tensor"):
        module.scale(x.to("meta"), 2)


def test_a_cache_hit_prints_only_the_emulators_notice(example, capsys):
    capsys.readouterr()
    exec(EXAMPLE, {})
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("~ The CUDA code of 'scaling' runs on the CPU emulator.")


def test_ordinary_extension_code_replaces_an_earlier_build(example):
    module = load_inline(
        "scaling", example["cpp_source"], ORDINARY, functions=["scale"], no_implicit_headers=True
    )
    x = torch.zeros(2, dtype=torch.half)
    with pytest.raises(RuntimeError, match="CUDA error: invalid configuration argument"):
        module.scale(x, 2000)
    with pytest.raises(RuntimeError, match="out-of-bounds in an emulated kernel"):
        module.scale(x, 13)
    with pytest.raises(RuntimeError, match="takes CPU tensors"):
        module.scale(x.to("meta"), 1)
    assert module.scale(x, 5).tolist() == [5, 0]
    assert example["extension"].scale(x, 2).tolist() == [10, 0]


@pytest.mark.slow
def test_a_handwritten_module_reloads_with_its_own_statics():
    source = """
        #include <pybind11/pybind11.h>
        inline int& value() { static int value = %d; return value; }
        PYBIND11_MODULE(handwritten, m) { m.def("value", [] { return value(); }); }
    """
    modules = [bare("handwritten", source % n, **QUICK_MODULE) for n in (1, 2, 1)]
    assert [module.value() for module in modules] == [1, 2, 1]


@pytest.mark.slow
def test_bindings_take_docstrings_and_need_no_header_of_their_own():
    functions = {"three": 'Returns "3".\nAlways.'}
    sources = ["int three();", "int three() { return 3; }  // no newline"]
    module = bare("documented", sources, functions=functions, gil_not_used=True, **QUICK_MODULE)
    assert module.three() == 3
    assert functions["three"] in module.three.__doc__
    assert len(sources) == 2


def test_bindings_declare_that_they_need_no_gil_only_if_asked(monkeypatch):
    options = {"cpp_sources": "int f() { return 3; }", "functions": "f", "is_python_module": True}
    monkeypatch.setattr(inline, "load_extension", lambda request, *rest: request)
    for asked in (False, True):
        text = extension.main_file(bare("free", **options, gil_not_used=asked))[0]
        assert ("mod_gil_not_used" in text) == asked


def test_flags_and_headers_are_part_of_the_key(tmp_path, empty_cache):
    (folder := tmp_path / "my headers").mkdir()
    source = '#include "n.h"\nextern "C" int answer() { return N + A * B + __OPTIMIZE__; }'
    options = {"extra_include_paths": [folder], "extra_cflags": ["-DA=10 -DB=1"]}
    (folder / "n.h").write_text("#define N 100")
    assert answer("keyed", source, **options) == 111
    (folder / "n.h").write_text("#define N 200")
    assert answer("keyed", source, **options) == 211
    assert answer("keyed", source, **options | {"extra_cflags": ["-DA=10", "-DB=2"]}) == 221


def test_editing_one_file_compiles_only_that_and_keeps_the_others_headers(
    tmp_path, empty_cache, capsys
):
    (header := tmp_path / "n.h").write_text("#define N 10")
    cpp = f'#include "{header}"\nint other(); extern "C" int answer() {{ return N + other(); }}'
    assert answer("halves", cpp, "int other() { return 1; }") == 11
    assert answer("halves", cpp, "int other() { return 2; }", verbose=True) == 12
    assert re.findall(r" -c (\S+)", capsys.readouterr().out) == ["cuda.cu"]
    header.write_text("#define N 20")
    assert answer("halves", cpp, "int other() { return 2; }") == 22


def test_cuda_flags_reach_the_emulator_if_they_mean_anything_there():
    source = '#include <cuda_fp16.h>\nextern "C" int answer() { return float(__half(1.0f * N)); }'
    flags = ["-DN=4", "--use_fast_math", "-gencode", "arch=compute_75,code=sm_75"]
    with pytest.raises(BuildError, match="cuda_sources, line 2"):  # as with torch's own flags
        answer("halved", "", source, extra_cuda_cflags=flags)
    flags.append("-U__CUDA_NO_HALF_CONVERSIONS__")
    assert answer("halved", "", source, extra_cuda_cflags=flags) == 4


def test_build_directory_and_linker_flags(tmp_path):
    source = 'int other(); extern "C" int answer() { return other(); }'
    library = bare("dependency", "int other() { return 5; }", build_directory=tmp_path)
    assert tmp_path in Path(library).parents
    assert answer("dependent", source, extra_ldflags=[library], build_directory=tmp_path) == 5
    with pytest.raises(BuildError, match="no_such_library"):
        bare("dependent", source, extra_ldflags=["-lno_such_library"])


@pytest.mark.parametrize("flags", ["other.o", "libother.a", "-L. -lother", "-L . -l :libother.a"])
def test_a_linked_file_is_found_from_here_and_linked_again_after_a_change(
    flags, tmp_path, monkeypatch
):
    (folder := tmp_path / "my objects").mkdir()
    monkeypatch.chdir(folder)
    if ":" in flags and sys.platform == "darwin":
        pytest.skip("Apple's linker has no -l:")
    source = 'int other(); extern "C" int answer() { return other(); }'
    for value in (5, 6):
        Path("other.cpp").write_text(f"int other() {{ return {value}; }}")
        subprocess.run([*compilers.cxx().command, "-fPIC", "-c", "other.cpp"], check=True)
        subprocess.run(["ar", "rcs", "libother.a", "other.o"], check=True)
        assert answer("linked", source, extra_ldflags=[flags], build_directory="build") == value


def test_a_comment_does_not_make_a_library_for_ctypes_throw():
    source = """
        // This needs no TORCH_LIBRARY.
        extern "C" int answer() { return emulator::kMayThrow; }
    """
    assert answer("commented", "", source) == 0


@pytest.mark.parametrize(
    ("cpp", "cuda", "message"),
    [
        (["int a;\n", "\nint b = c;"], None, r"cpp_sources\[1\], line 2: .*\n    2 \| int b = c;"),
        ("", "\n\n__global__ void k() { oops; }", r"cuda_sources, line 3: .*oops"),
        (
            "int f(int); int g() { return f(1); }",
            "int f(long) { return 1; }",
            r"(?s)`f\(int\)` is declared but never defined.*cuda_sources, line 1",
        ),
    ],
)
def test_errors_name_the_string_and_its_line_every_time(cpp, cuda, message):
    for _ in range(2):
        with pytest.raises(BuildError, match=message):
            bare("broken", cpp, cuda)


def test_misuse_is_explained():
    with pytest.raises(BuildError, match=r"Pass functions=\["):
        bare("unbound", "int f();", is_python_module=True)
    with pytest.raises(ValueError, match="identifier"):
        bare("my extension", "")
    with pytest.raises(TypeError, match="cpp_sources"):
        bare("wrong", Path("main.cpp"))


@pytest.mark.slow
def test_torchs_implicit_headers():
    cpp = "void fill(torch::Tensor x);"
    cuda = """
        __global__ void kernel(float* x) { x[threadIdx.x] = 1; }
        void fill(torch::Tensor x) { kernel<<<1, x.numel()>>>(x.data_ptr<float>()); }
    """
    load_inline("implicit", cpp, cuda, functions="fill", **QUICK_MODULE).fill(x := torch.zeros(3))
    assert x.tolist() == [1, 1, 1]


@pytest.mark.slow
def test_a_precompiled_header_is_made_and_used(empty_cache, capsys):
    cpp = "void fill(torch::Tensor x) { x.fill_(1); }"
    options = {"use_pch": True, "verbose": True, "extra_cflags": ["-O0", "-H"]}
    load_inline("precompiled", cpp, functions="fill", **options).fill(x := torch.zeros(3))
    assert x.tolist() == [1, 1, 1]
    assert len([*empty_cache.glob("*/*.gch")]) == 1
    assert re.search(r"! \S+\.gch", capsys.readouterr().out)  # how -H marks one that it has read


@pytest.fixture
def example_entry(monkeypatch):
    monkeypatch.setattr(inline, "load_extension", lambda request, *rest: request)
    exec(EXAMPLE, names := {})
    return {"function": "load_inline", **vars(names["extension"])}


@pytest.mark.slow
@pytest.mark.parametrize("colab", [False, True])
def test_the_manuals_example_passes_nvcc(example_entry, colab):
    cuda_builds.compile_with_nvcc(example_entry, colab=colab)


@pytest.mark.slow
def test_the_manuals_example_loads_with_a_cuda_torch(example_entry):
    then = "try: module.scale(torch.ones(1), 2)\nexcept RuntimeError as error: print(error)"
    printed = cuda_builds.build_and_load_with_cuda_torch(example_entry, then)
    assert "x must be a CUDA tensor" in printed


@pytest.mark.slow
def test_the_manuals_example_is_emulated_by_g11(monkeypatch):
    monkeypatch.setenv("CXX", cuda_builds.colab_gxx())
    exec(EXAMPLE, names := {})
    assert names["extension"].scale(torch.ones(2), 3).tolist() == [3, 3]
