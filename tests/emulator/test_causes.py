"""Faults whose cause takes further runs to name, and the sound kernels that look like them."""

import mmap
import resource
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.emulator.test_hazards import fault, ints
from tutorial_ops import load_inline

MARKER = 0x7FF57FA5


@pytest.fixture
def kernels(load):
    return load("causes.cu", sanitize=True)


def first_line(kind, launch, *args):
    return fault(kind, launch, *args).partition("\n")[0]


def last_adds(kernels, how):
    total = torch.zeros(1)
    kernels.last_adds[3, 1](torch.zeros(3), ints(1).to(torch.uint32), total, how)
    return total.item()


@pytest.mark.parametrize(
    ("how", "ending"),
    [
        (1, "before that atomic or flag."),
        (2, "__threadfence_block() does not reach other blocks."),
        (3, "The kernel has a fence, but not there."),
        (5, "before that atomic or flag."),
    ],
)
def test_a_missing_fence_is_named(kernels, how, ending):
    assert last_adds(kernels, 0) == 3
    said = first_line("race", last_adds, kernels, how)
    assert "parts[0]" in said and "no __threadfence() in between" in said
    assert said.endswith(ending) and "no set order" not in said


@pytest.mark.parametrize("how", [4, 6])
def test_a_race_that_a_fence_would_not_mend_names_none(kernels, how):
    assert first_line("race", last_adds, kernels, how).endswith("Blocks run in no set order.")


def test_a_lock_needs_a_fence(kernels):
    kernels.locked_add[3, 1](ints(1), total := torch.zeros(1), True)
    assert total.item() == 3
    assert "__threadfence()" in first_line("race", kernels.locked_add[3, 1], ints(1), total, False)


@pytest.mark.parametrize("shape", [(3, 1), (1, 3)])
def test_a_flag_needs_a_fence(kernels, shape):
    kernels.relay[shape](ints(3), sums := ints(3), True)
    assert sums.tolist() == [1, 2, 3]
    said = first_line("race", kernels.relay[shape], ints(3), ints(3), False)
    assert "no __threadfence() before this flag is set" in said


@pytest.mark.parametrize("writer", [0, 40, 63])
def test_a_race_between_two_turns_of_a_loop_is_named(kernels, writer):
    launch, x, y = kernels.subtract_first[1, 64], torch.randn(3, 64), torch.empty(3, 64)
    launch(x, y, 3, writer, 0)
    assert torch.equal(y, x - x[:, :1])
    launch(x, y, 1, writer, 1)
    assert "a loop's next turn" in first_line("race", launch, x, y, 3, writer, 1)
    assert "loop" not in first_line("race", launch, x, y, 3, writer, 2)


USES = ["ticket", "sum", "+=", "max", "min", "fmaxf", "0*", "index", "divisor", "loop", "lock"]


@pytest.mark.parametrize("how", range(len(USES)), ids=USES)
def test_each_use_of_unwritten_memory(kernels, how):
    launch, w, f = kernels.use[1, 4], torch.empty(4, dtype=torch.int32), torch.empty(4)
    for _ in range(2):  # the first report must not leave it looking written
        said = fault("uninitialised", launch, w, f, ints(4), how)
        assert "[0], which nothing has written" in said
        assert ("atomicCAS" if how == 10 else f"how == {how}") in said
    launch(w.copy_(torch.arange(4) if how in (7, 10) else torch.ones(4)), f.zero_(), ints(4), how)


@pytest.fixture
def deterministic():
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode(before)


def test_what_deterministic_mode_fills_in_is_unwritten_and_the_same_values_are_not(
    kernels, deterministic
):
    launch, out = kernels.use[1, 4], ints(4)
    fault("uninitialised", launch, torch.empty_like(out), None, out, 0)
    launch(torch.full_like(out, 2**31 - 1), None, out, 4)
    launch(None, torch.full((4,), torch.nan), None, 2)
    assert all(torch.empty(5, dtype=t).isnan().all() for t in (torch.half, torch.bfloat16, float))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.empty(4),
        lambda x: torch.empty_like(x),
        lambda x: x.new_empty(9)[5:],
        lambda x: torch.empty_strided((4,), (1,)),
        lambda x: torch.empty(4).clone(),
        lambda x: torch.empty(2**24)[-4:],
        torch.inference_mode()(lambda x: torch.empty(4)),
    ],
)
def test_every_way_to_an_empty_tensor(kernels, make):
    fault("uninitialised", kernels.use[1, 4], None, make(torch.ones(4)), None, 2)


