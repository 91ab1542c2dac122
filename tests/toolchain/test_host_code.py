"""An extension's host code on the emulator, and its launches under the sanitizer."""

import ctypes
import re
import signal
from pathlib import Path

import pytest
import torch

from tutorial_ops import KernelError, load, load_inline
from tutorial_ops.toolchain import cpu_kernels, gpu_tensors, guarded_launches

FOLDER = Path(__file__).with_name("host_code")
KERNELS = (FOLDER / "kernels.cu").read_text().splitlines()

# Each way for a pointer to reach a kernel, and that kernel.
WAYS = {
    "direct": "add_one",
    "temporary": "add_one",
    "function pointer": "add_one",
    "with a view": "add_one",
    "struct": "by_struct",
    "accessor": "by_accessor",
    "range": "by_range",
    "constant": "by_constant",
    "table": "by_table",
    "table from a kernel": "by_table",
}


def line_of(kernel):
    return next(n for n, line in enumerate(KERNELS, 1) if line.endswith(f"// {kernel}"))


def fault(function, *args):
    with pytest.raises(KernelError) as caught:
        function(*args)
    return caught.value


@pytest.fixture
def x():
    return torch.arange(8.0)


@pytest.fixture(scope="module")
def module():
    sources = [FOLDER / "main.cpp", FOLDER / "kernels.cu"]
    return load("host_code", sources, extra_cflags=["-O0"], sanitize=True)


@pytest.fixture(scope="module")
def operators(module):
    library = torch.library.Library("host_code", "FRAGMENT")
    torch.library.register_fake("host_code::both", torch.empty_like, lib=library)
    torch.library.register_autograd("host_code::both", lambda ctx, grad: grad, lib=library)
    yield torch.ops.host_code


@pytest.mark.slow
class TestDevices:
    def test_a_cpu_tensor_passes_the_checks_for_either_device(self, module, x):
        module.check_in_every_way(x, x)
        assert torch.equal(module.marked_cuda(x), x + 1)
        assert torch.equal(module.marked_cpu(x), x + 2)
        assert module.leaves_other_types_alone()
        assert not x.is_cuda

    def test_a_tensor_on_another_device_still_fails_them(self, module, x):
        with pytest.raises(RuntimeError, match="x must be a CUDA tensor"):
            module.marked_cuda(x.to("meta"))

    def test_code_that_chooses_takes_the_cuda_branch(self, module, x):
        assert [float(y[0]) for y in module.choose_in_every_way(x)] == [1] * 4
        with cpu_kernels():
            assert [float(y[0]) for y in module.choose_in_every_way(x)] == [2] * 4

    def test_pytorchs_cuda_headers(self, module):
        x = (torch.arange(128.0) - 100)[::2]
        assert module.through_torch_headers(x).tolist() == [x.sum(), 100, 32, 64, 75]

    def test_assert_exit_and_abort_raise(self, module, x):
        with pytest.raises(
            RuntimeError, match=r"assert\(x.dim\(\) == 1\) on line \d+ of .*main.cpp"
        ):
            module.require_vector(x[None])
        with pytest.raises(RuntimeError, match=r"exit\(1\) on line \d+ of .*kernels.cu"):
            module.launch("exit", x, 0)
        with pytest.raises(RuntimeError, match=r"abort\(\) on line \d+ of .*kernels.cu"):
            module.launch("abort", x, 0)


@pytest.mark.slow
class TestTheCudaKey:
    @pytest.mark.parametrize("name", ["both", "composite"])
    def test_its_kernel_runs_unless_the_cpus_is_asked_for(self, operators, x, name):
        operator = getattr(operators, name)
        with cpu_kernels():
            with cpu_kernels():
                pass
            assert torch.equal(operator(x), x + 2)
        assert torch.equal(operator(x), x + 1)
        with torch.inference_mode():
            assert torch.equal(operator(x.clone()), x + 1)

    def test_a_kernel_that_python_adds_for_the_cpu_does_not_displace_it(self, operators, x):
        with torch.library._scoped_library("host_code", "IMPL") as library:
            library.impl("in_place", lambda x: None, "CPU")
            operators.in_place(x)
        assert torch.equal(x, torch.arange(1.0, 9))

    def test_autograd_fake_tensors_and_opcheck(self, operators, x):
        y = operators.both(x.requires_grad_())
        y.sum().backward()
        assert (y[0], x.grad.tolist()) == (1, [1] * 8)
        assert operators.both(x.to("meta")).is_meta
        assert set(torch.library.opcheck(operators.both, (x,)).values()) == {"SUCCESS"}


