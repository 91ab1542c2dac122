"""Say in plain words what PyTorch's commonest errors mean for someone writing an operator."""

import re
import textwrap

from ..isolation.locations import locate
from .memory_errors import memory_error_in

_MEANINGS = {
    r"incorrect number of gradients": (
        "`backward` returns one value for each argument of `forward`, in the same order, with None "
        "for those that need no gradient."
    ),
    r"returned an invalid gradient at index (\d+)": (
        "Each gradient has the shape of its argument. Check the order of the returned values, and "
        "the transposes and sums that make number {0} (counting from 0)."
    ),
    r"gradient different than None at position": (
        "`backward` returns None for an argument that is not a tensor."
    ),
    r"backward\(\) takes \d+ positional arguments? but": (
        "`backward` receives one gradient for each output of `forward`, integer outputs included."
    ),
    r"modified by an inplace operation": (
        "A tensor that backward needs was overwritten after it was saved. Use the out-of-place "
        "form of the operation that changes it."
    ),
    r"leaf Variable that requires grad.* in-place": (
        "This changes the caller's tensor in place. Use the out-of-place form."
    ),
    r"view size is not compatible": (
        "`view` needs suitable strides, and neither inputs nor incoming gradients promise them. "
        "`reshape` copies when it has to."
    ),
    r"Can't call numpy\(\) on Tensor that requires grad|can't convert \S+ device type tensor": (
        "NumPy was handed a tensor. It records nothing for autograd and cannot read a GPU's "
        "memory, so keep the arithmetic in torch."
    ),
    r"(?i)expected all tensors (?:to be )?on the same device|not on the expected device": (
        "A new tensor starts on the CPU. Make it with `device=x.device`."
    ),
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|'aten::empty.* the 'CUDA' backend": (
        'This asks for `"cuda"`, so it cannot run without a GPU. Use the device of the input, as '
        "in `device=x.device`."
    ),
    r"unsupported operand type.*numpy\.ndarray|Concatenation operation is not impl": (
        "A NumPy array met a tensor in an arithmetic operation. Turn the array into a tensor first."
    ),
    r"save_for_backward can only save variables": (
        "`save_for_backward` is for tensors. Keep numbers and shapes as attributes of `ctx`."
    ),
}


# Errors that PyTorch raises by the way, as against an operator's own refusal of an input.
_ACCIDENTS = {
    "layout": r"view size is not compatible",
    "shape": (
        r"must match the (?:existing )?size|is invalid for input of size|Dimension out of range"
        r"|shapes cannot be multiplied|too many indices|0-d(?:im)? tensor|expects? .*dimension"
    ),
    "dtype": (
        r"(?i)expected scalar type|same dtype|same scalar type|dtypes? (?:to )?match"
        r"|and (?:weight|bias) type|unsupported ScalarType|expected dtype|Found dtype"
    ),
}


def is_accident(error: BaseException, about: str) -> bool:
    """Whether `error` is a stumble over a "layout", "shape" or "dtype", and no refusal."""
    return bool(re.search(_ACCIDENTS[about], str(error)))


def is_refusal(error: BaseException) -> bool:
    """Whether `error`, raised in backward, says that this case is knowingly not supported."""
    return isinstance(error, NotImplementedError | MemoryError) or bool(
        re.search(
            r"not (?:yet )?(?:implemented|supported)|allocate memory|out of memory", str(error)
        )
    )


def says_no_backward(error: BaseException) -> bool:
    """Whether `error`, raised in backward, says that nobody wrote one."""
    if re.search(r"no autograd formula was registered|derivative for (?!aten::)\w+::", str(error)):
        return True
    # PyTorch raises this type too, when a backward meets a device or a dtype that it lacks.
    by_the_way = re.search(r"Could not run|not implemented for", str(error))
    return isinstance(error, NotImplementedError) and not by_the_way


def in_brief(error: BaseException) -> str:
    first_line = (str(error).strip().splitlines() or [""])[0]
    return f"{type(error).__name__}: {textwrap.shorten(first_line, 90, placeholder='...')}"


def declined(error: BaseException, what: str) -> str:
    """Why a trial is skipped, if the operator raised `error` on `what`."""
    return f"it {'fails on' if memory_error_in(error) else 'refuses'} {what} ({in_brief(error)})"


def explain_exception(error: BaseException) -> str:
    """`error`, the user's line that raised it, and what it usually means."""
    parts = [f"{type(error).__name__}: {error}".strip()]
    if (where := locate(error)) and where not in parts[0]:
        parts.append(f"Raised at {where}")
    for pattern, meaning in _MEANINGS.items():
        if found := re.search(pattern, str(error)):
            parts.append(meaning.format(*found.groups()))
            break
    return "\n".join(parts)
