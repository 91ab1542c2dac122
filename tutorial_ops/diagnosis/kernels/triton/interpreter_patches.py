"""Make Triton's interpreter take a kernel as the compiler does, for the length of one launch.

This works in a process that compiles its kernels too, so a kernel can be tried here before it goes
to a GPU. Importing this file imports Triton.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter

from ....isolation.locations import locate
from ....toolchain import KernelError
from ....toolchain.triton_3_6_patch import patch_triton_3_6

# The interpreter cannot run libdevice. For these, PyTorch's function of the same name stands in.
_LIBDEVICE = (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "copysign", "cos"),
    *("cosh", "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "floor", "fmod", "hypot", "lgamma"),
    *("log", "log10", "log1p", "log2", "pow", "rsqrt", "sin", "sinh", "sqrt", "tan", "tanh"),
    "trunc",
)
# For these it has another name.
_IN_TORCH = {name: name for name in _LIBDEVICE} | {
    "div_rn": "div",
    "fast_dividef": "div",
    "fast_expf": "exp",
    "fast_logf": "log",
    "nearbyint": "round",
    "rint": "round",
}
_OPERATORS = "add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"

_interpreted = functools.cache(interpreter.InterpretedFunction)


def scalar(value: float, dtype: Any) -> Any:
    data = np.array([value], dtype=interpreter._get_np_dtype(dtype))
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def _truth(block: Any) -> bool:
    """The interpreter calls every block true, and relies on that itself. A kernel may not."""
    if block.handle.data.size == 1:
        return bool(block.handle.data.item())
    # By file, since the interpreter lends its own `__name__` to globals that have none.
    if Path(sys._getframe(1).f_code.co_filename).is_relative_to(Path(triton.__file__).parent):
        return True
    raise KernelError("A whole tile is used as one True or False.", "block-as-condition")


def _range(*bounds: Any, step: Any = None, **compiler_options: Any) -> Iterable[Any]:
    """A compiled loop counts in the widest dtype of its bounds, and not in Python's integers."""
    if step is not None:
        bounds = (0, *bounds, step)[-3:]
    dtypes = [bound.dtype for bound in bounds if isinstance(bound, tl.tensor)]
    if not dtypes:
        return range(*bounds)
    return (scalar(i, tl.int64 if tl.int64 in dtypes else tl.int32) for i in range(*bounds))