@pytest.mark.slow
class TestTheSanitizer:
    @pytest.mark.parametrize("how", WAYS)
    def test_a_pointer_is_bounded_by_its_tensor(self, module, how):
        storage = torch.arange(24.0)
        assert torch.equal(module.launch(how, storage, 0), storage + 1)
        view = storage[8:16]
        assert torch.equal(module.launch(how, view, 0), view + 1)
        if how != "range":  # whose end would lie outside the view
            error = fault(module.launch, how, view, 1)
            assert error.kind == "out-of-bounds"
            assert re.search(r"thread \(8, 0, 0\).* reads x.*\[8\], but .* spans 8 ", str(error))
            assert f"kernels.cu, line {line_of(WAYS[how])}:" in str(error)

    @pytest.mark.parametrize(
        ("how", "kind", "words", "kernel"),
        [
            (
                "freed",
                "out-of-bounds",
                "reads x.contiguous()[0], in a tensor that has been freed",
                "add_one",
            ),
            # By the next launch, a std::vector could have taken the address.
            ("freed earlier", "out-of-bounds", "cannot reach, or else copy[0], in a", "add_one"),
            ("cudaFree", "out-of-bounds", "memory that cudaFree has freed", "add_one"),
            ("host", "out-of-bounds", "reads the host's memory", "add_one"),
            ("unwritten", "uninitialised", "scratch[0]", "add_one"),
            ("race", "race", "race in racing", "racing"),
            ("assert", "assertion", "assert(count < 0)", "asserting"),
        ],
    )
    def test_other_faults(self, module, x, how, kind, words, kernel):
        error = fault(module.launch, how, x[::2], 0)
        assert error.kind == kind
        assert words in str(error)
        assert f"kernels.cu, line {line_of(kernel)}:" in str(error)

    def test_their_sound_twins(self, module, x):
        assert torch.equal(module.launch("freed", x, 0), x + 1)  # contiguous() returns x itself
        assert module.launch("zeroed", x, 0).tolist() == [1] * 8

    def test_a_launch_that_nobody_checks(self, module, x):
        error = fault(module.launch, "large block", x, 0)
        assert error.kind == "launch"
        assert "add_one with the grid (1, 1, 1) and the block (2048, 1, 1)" in str(error)
        assert torch.equal(module.marked_cuda(x), x + 1)

    def test_an_address_from_python(self, module, x):
        module.fill_address(x.data_ptr(), 8)
        assert torch.equal(x, torch.arange(1.0, 9))
        assert fault(module.fill_address, x.data_ptr(), 9).kind == "out-of-bounds"

    def test_the_error_keeps_its_type_on_every_way_out(self, module, operators, x):
        assert fault(module.wrapped_launch, "direct", x, 1).kind == "out-of-bounds"
        assert fault(operators.launch, "direct", x, 1).kind == "out-of-bounds"
        y = operators.overrunning(x.requires_grad_())
        assert fault(y.sum().backward).kind == "out-of-bounds"

    @pytest.mark.gpu
    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")
    def test_cuda_tensors_go_to_the_emulator_and_back(self, module, operators, x):
        assert torch.equal(module.marked_cuda(x.cuda()), x.cuda() + 1)
        operators.in_place(changed := x.cuda())
        assert torch.equal(changed, x.cuda() + 1)
        assert fault(module.launch, "direct", x.cuda(), 1).kind == "out-of-bounds"


def test_copies_of_a_gpus_tensors_keep_layouts_aliases_writes_and_gradients(monkeypatch):
    monkeypatch.setattr(gpu_tensors, "_is_on_gpu", torch.is_tensor)
    x, weight, out = torch.zeros(2, 3), torch.ones(2, requires_grad=True), torch.empty(0)

    def extension(whole, views, *, scale, result):
        assert whole.data_ptr() != x.data_ptr()
        assert (views[0].stride(), views[0].storage_offset()) == ((3,), 1)
        views[0].fill_(5)
        result.resize_(1).fill_(7)
        return whole, whole[:, 1] * scale

    same, y = gpu_tensors.call_on_cpu(extension, x, [x[:, 1]], scale=weight, result=out)
    y.sum().backward()
    assert same is x
    assert (x.tolist(), out.tolist(), weight.grad.tolist()) == ([[0, 5, 0]] * 2, [7], [5, 5])


