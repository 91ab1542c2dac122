"""Tell a kernel's failure, as a sanitizer or a GPU's runtime reports it, from a refusal."""

import re
from collections.abc import Iterator

from .kernels.advice import KERNEL_ADVICE
from .kinds import Kind

# The kinds of `KernelError` that say nothing about memory or a launch.
_OTHER_KINDS = ("assertion", "interrupted", "dtype", "raised", "block-as-condition")
_REPORTED = re.compile(
    r"(?:CUDA|HIP)(?: driver| runtime| kernel)? (?:[Ee]rror|failed|failure) ?(?::|on |at |\d)"
    r"|Triton Error \[|out of resource: | in an emulated kernel: "
    r"|\bcudaError[A-Z]|\bCUDA_ERROR_|CUDNN_STATUS_EXECUTION_FAILED"
    # The runtime's own words, for a launcher that passes on `cudaGetErrorString` alone.
    r"|an illegal (?:memory access|instruction) was encountered|misaligned address"
    r"|invalid configuration argument|unspecified launch failure|too many resources requested"
)
_NO_FAULT = re.compile(
    r"device-side assert|cudaErrorAssert|(?:assertion|interrupted) in an emulated kernel"
    r"|out of memory|cudaErrorMemoryAllocation|OUT_OF_MEMORY|ALLOC_FAILED|STATUS_NOT_SUPPORTED"
)
# `load_kernels` checks a launch's shape itself, and raises where a GPU would fail.
_BAD_LAUNCH = re.compile(
    r": the (?:grid|block) .*(?:a GPU refuses|at most \d)|: shared_bytes is -?\d+, but"
)


def chain(error: BaseException, outer: BaseException | None = None) -> Iterator[BaseException]:
    """`error` and all that it wraps, up to `outer`, which was being handled before the call."""
    seen, waiting = {id(outer), id(None)}, [error]
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            yield link
            waiting += filter(None, (link.__context__, link.__cause__))
            waiting += link.exceptions if isinstance(link, BaseExceptionGroup) else ()


def is_checked_launch(error: BaseException) -> bool:
    """Whether `error` stopped a launch before any runtime saw it."""
    return isinstance(error, ValueError) and bool(_BAD_LAUNCH.search(str(error)))


def _is_memory_error(error: BaseException) -> bool:
    text = str(error)
    if _NO_FAULT.search(text):
        return False
    if any(base.__name__ == "KernelError" for base in type(error).__mro__):
        return getattr(error, "kind", "") not in _OTHER_KINDS
    return bool(_REPORTED.search(text)) or is_checked_launch(error)


def memory_error_in(
    error: BaseException, outer: BaseException | None = None
) -> BaseException | None:
    """The innermost report of an overrun, a race or a failed launch behind `error`, if any."""
    return next(filter(_is_memory_error, reversed(list(chain(error, outer)))), None)


def kind_of(fault: BaseException) -> str:
    """The kind of finding for an error that `memory_error_in` has picked out."""
    kind, first_line = getattr(fault, "kind", ""), str(fault).partition("\n")[0]
    if kind == "uninitialised" and "shared memory" not in first_line:
        return "uninitialised-output"
    return kind if kind == "index-overflow" else "memory-error"


def advice_for(fault: BaseException) -> Kind | None:
    """What to change, where the sanitizer's report says more than that."""
    kind, first_line = getattr(fault, "kind", ""), str(fault).partition("\n")[0]
    if re.match(r"\S+ in \S+: program ", first_line):
        return KERNEL_ADVICE.get(f"Triton {kind}")
    if kind == "race" and "__threadfence" in first_line:
        return KERNEL_ADVICE["fence"]
    if kind_of(fault) == "uninitialised-output":
        return None
    return KERNEL_ADVICE.get("launch" if is_checked_launch(fault) else kind)
