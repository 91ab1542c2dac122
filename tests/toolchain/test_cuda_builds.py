"""Every packaged CUDA source goes through nvcc, by the helpers that the lessons' tests use too."""

import collections
import functools
import itertools
import re
import runpy

import pytest
import torch

from tests.operators import cases, layouts
from tests.operators.attention_cases import weights_case
from tests.operators.launches import launches_of
from tests.operators.mutation.trial import WORKLOADS
from tests.support import cuda_builds
from tests.support.processes import run_python
from tutorial_ops.operators._support import cuda as launching
from tutorial_ops.operators.attention.cuda import TENSOR_CORES
from tutorial_ops.operators.catalogue import OPERATORS
from tutorial_ops.toolchain import kernel_library, targets

PACKAGE = cuda_builds.ROOT / "tutorial_ops"
PACKAGED = sorted(PACKAGE.rglob("*.cu"))
OF_OPERATORS = [path for path in PACKAGED if path.is_relative_to(PACKAGE / "operators")]

# With the typical cases and the MORE_CASES of each source's mutation workload, these reach every
# size at which a backend takes another instance.
MORE_CASES = [
    cases.gelu((2**20,)),
    weights_case((), (2, 3), (4, 5), "both"),
]

each_compiler = pytest.mark.parametrize(
    "colab", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["default", "colab"]
)
each_target = pytest.mark.parametrize(
    ("colab", "architectures"),
    [
        pytest.param(False, (75,), id="T4"),
        pytest.param(False, cuda_builds.ARCHITECTURES, id="all", marks=pytest.mark.slow),
        pytest.param(True, cuda_builds.ARCHITECTURES, id="colab", marks=pytest.mark.slow),
    ],
)


def label(path):
    return f"{path.parent.name}/{path.name}"


def declared(path):
    source = kernel_library.KernelSource(path.read_text())
    return kernel_library.Library(source, targets.Emulator(sanitize=False)).declarations


def variants(case):
    """The arguments of `case` in each dtype, and in each mixture that its operator takes."""
    for dtype, layout in itertools.product(cases.DTYPES, [layouts.contiguous, layouts.offset]):
        first, *others = [layout(t) for t in case.tensors(dtype)]
        yield [first, *others]
        if dtype in cases.HALF_DTYPES and case.operator.startswith("layer_norm"):
            yield [first, *(t.float() for t in others)]


@functools.cache
def launched():
    """The instances that the backends launch, by source."""
    instances = collections.defaultdict(set)
    workloads = [runpy.run_path(str(path)) for path in sorted(WORKLOADS.glob("*.py"))]
    of_workloads = [case for workload in workloads for case in workload.get("MORE_CASES", ())]
    for case in [*cases.TYPICAL, *MORE_CASES, *of_workloads]:
        if "cuda" in OPERATORS[case.operator].backends:
            for tensors in variants(case):
                for launch in launches_of(case, tensors):
                    instances[launch.source.resolve()].add(launch.instance)
    return instances


def is_for(dtype, kernel):
    """Whether the first floating-point type among the template arguments is that of `dtype`."""
    first = re.search(rf"\b({'|'.join(launching.C_TYPES.values())})\b", kernel)
    return (first[0] if first else "float") == launching.C_TYPES[dtype]


def faults(codes):
    """Spills where speed matters, and double arithmetic, which a T4 runs 32 times slower."""
    found = []
    for code in codes:
        where = f"{code.kernel} on sm_{code.architecture}"
        if code.spilled_bytes and any(is_for(d, code.kernel) for d in (torch.float, torch.half)):
            found.append(f"{where} spills")
        has_doubles = any(".f64" in instruction for instruction in code.instructions)
        if has_doubles and not is_for(torch.float64, code.kernel):
            found.append(f"{where} computes in double")
    return found


def instances_of(path, architectures):
    """For a T4 alone, which is what `make test` builds, those in its two fast types. Else all."""
    dtypes = (torch.float, torch.half) if architectures == (75,) else cases.DTYPES
    return sorted(i for i in launched()[path.resolve()] if any(is_for(d, i) for d in dtypes))


def code_of(path, colab=False, architectures=(75,)):
    source, instances = path.read_text(), instances_of(path, architectures)
    return cuda_builds.machine_code(source, instances, colab=colab, architectures=architectures)


def test_every_kernel_of_an_operator_is_launched_in_every_dtype():
    assert OF_OPERATORS
    for path in OF_OPERATORS:
        for name, declaration in declared(path).items():
            instances = [i for i in launched()[path.resolve()] if i.partition("<")[0] == name]
            assert instances, f"No case launches {name} of {label(path)}. Add to MORE_CASES."
            dtypes = cases.HALF_DTYPES if path == TENSOR_CORES else cases.DTYPES
            for dtype in dtypes if declaration["template"] else ():
                assert any(is_for(dtype, instance) for instance in instances), (name, dtype)