STABLE = """
#define TORCH_TARGET_VERSION 0x020B000000000000
#define USE_CUDA
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
using torch::stable::Tensor;

__global__ void fill(float* y) { y[threadIdx.x] = VALUE; }

Tensor filled(const Tensor& x, int64_t threads) {
  STD_TORCH_CHECK(x.is_cuda() && x.device().type() == torch::headeronly::DeviceType::CUDA);
  const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
  void* stream;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
  Tensor y = torch::stable::empty_like(x);
  fill<<<1, threads, 0, static_cast<cudaStream_t>(stream)>>>(y.mutable_data_ptr<float>());
  STD_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

STABLE_TORCH_LIBRARY(stable_host_code, m) { m.def("filled(Tensor x, int threads) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(stable_host_code, CUDA, m) { m.impl("filled", TORCH_BOX(&filled)); }
"""


@pytest.mark.slow
def test_the_stable_abi_and_reloading(x):
    def loaded(value, sanitize):
        source = STABLE.replace("VALUE", str(value))
        options = {"is_python_module": False, "no_implicit_headers": True, "sanitize": sanitize}
        load_inline("stable_host_code", "", source, **options)
        return torch.ops.stable_host_code.filled

    assert loaded(1, False)(x, 8).tolist() == [1] * 8
    with pytest.raises(RuntimeError, match="CUDA error: invalid configuration"):
        loaded(1, False)(x, 2000)
    assert loaded(2, True)(x, 8).tolist() == [2] * 8
    assert "writes y[8], but y spans 8 elements" in str(fault(loaded(2, True), x, 9))


@pytest.mark.slow
def test_a_library_for_ctypes_gets_a_cuda_error(x, capsys):
    source = """
        __global__ void fill(float* y) { y[threadIdx.x] = 1; }
        extern "C" int run(float* y, int n) { fill<<<1, n>>>(y); return cudaDeviceSynchronize(); }
    """
    options = {"is_python_module": False, "no_implicit_headers": True, "sanitize": True}
    run = ctypes.CDLL(load_inline("plain_c", "", source, **options)).run
    assert run(ctypes.c_void_p(x.data_ptr()), 9) == 700  # cudaErrorIllegalAddress
    assert "out-of-bounds in fill" in capsys.readouterr().err
    assert run(ctypes.c_void_p(x.data_ptr()), 8) == 0
    assert x.tolist() == [1] * 8


def test_cudas_libraries_are_not_looked_for():
    source = 'extern "C" int run() { return cudaDeviceSynchronize(); }'
    ldflags = ["-lcuda", "-l cudart", "-lcublas", "-lm"]
    options = {"is_python_module": False, "no_implicit_headers": True, "extra_ldflags": ldflags}
    assert ctypes.CDLL(load_inline("with_libraries", "", source, **options)).run() == 0


@pytest.mark.slow
def test_an_interrupted_launch_in_a_library_for_ctypes_fails(monkeypatch, capsys):
    def interrupted(request, library):
        raise KeyboardInterrupt

    source = """
        __global__ void idle() {}
        extern "C" int run() { idle<<<1, 1>>>(); return cudaGetLastError(); }
    """
    options = {"is_python_module": False, "no_implicit_headers": True, "sanitize": True}
    run = ctypes.CDLL(load_inline("interrupted", "", source, **options)).run
    with monkeypatch.context() as patch:
        patch.setattr(guarded_launches, "_run", interrupted)
        assert run() != 0
    assert "stopped by KeyboardInterrupt" in capsys.readouterr().err
    assert run() == 0


@pytest.mark.slow
def test_an_interrupt_between_launches_from_ctypes_reaches_python():
    source = """
        #include <csignal>
        __global__ void idle() {}
        extern "C" int run(int signal) {
          if (signal) raise(signal);
          idle<<<1, 1>>>();
          return cudaGetLastError();
        }
    """
    options = {"is_python_module": False, "no_implicit_headers": True, "sanitize": True}
    run = ctypes.CDLL(load_inline("interrupted_between", "", source, **options)).run
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert run(0) == 0
