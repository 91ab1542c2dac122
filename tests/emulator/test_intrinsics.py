import math

import pytest
import torch

from tutorial_ops import load_kernels


@pytest.fixture
def kernels(load):
    return load("intrinsics.cu", sanitize=True)


def test_rounding_to_8_bits_agrees_with_pytorch(kernels):
    x = torch.arange(-(2**15), 2**15, 16).short().view(torch.half).float().nan_to_num(0)
    x = torch.cat([x, x * 1.0001])
    kernels.to_fp8[len(x) // 256, 256](x, y := torch.zeros(len(x), 3, dtype=torch.uint8))
    saturated = x.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    assert torch.equal(y[:, 0], saturated)
    assert torch.equal(y[:, 1], torch.where(x.abs() > 464, saturated | 0x7F, saturated))
    assert torch.equal(y[:, 2], x.to(torch.float8_e5m2).view(torch.uint8))


def test_every_8_bit_float_is_read_as_pytorch_reads_it(kernels):
    kernels.from_fp8[1, 256](y := torch.zeros(256, 2))
    bits = torch.arange(256).byte()
    expected = [bits.view(dtype).float() for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)]
    torch.testing.assert_close(y, torch.stack(expected, 1), rtol=0, atol=0, equal_nan=True)


def test_arithmetic_rounds_in_the_direction_that_it_is_told(kernels):
    kernels.directed[1, 1](1.0, 3.0, y := torch.zeros(4), z := torch.zeros(2).double())
    below, above = float.fromhex("0x1.555554p-2"), float.fromhex("0x1.555556p-2")
    assert y.tolist() == [below, above, -below, above]
    assert z.tolist() == [math.nextafter(1, 2), math.nextafter(1, 0)]


def test_packed_bytes_wrap_or_saturate_each_alone(kernels):
    kernels.packed[1, 1](0x80FF017F, 0x010202FF, y := torch.zeros(5, dtype=torch.int64))
    assert y.tolist() == [0x8101037E, 0x81FF03FF, 0x80FDFF7F, 0x000000FF, 0x80FF02FF]


@pytest.mark.parametrize("n", [0, 5, 31, 32])
def test_a_shift_by_32_leaves_nothing_as_on_a_gpu(kernels, n):
    kernels.masks[1, 1](n, y := torch.zeros(4, dtype=torch.int64))
    assert y.tolist() == [2**n - 1, 2**n - 1, 2**32 - 2**n, 2**n]


def test_scans_of_a_tile(kernels):
    x = torch.randint(100, (4, 8), generator=torch.Generator().manual_seed(0)).int()
    kernels.scans[1, 32](x, y := torch.zeros(4, 8, 2, dtype=torch.int32))
    assert torch.equal(y[..., 0], x.cummax(1).values)
    assert torch.equal(y[..., 1], x.cumsum(1) - x)


def test_halves_may_be_volatile_and_convert_to_bfloat16(kernels):
    h, b = torch.tensor([1.5, 0, 0, 0, 4, 5]).half(), torch.tensor([-3, 0]).bfloat16()
    kernels.halves[1, 1](h, b)
    assert (h.tolist(), b.tolist()) == ([1.5, -3, -6, 0, 5, 6], [-3, 1.5])


@pytest.mark.slow
def test_flags_open_what_nvcc_keeps_behind_them(emulated):
    source = """
    __global__ void k(int* x) {
      auto twice = [] __device__ (int v) { return 2 * v; };
      x[threadIdx.x] = twice(__reduce_add_sync(~0u, x[threadIdx.x])) + __CUDA_ARCH__;
    }"""
    kernels = load_kernels(source, extra_cuda_cflags=["-arch=sm_80", "--extended-lambda"])
    kernels.k[1, 32](x := torch.arange(32).int())
    assert x.tolist() == [2 * 496 + 800] * 32
