"""Refuse, by name and line, what the emulator does not run.

A feature is refused where it is used. So the include of a library that comes with nvcc passes.
"""

import re
from collections.abc import Iterator

from tutorial_ops.emulator.scanner import Edit, outline, partner, refusal, without_directives


def _namespace(name: str) -> str:
    return rf"(?:{name})(?=\s*::)|(?<=using namespace )(?:{name})"


_NAMES = {
    "shuffles and votes without _sync, nor does a T4": (
        r"__(?:shfl(?:_up|_down|_xor)?|all|any|ballot)(?=\s*\()"
    ),
    "asynchronous copies": r"__pipeline_\w+|(?<=::)memcpy_async",
    "fragments of under 8 bits": r"bmma_sync|experimental(?=\s*::\s*precision)",
    "cooperative groups other than a block and its tiles": (
        r"coalesced_(?:group|threads)|(?:binary|labeled)_partition|cluster_group|this_cluster"
        r"|block_tile_memory|cudaLaunchCooperativeKernel|__cluster_dims__"
    ),
    "textures": r"cuda(?:Texture|Surface)Object_t|cudaArray_t|cudaMallocArray",
    "a GPU's clock": r"clock64",
    "floats of under 8 bits": r"__nv_fp[46]\w+",
    "CUDA graphs": r"cudaGraph(?:Exec|Node)?_t|cudaStreamBeginCapture",
    "launches other than <<<...>>>": r"cudaLaunchKernel(?:ExC?)?|cudaLaunchConfig_t",
    "questions about a kernel's machine code": r"cudaFuncGetAttributes",
    "asking where memory is, since all of it is the host's": r"cudaPointerGetAttributes",
    "the driver API": r"CU(?:result|deviceptr|context|module|function|tensorMap)|cuInit",
    "cuBLAS": r"cublasLtMat(?:mul|rix)\w*",
    "cuFFT": r"cufft(?:Handle|Complex|Result|Plan\w+)",
    "cuRAND": r"curand(?:State\w*|Generator_t|_init|_uniform\w*|_normal\w*)",
    "cuSOLVER": r"cusolver\w+_t",
    "cuSPARSE": r"cusparse\w+_t",
    "CUB": _namespace("cub"),
    "Thrust": _namespace("thrust"),
    "libcu++": (
        r"(?<!\w::)cuda::(?:std|ptx|barrier|(?:make_)?pipeline\w*|atomic\w*|thread_scope\w*"
        r"|aligned_size_t|memcpy_async|ceil_div|\w+_semaphore|latch)"
    ),
}
_COME_WITH_NVCC = re.compile(
    r"(?:cub|thrust|cuda/std)/[\w/.]+|cu(?:fft|rand|solver|sparse)\w*\.h"
    r"|cuda/\w+"  # with no suffix, unlike a project's own "cuda/helpers.cuh"
    r"|cuda_(?:fp[46]|pipeline\w*)\.h|cooperative_groups/memcpy_async\.h"
)
# nvcc does not bring these, so nobody includes one by habit.
_INSTALLED_APART = {
    "CUTLASS": r"(?:cutlass|cute)/[\w/.]+",
    "cuDNN": r"cudnn\w*\.h",
    "NCCL": r"nccl\.h",
}
_ASM = re.compile(r"\b(?:asm|__asm|__asm__)\b(?:\s|volatile|__volatile__)*\(")


def refusals(source: str, code: str) -> Iterator[Edit]:
    def reason(feature: str, name: str) -> str:
        return refusal(f"the CPU emulator does not support {feature} ({name})")

    for feature, pattern in _NAMES.items():
        for use in re.finditer(rf"\b(?:{pattern})\b", code):
            if not _is_own(use[0], source, code):
                yield Edit(*use.span(), reason(feature, use[0]))
    for directive in re.finditer(r'^[ \t]*#[ \t]*include[ \t]*[<"](.*)[>"]', code, re.MULTILINE):
        header = source[slice(*directive.span(1))]
        if _COME_WITH_NVCC.fullmatch(header):
            yield Edit(*directive.span(), "#include <emulator/left_out.h>")
        for feature, pattern in _INSTALLED_APART.items():
            if re.fullmatch(pattern, header):
                yield Edit(*directive.span(), reason(feature, header))
    yield from _inline_ptx(source, code)


def _is_own(name: str, source: str, code: str) -> bool:
    """Whether the source defines it, as a macro or in a namespace of its own called `cuda`."""
    if name.startswith("cuda::") and re.search(r"\bnamespace\s[\w:]*\bcuda\b", code):
        declared = outline(without_directives(source))
        return any(f"::{item.namespace}{item.name}".endswith(f"::{name}") for item in declared)
    return bool(re.search(rf"#\s*define\s+{name}\b", code))


def _inline_ptx(source: str, code: str) -> Iterator[Edit]:
    """Turn each `asm` into a call that fails the build only if it is compiled."""
    places = []
    for use in _ASM.finditer(code):
        right = partner(code, use.end() - 1)
        # An empty one only keeps the compiler from moving accesses across it.
        if right and not re.fullmatch(r'\s*""[\s:]*(?:"memory"\s*)?', source[use.end() : right]):
            places.append(use.start())
            yield Edit(use.start(), right + 1, "emulator_inline_ptx()")
    # An inline function is compiled only if something calls it.
    for item in outline(without_directives(source)) if places else ():
        keyword = re.search(r"\b__device__\b", item.head)
        is_plain = not re.search(r"inline|\b[A-Z_]{3,}\b", item.specifiers)
        if keyword and is_plain and any(item.body < place < item.end for place in places):
            start = item.body - len(item.head) + keyword.start()
            yield Edit(start, start, "inline ")