def test_marking_leaves_other_tensors_alone(kernels):
    class Zeroing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {})).zero_()

    x = torch.ones(4)
    with Zeroing():
        zeroed = torch.empty_like(x)
    assert not zeroed.any()
    assert torch.empty(4, out=x).tolist() == [1, 1, 1, 1]
    torch.empty(4, device="meta"), torch.empty(4, layout=torch.sparse_coo), torch.empty(0)
    with pytest.raises(RuntimeError, match="negative dimension"):
        torch.empty(-1)
    assert torch.empty(1, dtype=torch.int32).item() == MARKER


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("float", torch.float32),
        pytest.param("double", torch.float64, marks=pytest.mark.slow),
        pytest.param("__half", torch.float16, marks=pytest.mark.slow),
        pytest.param("bool", torch.bool, marks=pytest.mark.slow),
    ],
)
def test_a_workspace_that_earlier_launches_wrote_in_part(kernels, name, dtype):
    copy, x = kernels[f"copy<{name}>"], torch.ones(16, dtype=dtype)
    work, y = torch.empty_like(x), torch.empty_like(x)
    written = 12 if dtype == torch.bool else 13
    copy[1, written](x, work)
    copy[1, written](work, y)
    assert f"reads x[{written}], which nothing" in fault("uninitialised", copy[1, 16], work, y)
    work[written:] = 1
    copy[1, 16](work, y)
    assert torch.equal(y, x)


def test_padding_may_be_loaded_and_stays_unwritten(kernels):
    x, bias, y = torch.empty(12), torch.empty(12), torch.zeros(3)
    x[:6], bias[:6] = 1, 2
    kernels.padded[1, 3](x, bias, y, 6, 0)
    assert y.tolist() == [12, 6, 0]
    assert x[6:].view(torch.int32).eq(MARKER).all() and bias[6:].isnan().all()
    said = fault("uninitialised", kernels.padded[1, 3], x, bias, y, 6, 1)
    assert "16 bytes at x[4], which nothing has written in full" in said


def test_padding_beside_another_reason_for_a_second_run(kernels):
    x, total = torch.empty(20), torch.empty(1)
    x[:17] = 1
    kernels.short_sum[1, 20](x, total, 17)
    assert total.item() == 17 and x[17:].isnan().all()


def test_the_load_that_matters_is_blamed_and_not_the_first(kernels):
    x, bias = torch.empty(12), torch.empty(12)
    x[:9], bias[:8] = 1, 2
    assert "bias[8]" in first_line("uninitialised", kernels.padded[1, 3], x, bias, x[:3] * 0, 9, 0)


def test_a_struct_is_copied_with_its_padding(kernels):
    entries, copies = torch.empty(3, 2, dtype=torch.int64), torch.empty(3, 2, dtype=torch.int64)
    kernels.make_entries[1, 3](entries, copies)
    assert torch.equal(entries, copies) and copies[:, 1].eq(2).all()


def test_a_zero_that_is_stored_after_an_idle_load_stays(kernels):
    kernels.overwrite[1, 4](y := torch.empty(4))
    assert y.tolist() == [0, 0, 0, 0]


def test_a_byte_that_equals_the_markers_is_written(kernels):
    launch, values = kernels.every_fourth[1, 256], torch.arange(256).byte()
    by_kernel, by_torch = (torch.empty(1024, dtype=torch.uint8) for _ in range(2))
    launch(by_kernel, None)
    by_torch[::4] = values
    for x in (by_kernel, by_torch):
        launch(x, y := torch.empty_like(values))
        assert torch.equal(y, values)


def test_a_trace_takes_empty_tensors(kernels):
    assert kernels.use[1, 4].trace(None, torch.empty(4), None, 2).requests("f", "load") == 1


