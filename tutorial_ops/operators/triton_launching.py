"""What every `triton` backend needs in order to launch the kernels in its `triton_kernels.py`."""

import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tutorial_ops.operators import triton_support

# The interpreter keeps the running program's number in a global.
_one_at_a_time = threading.Lock()


def launch(
    module: str,
    name: str,
    grid: tuple[int, ...],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    *numbers: float,
    **options: Any,
) -> None:
    """Run `name[grid](*inputs, *outputs, *numbers, **options)`, a kernel of `module`.

    The inputs and outputs are dense tensors or None. The first is a tensor, and gives the device.
    """
    first = inputs[0]
    triton_support.require(first.device)
    kernel = getattr(importlib.import_module(module), name)[grid]
    if triton_support.interpreting():
        return _interpret(kernel, inputs, outputs, numbers, options)
    try:
        # Triton launches on the current device and its current stream, wherever the tensors are.
        with torch.cuda.device(first.device):
            kernel(*inputs, *outputs, *numbers, **options)
    except Exception as error:
        raise triton_support.refusal(first.device, first.dtype, error) from error


def _interpret(
    kernel: Callable[..., None],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    numbers: Sequence[float],
    options: dict[str, Any],
) -> None:
    """Run on the interpreter, and get what a GPU would."""
    import triton.language as tl

    # The interpreter cuts bfloat16 short where a GPU rounds. The kernels compute in float32 anyway,
    # so they are given that, and PyTorch does the rounding.
    wide_inputs, wide_outputs = [*map(_widened, inputs)], [*map(_widened, outputs)]
    # With NumPy 2.4, the interpreter of Triton 3.6 can loop up to a constant but not an argument.
    scalars = [tl.constexpr(number) if isinstance(number, int) else number for number in numbers]
    with _one_at_a_time, np.errstate(all="ignore"):  # a GPU overflows without a warning
        kernel(*wide_inputs, *wide_outputs, *scalars, **options)
    for output, wide in zip(outputs, wide_outputs, strict=True):
        if wide is not output:
            output.copy_(wide)


def _widened(tensor: Tensor | None) -> Tensor | None:
    return tensor.float() if tensor is not None and tensor.dtype == torch.bfloat16 else tensor
