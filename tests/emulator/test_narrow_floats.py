import math

import pytest
import torch

from tutorial_ops import BuildError, load_inline

TYPES = {torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}
each_type = pytest.mark.parametrize("dtype", TYPES, ids=TYPES.values())


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.signbit() | actual.isnan(), expected.signbit() | expected.isnan())


@pytest.fixture
def run(load):
    def launch(name, dtype, *args):
        load("narrow.cu")[f"{name}<{TYPES[dtype]}>"][len(args[0]) // 256, 256](*args)

    return launch


def hard_floats(dtype):
    """Every value and every tie between two values, with the float32 on each side of them."""
    low = every_value(dtype)
    high = (low.view(torch.int16) + 1).view(dtype).double()
    beyond = 2.0 ** math.ceil(math.log2(torch.finfo(dtype).max))
    ties = ((low.double() + high.clamp(-beyond, beyond)) / 2).float()
    wide = every_value(torch.bfloat16).float()
    bits = torch.cat([low.float(), ties, wide]).view(torch.int32)
    return torch.cat([bits - 1, bits, bits + 1]).view(torch.float32)


@each_type
def test_every_value_widens_exactly(run, dtype):
    x = every_value(dtype)
    run("widen", dtype, x, y := torch.empty(len(x)))
    assert_identical(y, x.float())


@each_type
def test_every_rounding_boundary_in_every_direction(run, dtype):
    x = hard_floats(dtype)
    run("narrow", dtype, x, y := torch.empty(len(x), 4, dtype=dtype))
    nearest = x.to(dtype)
    infinity = torch.full_like(nearest, math.inf)
    up = torch.where(nearest.float() < x, nearest.nextafter(infinity), nearest)
    down = torch.where(nearest.float() > x, nearest.nextafter(-infinity), nearest)
    assert_identical(y, torch.stack([nearest, torch.where(x < 0, up, down), up, down], 1))


def operands(dtype):
    x = every_value(dtype)
    shuffled = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(0))]
    return x.repeat(4), torch.cat([shuffled, x, x.roll(1), x.roll(777)])


@each_type
def test_arithmetic_matches_torch(run, dtype):
    a, b = operands(dtype)
    run("arithmetic", dtype, a, b, out := torch.empty(len(a), 6, dtype=dtype))
    assert_identical(out[:, :5], torch.stack([a + b, a - b, a * b, a / b, -a], 1))
    larger = torch.where(a.isnan() | (b > a), b, a)
    torch.testing.assert_close(out[:, 5], larger, rtol=0, atol=0, equal_nan=True)


@each_type
def test_comparisons_match_torch(run, dtype):
    a, b = operands(dtype)
    run("compare", dtype, a, b, out := torch.empty(len(a), 6, dtype=torch.bool))
    assert torch.equal(out, torch.stack([a == b, a != b, a < b, a >= b, a.isnan(), ~(a >= b)], 1))


@each_type
def test_integers_saturate_and_round_once(run, dtype):
    x, n = every_value(dtype), torch.arange(-(2**15), 2**15) * 3
    n[0] = 2**60 + 2**52 + 1  # as a double this is a tie, and would then round down
    truncated, rounded = torch.empty(len(x), dtype=torch.int32), torch.empty_like(x)
    run("integers", dtype, x, truncated, n, rounded)
    assert torch.equal(truncated, x.double().nan_to_num(0).clamp(-(2**31), 2**31 - 1).int())
    assert_identical(rounded[1:], n[1:].to(dtype))
    assert rounded[0].item() == (2**60 + 2**53 if dtype == torch.bfloat16 else math.inf)


@pytest.mark.parametrize(
    ("pair", "dtype"), [("__half2", torch.float16), ("nv_bfloat162", torch.bfloat16)]
)
def test_pairs(load, pair, dtype):
    x = torch.arange(4, dtype=dtype)
    load("narrow.cu")[f"pairs<{pair}>"][1, 2](x, y := torch.empty_like(x))
    assert y.tolist() == [1, 1, 5, 5]


def test_fma_and_doubles_round_once(load):
    out, ulp = torch.empty(2, dtype=torch.float16), 2**-10
    load("narrow.cu").fused[1, 1](1 + ulp, 1 - ulp, -1, 1 + ulp / 2 + 2**-40, out)
    assert out.tolist() == [-(ulp**2), 1 + ulp]


def test_pairs_compare_half_by_half(load):
    x = torch.tensor([1, torch.nan, 2, 3]).half()
    pairs, flags = torch.empty(6, 2).half(), torch.empty(5, dtype=torch.int64)
    load("narrow.cu").compare_pairs[1, 1](x, pairs, flags)
    expected = torch.tensor([[1, 0], [0, 1], [0, 1], [2, torch.nan], [1, 2], [3, 3]]).half()
    torch.testing.assert_close(pairs, expected, equal_nan=True)
    assert flags.tolist() == [0xFFFF, 0, 1, 1, 0]


@pytest.mark.slow
def test_a_cast_that_pytorchs_flags_remove_gets_the_way_out(emulated):
    source = """#include <cuda_bf16.h>
    __global__ void k(const nv_bfloat16* x, nv_bfloat16* y) {
      const float v = (float)*x;
      *y = nv_bfloat16(v);
    }"""
    with pytest.raises(BuildError, match="-U__CUDA_NO_BFLOAT16_CONVERSIONS__") as caught:
        load_inline("casts", "", source, no_implicit_headers=True, is_python_module=False)
    assert str(caught.value).count("error:") == 2
    assert "cannot be assigned to" not in str(caught.value)