def test_an_accumulator_that_was_never_filled(kernels):
    launch, x, y = kernels.square[1, 32], torch.ones(16, 16).half(), torch.empty(16, 16)
    for how in (0, 1, 2):
        launch(x, y.zero_(), how)
        assert y.eq(16).all()
    for how, call in [(3, "mma_sync"), (4, "mma_sync"), (5, "store_matrix_sync")]:
        said = fault("uninitialised", launch, x, y, how)
        assert f"calls {call} with an accumulator that was never filled" in said
        assert f"wmma::{call}(" in said


def vast(elements, dtype=torch.int8):
    """Shared memory, since `fork` fails while a process holds more private memory than there is.

    A traceback can keep each test's tensor alive until the garbage collector next runs.
    """
    return torch.frombuffer(mmap.mmap(-1, elements * dtype.itemsize), dtype=dtype)


def spread(rows, pitch, dtype=torch.int8):
    """A matrix of 32 columns whose rows are numbered from 1, in memory that is never touched."""
    x = vast((rows - 1) * pitch + 32, dtype).as_strided((rows, 32), (pitch, 1))
    return x.copy_(torch.arange(1, rows + 1)[:, None])


def copied_rows(kernels, x, how, chosen=None, name="int8_t"):
    y, pitch = x.new_empty(len(chosen or x), 32), x.stride(0)
    rows = chosen and torch.tensor(chosen, dtype=torch.int32)
    kernels[f"rows_of<{name}>"][len(y), 32](x, y, rows, min(pitch, 2**31 - 1), pitch, how)
    return y[:, 0].tolist()


@pytest.mark.parametrize(
    ("how", "rows", "pitch", "chosen", "meant", "reached"),
    [
        (1, 3, 2**30, None, 2**31, -(2**31)),
        (1, 5, 2**30, [4], 2**32, 0),
        (2, 5, 2**30, None, 2**32, 0),
        (2, 6, 10**9 + 1, None, 5 * 10**9 + 5, 5 * 10**9 + 5 - 2**32),
        (2, 6, 2**30, [0, 5, 2], 5 * 2**30, 2**30),
        (3, 5, 2**30, None, 2**32, 0),
        (3, 2, 2**32, None, 2**32, 0),
        (4, 5, 2**30, None, 2**32, 0),
        (5, 4, 2**31 - 2**28, [3], 3 * (2**31 - 2**28), 3 * (2**31 - 2**28) - 2**32),
        (6, 3, 2**30, [2], 2**31, -(2**31)),
    ],
)
def test_an_offset_that_wraps(kernels, how, rows, pitch, chosen, meant, reached):
    x = spread(rows, pitch)
    said = fault("index-overflow", copied_rows, kernels, x, how, chosen)
    assert (
        f"means x[{meant}], but the offset wraps in 32 bits, so it reads element {reached}." in said
    )
    assert "= x[offset + c]" in said
    assert copied_rows(kernels, x, how, [0, 1] if how != 3 else [0])[0] == 1


def test_sound_offsets_in_a_vast_tensor_pass_and_take_no_memory(kernels):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    x = spread(5, 2**30)
    assert copied_rows(kernels, x, 0) == [1, 2, 3, 4, 5]
    assert copied_rows(kernels, x, 0, [0, 1, 2, 3, 0]) == [1, 2, 3, 4, 1]
    assert copied_rows(kernels, x, 7) == [5, 4, 3, 2, 1]
    assert copied_rows(kernels, x, 8) == [1, 2, 3, 4, 1]
    hashed = [(row * 2654435761 + 2**30) * 2246822519 % 2**32 % 5 + 1 for row in range(5)]
    assert copied_rows(kernels, x, 9) == hashed
    assert "x[-1]" in fault("out-of-bounds", copied_rows, kernels, x, 10)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    assert grown * (1 if sys.platform == "darwin" else 1024) < 2**28


