"""Stop a Triton kernel that computes in too few bits. Importing this file imports Triton."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from ....diagnosis.kernels.triton.interpreter_patches import run_interpreted, scalar
from ....toolchain import KernelError

_BUILDER = interpreter.interpreter_builder
_RESULTS = {
    np.add: "sum",
    np.subtract: "difference",
    np.multiply: "product",
    np.left_shift: "shift",
}


def _require_exact(what: str, result: np.ndarray, exact: np.ndarray) -> None:
    wrong = (result != exact) & np.isfinite(exact)
    if not wrong.any():
        return
    got, right = result[wrong][0].item(), exact[wrong][0].item()
    if result.dtype.kind == "f":
        raise KernelError(f"A {what} is taken in float16: {right:.7g} becomes {got:.7g}.", "half")
    raise KernelError(
        f"A {what} wraps round in {result.dtype}: {right:,} becomes {got:,}.", "wraps"
    )


@contextlib.contextmanager
def _watching(wide: type, *narrow: type) -> Iterator[None]:
    """Repeat in the dtype `wide` each operation whose result has one of the `narrow` dtypes."""
    binary_op = _BUILDER.binary_op

    def checked(lhs: Any, rhs: Any, op: Any) -> Any:
        result = binary_op(lhs, rhs, op)
        if op in _RESULTS and result.data.dtype in narrow:
            exact = op(lhs.data.astype(wide), rhs.data.astype(wide))
            _require_exact(_RESULTS[op], result.data, exact)
        return result

    with mock.patch.object(_BUILDER, "binary_op", checked):
        yield


@contextlib.contextmanager
def refusing_low_precision() -> Iterator[None]:
    """Raise `KernelError` at a sum or a product that is rounded to float16, or to TF32."""
    reduce, dot = interpreter.ReduceOps.sum, _BUILDER.create_dot

    def checked_sum(reduction: Any, block: Any) -> Any:
        result, data = reduce(reduction, block), block.handle.data
        if data.dtype == np.float16:
            exact = data.sum(reduction.axis, dtype=np.float32)
            _require_exact("sum", result.handle.data.ravel(), exact.ravel())
        return result

    def checked_dot(a: Any, b: Any, total: Any, precision: Any, *args: Any) -> Any:
        if a.data.dtype == np.float32 and precision.name == "TF32":
            raise KernelError("On a GPU, `tl.dot` rounds float32 to about three digits.", "tf32")
        return dot(a, b, total, precision, *args)

    def fma(x: Any, y: Any, z: Any) -> Any:
        return _BUILDER.create_fadd(_BUILDER.create_fmul(x, y), z)

    with (
        _watching(np.float32, np.float16),
        mock.patch.object(interpreter.ReduceOps, "sum", checked_sum),
        mock.patch.multiple(_BUILDER, create_dot=checked_dot, create_fma=fma),
    ):
        yield


def run_last_program(kernel: Any, programs: int, arguments: Mapping[str, Any]) -> None:
    """Raise `KernelError` if an integer wraps round in the last program of a launch.

    Every load gives ones and no store happens. So the sizes among `arguments` can describe tensors
    of many gigabytes, while the tensors only supply their dtypes.
    """
    cast = _BUILDER.create_int_cast

    def checked_cast(source: Any, *args: Any) -> Any:
        result = cast(source, *args)
        _require_exact("conversion", result.data, source.data)
        return result

    def ones(pointers: Any, *args: Any, **kwargs: Any) -> Any:
        one = scalar(1, pointers.get_element_ty()).handle
        return _BUILDER.create_broadcast(one, pointers.data.shape)

    with _watching(np.int64, np.int32, np.uint32):
        run_interpreted(
            kernel,
            (1,),
            arguments,
            create_get_program_id=lambda axis: scalar(0 if axis else programs - 1, tl.int32).handle,
            create_get_num_programs=lambda axis: scalar(1 if axis else programs, tl.int32).handle,
            create_int_cast=checked_cast,
            create_masked_load=ones,
            create_masked_store=lambda *args, **kwargs: None,
            create_atomic_rmw=lambda operation, pointers, *args: ones(pointers),
            create_atomic_cas=ones,
        )
