"""Build a learner's CUDA source with the sanitizer, and refuse what only a GPU would show."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ....emulator.scanner import code_only, normalise, partner
from ....toolchain import BuildError, Kernel, KernelError, Trace, load_kernels
from ....toolchain.arguments import Shape
from ....toolchain.build_errors import quote
from ...trial import Wrong, explaining
from ..cpp.answers import finished_code
from ..cpp.python_habits import require_no_python_habits
from .unset_variables import Unset, find_unset, with_values

_FIXED_SIZE = (
    "In a kernel, an array's size has to be a constant such as 32. If the length can be anything, "
    "use each value as you load it, and keep no array."
)


class SanitizedSource:
    """A learner's torch-free CUDA source, built with the sanitizer."""

    def __init__(self, answer: Any) -> None:
        finished_code(answer, "CUDA")
        self.source = normalise(answer)
        with explaining({"variable length array": "{error}\n\n" + _FIXED_SIZE}, BuildError):
            self._kernels = load_kernels(answer, sanitize=True)
        require_no_python_habits(answer)
        _require_conversions_for_any_type(self.source)

    def kernel(self, name: str) -> Kernel:
        """The kernel that the exercise asks for, as in "scale" or "scale<float>"."""
        try:
            return _CheckedKernel(self._kernels[name], self.source)
        except KeyError as error:
            raise Wrong(f"{error.args[0]} Keep the signature that you were given.") from None


def _require_conversions_for_any_type(source: str) -> None:
    """`__half2float(x[i])` compiles when `x` holds floats too, and rounds them to float16."""
    code = code_only(source)
    if re.search(r"if\s+constexpr|is_same|sizeof|template\s*<\s*>", code):
        return  # it may treat each type in its own way
    for kernel in re.finditer(r"template\s*<\s*\w+\s+(\w+)\s*>\s*__global__[^;{]*\{", code):
        body = code[kernel.end() : partner(code, kernel.end() - 1)]
        for name in re.findall(rf"\b{kernel[1]}\s*\*\s*(?:__restrict__\s+)?(\w+)", kernel[0]):
            load = rf"(__(?:half|bfloat16)2float)\(\s*{name}\["
            store = rf"\b{name}\[[^;=]*\]\s*=\s*(__float2(?:half|bfloat16)\w*)"
            if used := re.search(f"{load}|{store}", body):
                line = code.count("\n", 0, kernel.end() + used.start()) + 1
                raise Wrong(
                    f"`{used[1] or used[2]}` is for one 16-bit type. When `{kernel[1]}` is "
                    "`float`, it rounds the value to 16 bits.\n"
                    f"{quote({'source': source}, 'source', line)}\n"
                    f"Load with `float(...)` and store with `{kernel[1]}(...)`. Both fit any type."
                )


class _CheckedKernel(Kernel):
    """Before each launch, makes sure that the result depends on no variable that was never set."""

    def __init__(self, kernel: Kernel, source: str) -> None:
        super().__init__(kernel._program, kernel.name)
        self._source, self._unset = source, find_unset(source)
        self._load = functools.cache(load_kernels)

    def _launch(self, shape: Shape, *args: object) -> None:
        self._require_set_variables(shape, args)
        super()._launch(shape, *args)

    def _trace(self, shape: Shape, *args: object) -> Trace:
        self._require_set_variables(shape, args)
        return super()._trace(shape, *args)

    def _require_set_variables(self, shape: Shape, args: Sequence[object]) -> None:
        def outcome(*huge: Unset) -> object:
            source = with_values(self._source, self._unset, huge=huge)
            try:
                trace = self._load(source, sanitize=True)[self.name]._trace(shape, *args)
            except KernelError as error:
                return error.kind
            return [t.double().numpy().tobytes() for t in trace.tensors.values()]

        if not self._unset or outcome(*self._unset) == (from_zero := outcome()):
            return
        variable = next((v for v in self._unset if outcome(v) != from_zero), self._unset[0])
        raise Wrong(
            f"The result depends on `{variable.name}` before anything is stored in it.\n"
            f"{quote({'source': self._source}, 'source', variable.line)}\n"
            "A local variable in C++ does not start at 0, and can hold any value at first. Give it "
            "a value where you declare it."
        )


def require_float_arithmetic(result: Tensor, exact: Tensor) -> None:
    """Refuse a float16 `result` of some hundreds of elements that was rounded more than once.

    In float, nearly every element comes to the float16 that is nearest to `exact`. After one more
    rounding to float16 on the way, about a quarter do not.
    """
    share = float((result != exact.to(result)).float().mean())
    if share > 0.08:
        raise Wrong(
            f"It is close, but {share:.0%} of the results are not the nearest float16, so "
            "some step loses precision. The product of two `T`s is a `T`: convert each value with "
            "`float(...)` as you load it, and round only what you store."
        )