@pytest.mark.parametrize("width", [128, 4096])
def test_a_row_of_a_dense_table_whose_offset_wraps(kernels, width):
    x = vast(2**32 + 2 * width).view(-1, width)[:, :32]
    x[1], x[-1] = 1, 2
    assert copied_rows(kernels, x, 0, [1, len(x) - 1]) == [1, 2]
    for how in (1, 2, 3):
        said = fault("index-overflow", copied_rows, kernels, x, how, [1, len(x) - 1])
        assert f"means x[{2**32 + width}]" in said


@pytest.mark.slow
def test_a_wrap_counts_elements_and_not_bytes(kernels):
    x = spread(3, 2**30, torch.int16)
    assert copied_rows(kernels, x, 2, name="int16_t") == [1, 2, 3]
    assert f"x[{2**31}]" in fault("index-overflow", copied_rows, kernels, x, 1, None, "int16_t")


@pytest.mark.slow
def test_stores_that_wrap_onto_other_rows_are_not_called_a_race(load, kernels):
    y = spread(5, 2**30)
    for build in (kernels, load("causes.cu")):
        build["number_rows<int64_t>"][2, 80](y.zero_(), 2**30, 32)
        assert torch.equal(y, torch.arange(1, 6)[:, None].expand(5, 32))
    said = fault("index-overflow", kernels["number_rows<unsigned>"][2, 80], y, 2**30, 32)
    assert f"means y[{2**32}]" in said


EXTENSION = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

__global__ void add_rows(const int8_t* x, unsigned pitch, int* total) {
  atomicAdd(total, x[blockIdx.x * pitch]);
}

int64_t total_of(const at::Tensor& x, bool from_torch, bool zeroed) {
  const at::Tensor held = at::empty({1}, at::kInt);
  int *total = held.data_ptr<int>(), result = 0;
  if (!from_torch) cudaMalloc(&total, sizeof(int));
  if (zeroed) cudaMemset(total, 0, sizeof(int));
  add_rows<<<x.size(0), 1>>>(x.data_ptr<int8_t>(), x.stride(0), total);
  cudaMemcpy(&result, total, sizeof(int), cudaMemcpyDeviceToHost);
  if (!from_torch) cudaFree(total);
  return result;
}
"""


@pytest.mark.slow
def test_in_the_launches_of_an_extension(emulated):
    declaration = """#include <ATen/core/Tensor.h>
        #include <torch/csrc/Exceptions.h>
        int64_t total_of(const at::Tensor& x, bool from_torch, bool zeroed);"""
    total_of = load_inline(
        "causes",
        declaration,
        EXTENSION,
        functions=["total_of"],
        no_implicit_headers=True,
        sanitize=True,
    ).total_of
    for from_torch in (True, False):
        assert total_of(spread(3, 64), from_torch, True) == 6
        fault("uninitialised", total_of, spread(3, 64), from_torch, False)
    fault("index-overflow", total_of, spread(5, 2**30), True, True)


TABLE = """
#include <ATen/core/Tensor.h>

__global__ void follow(const int64_t* table, int64_t* workspace) {
  workspace[1] = *reinterpret_cast<const int*>(table[0]);
}

void read_through(const at::Tensor& table, const at::Tensor& workspace, const at::Tensor& x) {
  const int* pointer = x.data_ptr<int>();
  cudaMemcpy(table.data_ptr<int64_t>(), &pointer, sizeof pointer, cudaMemcpyHostToDevice);
  follow<<<1, 1>>>(table.data_ptr<int64_t>(), workspace.data_ptr<int64_t>());
}
"""


@pytest.mark.slow
def test_a_table_of_pointers_inside_a_workspace_that_is_copied_in_pieces(emulated):
    declaration = """#include <ATen/core/Tensor.h>
        #include <torch/csrc/Exceptions.h>
        void read_through(const at::Tensor&, const at::Tensor&, const at::Tensor&);"""
    read_through = load_inline(
        "table_in_workspace",
        declaration,
        TABLE,
        functions=["read_through"],
        no_implicit_headers=True,
        sanitize=True,
    ).read_through
    workspace, x = vast(2**24, torch.int64), ints(1) + 7
    read_through(workspace[:1], workspace, x)
    assert workspace[:2].tolist() == [x.data_ptr(), 7]
