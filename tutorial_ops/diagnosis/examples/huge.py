"""Tensors that span more than 2**31 elements, of which only a few are ever given memory."""

import contextlib
import math
import mmap
from collections.abc import Iterator

import torch
from torch import Tensor

from ..tensors import NEVER_COPIED

_MAP_NORESERVE = 0x4000  # Linux's. Python names it only from 3.13.
_ALIGNED = 256  # elements


@contextlib.contextmanager
def _untouched(count: int, dtype: torch.dtype) -> Iterator[Tensor]:
    """`count` zeros. Shared memory, unlike the heap, is not counted against the child's limit."""
    flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    memory = torch.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags), dtype=dtype)
    NEVER_COPIED.add(memory.data_ptr())
    try:
        yield memory
    finally:
        NEVER_COPIED.remove(memory.data_ptr())


@contextlib.contextmanager
def with_rows_far_apart(tensor: Tensor) -> Iterator[Tensor]:
    """A view with these values, whose last row begins 2**32 elements after its first.

    The step from row to row fits into 32 bits, so it takes four rows to get so far.
    """
    *leading, width = tensor.shape
    rows = math.prod(leading)
    pitch = min(2**32 // max(rows - 1, 1) // _ALIGNED + 1, 2**31 // _ALIGNED - 1) * _ALIGNED
    with _untouched((rows - 1) * pitch + width, tensor.dtype) as memory:
        yield memory.as_strided((rows, width), (pitch, 1)).view(tensor.shape).copy_(tensor)


@contextlib.contextmanager
def after_rows_of_zeros(tensor: Tensor, rows: int) -> Iterator[Tensor]:
    """A dense tensor with `rows` more rows, whose last ones are `tensor`."""
    shape = rows + len(tensor), *tensor.shape[1:]
    with _untouched(math.prod(shape), tensor.dtype) as memory:
        memory.view(shape)[rows:] = tensor
        yield memory.view(shape)