def _lane_by_lane(builtin: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The compiler reads Python's `min` as `tl.minimum`, and `max` likewise."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, tl.tensor) for arg in args):
            return functools.reduce(getattr(tl, name), args)
        return builtin(*args, **kwargs)

    return function


def _keeping_blocks(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`CONSTANT * block` is a block. The interpreter would wrap it up as another constant."""

    def method(constant: Any, other: Any) -> Any:
        result = operator(constant, other)
        return result.value if isinstance(other, tl.tensor) else result

    return method


def _multiple_of(block: Any, values: Any) -> Any:
    """The compiler believes this promise. The interpreter ignores it."""
    if isinstance(block, tl.tensor):
        first, factor = int(block.handle.data.flat[0]), int(np.min(values))
        if first % factor:
            message = f"`tl.multiple_of` promises a multiple of {factor}, and is given {first}."
            raise KernelError(message, "false-promise")
    return block


def _from_torch(name: str) -> Callable[..., Any]:
    def function(x: Any, *others: Any) -> Any:
        if x.dtype not in (tl.float32, tl.float64):
            raise KernelError(f"`libdevice.{name}` is given {x.dtype}.", "dtype")
        data = (value.handle.data if isinstance(value, tl.tensor) else value for value in others)
        result = getattr(torch, _IN_TORCH[name])(*map(torch.tensor, (x.handle.data, *data)))
        return tl.tensor(interpreter.TensorHandle(result.numpy(), x.dtype), x.type)

    return function


@contextlib.contextmanager
def _replacing_globals(namespace: dict[str, Any], stand_ins: Mapping[int, Any]) -> Iterator[None]:
    """`mock.patch.dict` would also take back the names that the interpreter adds, and needs."""
    before = {name: value for name, value in namespace.items() if id(value) in stand_ins}
    builtins = {
        "range": _range,
        "min": _lane_by_lane(min, "minimum"),
        "max": _lane_by_lane(max, "maximum"),
    }
    added = {name: function for name, function in builtins.items() if name not in namespace}
    namespace.update({name: stand_ins[id(value)] for name, value in before.items()} | added)
    try:
        yield
    finally:
        for name in added:
            del namespace[name]
        namespace.update(before)


@contextlib.contextmanager
def _patched() -> Iterator[None]:
    patch_triton_3_6()
    patch_language, convert, seen = interpreter._patch_lang, interpreter._implicit_cvt, set()
    functions: dict[str, Any] = {name: _from_torch(name) for name in _IN_TORCH}
    libraries = libdevice, cuda_libdevice
    stand_ins = {id(getattr(lib, name)): functions[name] for lib in libraries for name in functions}
    methods: dict[str, Any] = {
        f"__{op}__": _keeping_blocks(getattr(tl.constexpr, f"__{op}__")) for op in _OPERATORS
    }

    def patch_once(function: Any) -> Any:
        if id(function.__globals__) not in seen:
            seen.add(id(function.__globals__))
            scope = patch_language(function)
            # The interpreter leaves some of its patches behind, and they would break the compiler.
            stack.callback(scope.restore)
            scope.set_attr(tl.tensor, "__bool__", _truth)
            scope.set_attr(tl, "range", _range)
            scope.set_attr(tl, "multiple_of", _multiple_of)
            stack.enter_context(_replacing_globals(function.__globals__, stand_ins))
        return interpreter._LangPatchScope()  # empty, so that we alone undo them, and in order

    def as_compiled(argument: Any) -> Any:
        if isinstance(argument, float):
            return scalar(argument, tl.float32)
        if isinstance(argument, int) and argument >= 2**31:
            return scalar(argument, tl.int64)
        return convert(argument)

    def call(helper: Any, *args: Any, **kwargs: Any) -> Any:
        return _interpreted(helper.fn)(*args, **kwargs)

    def as_method(helper: Any, block: Any, owner: type) -> Any:
        """`x.sum(0)` finds `tl.sum` on the class, and only the compiler would pass it `x`."""
        return helper if block is None else functools.partial(helper, block)

    with (
        mock.patch.multiple(interpreter, _patch_lang=patch_once, _implicit_cvt=as_compiled),
        mock.patch.multiple(tl.constexpr, **methods),
        mock.patch.dict(vars(libdevice), functions),
        mock.patch.dict(vars(cuda_libdevice), functions),
        mock.patch.object(triton.JITFunction, "__call__", call),
        mock.patch.object(triton.JITFunction, "__get__", as_method, create=True),
        np.errstate(all="ignore"),  # a GPU overflows without a warning
        contextlib.ExitStack() as stack,
    ):
        yield


def _unwrapped(error: BaseException) -> KernelError:
    """The interpreter wraps an error once for each function that it passes through."""
    where = locate(error)
    while isinstance(error, interpreter.InterpreterError) and error.__cause__:
        error = error.__cause__
        where = locate(error) or where
    if isinstance(error, KernelError):
        message, kind = str(error), error.kind
    else:
        message = f"{type(error).__name__}: {error}"
        kind = "dtype" if "Expected dtype" in message else "raised"
    return KernelError(f"{message}\nThat is at {where}" if where else message, kind)


def run_interpreted(
    kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any], **operations: Any
) -> None:
    """Launch `kernel[grid](**arguments)`, with `operations` in place of the interpreter's own.

    A fault raises `KernelError`, with the line.
    """
    try:
        with _patched(), mock.patch.multiple(interpreter.interpreter_builder, **operations):
            function = _interpreted(kernel.fn)
            interpreter.GridExecutor(function.rewrite(), function.arg_names, grid)(**arguments)
    except interpreter.InterpreterError as wrapped:
        raise _unwrapped(wrapped) from None
