"""Give the interpreter a bfloat16 that computes and rounds as a GPU's does.

NumPy has no such type. The interpreter keeps its bits in integers, and then adds and multiplies
the integers. Here a bfloat16 value is a float32 whose low 16 bits are zero.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

_BUILDER = interpreter.interpreter_builder
_NAN_BITS = 0x7FC0


def _is_bfloat16(dtype: Any) -> bool:
    return getattr(dtype.scalar, "name", "") == "bf16"


def _bits(values: np.ndarray) -> np.ndarray:
    """Those of the nearest bfloat16, with ties going to the even one."""
    wide = values.astype(np.float32).view(np.uint32)
    nearest = (wide + (0x7FFF + ((wide >> 16) & 1))) >> 16
    return np.where(np.isnan(values), _NAN_BITS, nearest).astype(np.uint16)


def _from_bits(bits: np.ndarray) -> Any:
    return TensorHandle(
        (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32), tl.bfloat16
    )


def _as_bits(handle: Any) -> Any:
    return TensorHandle(_bits(handle.data), tl.uint16)


def _to_bits(pointers: Any) -> Any:
    return TensorHandle(pointers.data, tl.pointer_type(tl.uint16))


@contextlib.contextmanager
def true_bfloat16() -> Iterator[None]:
    numpy_dtype, has_room = interpreter._get_np_dtype, interpreter._validate_np_data_size
    load, store = _BUILDER.create_masked_load, _BUILDER.create_masked_store
    binary_op, bitcast, fabs = _BUILDER.binary_op, _BUILDER.create_bitcast, _BUILDER.create_fabs
    atomic = _BUILDER.create_atomic_rmw

    def new_load(pointers: Any, mask: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_bfloat16(pointers.get_element_ty()):
            return load(pointers, mask, other, *args, **kwargs)
        bits = None if other is None else _as_bits(other)
        return _from_bits(load(_to_bits(pointers), mask, bits, *args, **kwargs).data)

    def new_store(pointers: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_bfloat16(pointers.get_element_ty()):
            pointers, value = _to_bits(pointers), _as_bits(value)
        return store(pointers, value, *args, **kwargs)

    def new_atomic(operation: Any, pointers: Any, *args: Any) -> Any:
        if _is_bfloat16(pointers.get_element_ty()):
            raise NotImplementedError("atomics on bfloat16 are not supported in the interpreter")
        return atomic(operation, pointers, *args)

    def new_binary_op(lhs: Any, rhs: Any, op: Any) -> Any:
        result = binary_op(lhs, rhs, op)
        is_number = result.data.dtype.kind == "f"
        return _from_bits(_bits(result.data)) if is_number and _is_bfloat16(lhs.dtype) else result

    def new_bitcast(source: Any, dtype: Any) -> Any:
        if _is_bfloat16(source.dtype):
            source = _as_bits(source)
        return _from_bits(source.data) if _is_bfloat16(dtype) else bitcast(source, dtype)

    def new_fabs(x: Any) -> Any:
        return TensorHandle(np.abs(x.data), tl.bfloat16) if _is_bfloat16(x.dtype) else fabs(x)

    def through_float32(cast: Any, source: Any, dtype: Any, *args: Any) -> Any:
        if _is_bfloat16(source.dtype):
            source = TensorHandle(source.data, tl.float32)
        wanted = tl.float32 if _is_bfloat16(dtype) else dtype
        result = source if source.dtype.scalar == wanted.scalar else cast(source, wanted, *args)
        return _from_bits(_bits(result.data)) if _is_bfloat16(dtype) else result

    def new_numpy_dtype(dtype: Any) -> Any:
        return np.dtype(np.float32) if _is_bfloat16(dtype) else numpy_dtype(dtype)

    def new_has_room(data: np.ndarray, dtype: Any) -> bool:
        return has_room(data, tl.float32 if _is_bfloat16(dtype) else dtype)

    operations = {
        "create_masked_load": new_load,
        "create_masked_store": new_store,
        "create_atomic_rmw": new_atomic,
        "binary_op": new_binary_op,
        "create_bitcast": new_bitcast,
        "create_fabs": new_fabs,
        "cast_impl": functools.partial(through_float32, _BUILDER.cast_impl),
        "create_fp_to_fp": functools.partial(through_float32, _BUILDER.create_fp_to_fp),
        "get_bf16": lambda value: _from_bits(_bits(np.array([value]))),
    }
    types = mock.patch.multiple(
        interpreter, _get_np_dtype=new_numpy_dtype, _validate_np_data_size=new_has_room
    )
    with mock.patch.dict(vars(_BUILDER), operations), types:
        yield