@each_target
@pytest.mark.parametrize("path", OF_OPERATORS, ids=label)
def test_what_is_launched_compiles_without_spills_or_stray_doubles(path, colab, architectures):
    codes = code_of(path, colab, architectures)
    counts = collections.Counter(code.architecture for code in codes)
    assert counts == dict.fromkeys(architectures, len(instances_of(path, architectures)))
    assert faults(codes) == []


@pytest.mark.parametrize(
    "name",
    [
        "gelu/vectorised.cu",
        "layer_norm/cuda.cu",
        "layer_norm/long_rows.cu",
        "layer_norm_2d/cuda.cu",
        "linear_cross_entropy/cuda.cu",
        "mlp/cuda.cu",
    ],
)
@each_target
def test_nvcc_moves_a_pack_in_one_instruction(name, colab, architectures):
    for code in code_of(PACKAGE / "operators" / name, colab, architectures):
        if ", 1," in code.kernel or code.kernel.startswith("add_parts"):  # these have no packs
            continue
        is_8_bytes = "2d" in name and any(is_for(d, code.kernel) for d in cases.HALF_DTYPES)
        width = r"v4\.\w16|v2\.\w32|\w64" if is_8_bytes else r"v4\.\w32|v2\.\w64"
        for access in ("ld", "st"):
            wide = re.compile(rf"{access}\.global(\.nc)?\.({width})")
            assert any(map(wide.fullmatch, code.instructions)), (code.kernel, access)


@each_target
def test_attention_reaches_the_tensor_cores(colab, architectures):
    for code in code_of(TENSOR_CORES, colab, architectures):
        never_launched = code.architecture < 80 and is_for(torch.bfloat16, code.kernel)
        multiplies = any(name.startswith("wmma.mma.sync") for name in code.instructions)
        assert multiplies != never_launched, (code.kernel, code.architecture)
        assert not code.spilled_bytes, (code.kernel, code.architecture)  # in bfloat16 too
        wide = re.compile(r"ld\.global(\.nc)?\.(v4\.\w32|v2\.\w64)")
        assert never_launched or any(map(wide.fullmatch, code.instructions)), code.kernel


def test_a_spill_and_a_stray_double_are_noticed():
    source = """
    template <typename T> __global__ void tenth(T* x) { *x *= 0.1; }
    template <typename T> __global__ void __launch_bounds__(1024) hoard(volatile T* x) {
      T kept[100];
    #pragma unroll
      for (int i = 0; i < 100; ++i) kept[i] = x[i];
    #pragma unroll
      for (int i = 0; i < 100; ++i) x[i] = kept[99 - i];
    }
    """
    codes = cuda_builds.machine_code(source, ["tenth<float>", "tenth<double>", "hoard<float>"])
    assert sorted(faults(codes)) == [
        *(f"hoard<float> on sm_{n} spills" for n in cuda_builds.ARCHITECTURES),
        *(f"tenth<float> on sm_{n} computes in double" for n in cuda_builds.ARCHITECTURES),
    ]


@each_compiler
def test_the_other_packaged_sources_compile_for_three_architectures(colab):
    for path in sorted({*PACKAGED} - {*OF_OPERATORS}):
        declarations = declared(path)
        templates = [name for name, declaration in declarations.items() if declaration["template"]]
        kernels = [*kernel_library.plain_kernels(declarations)]
        kernels += [f"{name}<{c}>" for name in templates for c in launching.C_TYPES.values()]
        assert kernels
        entry = {"function": "load_kernels", "source": path.read_text(), "kernels": kernels}
        cuda_builds.compile_with_nvcc(entry, colab=colab)


@pytest.mark.slow
def test_recording_sees_early_imports_and_forks_but_no_failure(tmp_path):
    source = "template <typename T> __global__ void t(T*) {} __global__ void k() {}"
    run_python(f"""
        import contextlib, os
        from tutorial_ops import load_inline, load_kernels
        from tests.support.cuda_builds import record

        record({str(tmp_path / "log")!r})
        kernels = load_kernels({source!r})
        if os.fork() == 0:
            kernels["t<int>"]
            os._exit(0)
        os.wait()
        with contextlib.suppress(RuntimeError):
            load_kernels("not C++")
        load_inline("bare", "", {source!r}, no_implicit_headers=True, is_python_module=False)
    """)
    kernels, extension = cuda_builds.read(tmp_path / "log")
    assert kernels == {"function": "load_kernels", "source": source, "kernels": ["k", "t<int>"]}
    assert (extension["name"], extension["cuda_sources"]) == ("bare", [source])
    cuda_builds.compile_with_nvcc(extension)
