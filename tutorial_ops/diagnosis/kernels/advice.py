"""What to change in a kernel, and where a lesson teaches it. Most keys are `KernelError` kinds."""

from ..kinds import Kind

_CUDA, _REDUCTIONS, _TRITON = "05_cuda_load_inline", "08_cuda_reductions", "11_triton"
_BARRIERS = "Shared memory and barriers"

KERNEL_ADVICE = {
    "out-of-bounds": Kind(
        "Guard the index on that line against the size, and check its strides and the loop's "
        "limit. Check an index that comes from a tensor, and hold each tensor until the launch.",
        _CUDA,
        "The spare threads",
    ),
    "launch": Kind(
        "Round the grid up, and skip an empty launch. A block holds at most 1,024 threads, and a "
        "grid at most 65,535 blocks in y and z, so loop over a size that may be larger.",
        _CUDA,
        "A launch can be refused",
    ),
    "misaligned": Kind(
        "Load a vector only from a multiple of its size, which is 16 bytes for a `float4`. Check "
        "the pointer and the row's length, and otherwise take one element at a time.",
        _CUDA,
        "Pointers and strides",
    ),
    "race": Kind(
        "Within a block, put `__syncthreads()` between the two accesses, and before shared memory "
        "is used again. Give each block its own elements, or use an atomic.",
        _REDUCTIONS,
        _BARRIERS,
    ),
    "fence": Kind(
        "Put `__threadfence()` between storing a result and the atomic that announces it.",
        _REDUCTIONS,
        "Fences",
    ),
    "divergent-barrier": Kind(
        "Bring every thread of the block to each `__syncthreads()`, and every lane of the mask to "
        "each shuffle. Let spare threads carry a neutral value, and not return early.",
        _REDUCTIONS,
        "Two ways to break it",
    ),
    "uninitialised": Kind(
        "Write each element of shared memory that is read later, those of spare threads too, and "
        "put `__syncthreads()` between the two.",
        _REDUCTIONS,
        _BARRIERS,
    ),
    "freed": Kind(
        "Hold the tensor in a variable until the kernel has run. In `x.contiguous().data_ptr()` "
        "the copy is freed at the end of the statement.",
        _CUDA,
        "Pointers and strides",
    ),
    "Triton out-of-bounds": Kind(
        "Give every load and store a mask that is False past the end of each dimension. Check the "
        "offset's strides, and any index that comes from a tensor.",
        _TRITON,
        "Programs and tiles",
    ),
    "Triton race": Kind(
        "Give each program its own elements, add with `tl.atomic_add` into zeros that were made "
        "before the launch, or use a second launch.",
        _TRITON,
        "When programs share an address",
    ),
    "Triton index-overflow": Kind(
        "Convert the index with `.to(tl.int64)` before it is multiplied. Converting the product is "
        "too late.",
        _TRITON,
        "Strides and dtypes",
    ),
    "Triton other": Kind(
        "Give the load `other=0.0` before a sum, and `other=-float('inf')` before a maximum.",
        _TRITON,
        "What a masked element holds",
    ),
    "Triton config": Kind(
        "Compute the grid from the chosen configuration, with `lambda meta: ...`, and loop over a "
        "row that may be longer than a tile.",
        _TRITON,
        "Autotuning",
    ),
    "Triton tuning": Kind(
        "Name a tensor that the kernel adds to in the autotuner's `reset_to_zero`, and one that it "
        "updates in place in `restore_value`.",
        _TRITON,
        "Autotuning",
    ),
}
