"""What `auto` weighs on a CPU: the size of the work, and whether the `cpp` kernels can do it."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from tutorial_ops.operators import cpu_kernels
from tutorial_ops.operators.tracing import PLAIN
from tutorial_ops.toolchain import vectorised

# With fewer elements, a kernel saves little more time than its autograd Function costs.
LARGE = 2**17

_given_up = False


def runs_eagerly_on_cpu(tensor: Tensor) -> bool:
    """Whether this is an ordinary CPU tensor, and nothing is tracing or watching the calls on it.

    Whatever records PyTorch's calls would miss a kernel that is called by address, and would take
    a choice made by size or by value for the only one.
    """
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in PLAIN
        and tensor.is_cpu
        and torch._C._has_storage(tensor)
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._is_tracing()
    )


def kernels_can_take(source: Path, input: Tensor, *parameters: Tensor | None) -> bool:
    """Build the kernels, if they would be vectorised. A failure warns, and is the last try."""
    global _given_up
    if _given_up or vectorised.instruction_set() == "DEFAULT":
        return False
    if not all(tensor is None or runs_eagerly_on_cpu(tensor) for tensor in parameters):
        return False
    try:
        cpu_kernels.library(source, input.dtype)
    except (RuntimeError, OSError) as error:
        _given_up = True
        warnings.warn(
            f"backend='auto' will use PyTorch's own kernels, which are slower here. {error}",
            stacklevel=2,
        )
    return not _given_up
