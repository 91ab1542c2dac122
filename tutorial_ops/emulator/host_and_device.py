"""Refuse device code that uses what only the host has, and the reverse, as nvcc does.

To a C++ compiler `__device__` means nothing, so this goes by names. Where a name might mean
something else, such as an overload from a header, it lets the code through.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from tutorial_ops.emulator.scanner import Declared, Edit, outline, refusal, without_directives

_CONTAINERS = r"vector|deque|list|(?:unordered_)?(?:map|set)|valarray|function|atomic"
_ALGORITHMS = (
    r"swap|(?:stable_|partial_)?sort|nth_element|accumulate|(?:transform_)?reduce|inner_product"
    r"|partial_sum|iota|fill(?:_n)?|copy(?:_n)?|transform|for_each|reverse|find|count"
)
_FROM_THE_LIBRARY = {
    rf"std::(?:{_CONTAINERS}|string)\b": "Use plain variables, or an array of a fixed size",
    r"std::(?:cout|cerr)\b": "Use printf",
    r"(?:std::|(?<![\w.>:]))(?:rand|srand|exit|abort|div)(?=\s*\()": "Do without it",
    r"\bEMULATOR_(?:EXIT|ABORT)\b": "Do without it",  # what translate_host makes of the two
    r"\b(?:throw|try|TORCH_CHECK)\b": "Check in the launcher, or use assert",
    r"\bcuda(?:Malloc|Free|Memcpy|Memset|DeviceSynchronize)\b": "Call it from the launcher",
    r"\b(?:at|torch)::Tensor\b": "Pass the kernel a pointer and the sizes",
}
_INTRINSIC = re.compile(
    r"(?<![\w.>:])(__sync(?:threads\w*|warp)|__threadfence\w*|__(?:shfl\w*|ballot|any|all)_sync"
    r"|atomic(?:Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)|__(?:exp|log|sin|cos|pow|fdivide)f"
    r"|__ldg|__popc|__clz|__ffs|__float_as_u?int|__u?int_as_float)\s*\("
)
_MATHS = {*dir(math), "min", "max", "abs", "fmin", "fmax", "rsqrt", "round", "fma"}
_TYPE = r"(?:\b(?:float|double|int|long|short|char|bool|unsigned|auto|const|\w+_t|[A-Z]\w*)|\w>)"
_WORD_BEFORE = r"\b(?!return\b|else\b|case\b|do\b)\w+\s+"


def refusals(source: str) -> Iterator[Edit]:
    code = without_directives(source)
    declared = outline(code)
    macros = set(re.findall(r"#\s*define\s+(\w+)", source))
    sides = {item: _side(item, code, macros) for item in declared}
    host, device = (_only_on(side, sides) for side in ("host", "device"))
    kernels = " ".join(code[f.body : f.end] for f in declared if sides[f] in ("device", "kernel"))
    for annotation in re.finditer(
        r"\]\s*(?:__host__\s+)?(__device__)\s*(?:__host__\s*)?[({]", code
    ):
        yield Edit(annotation.start(1), annotation.start(1), "EMULATOR_DEVICE_LAMBDA ")
    for item, side in sides.items():
        if side == "kernel" and (fault := _wrong_with_kernel(item)):
            yield Edit(item.start, item.start, refusal(fault) + " ")
        text = code[item.body : item.end]
        # nvcc judges a `__host__ __device__` function as device code once a kernel calls it.
        is_called = side == "both" and re.search(rf"\b{re.escape(item.name)}\s*[(<]", kernels)
        if not item.is_function:
            is_constant = side == "device" or "constexpr" in item.specifiers
            found = _maths_in_constant(text) if is_constant else iter(())
        elif side in ("device", "kernel") or is_called:
            found = _in_device_code(item, code, host)
            if re.search(r"\w[\s*]+\w+\s*\[[^;]*;", text):  # it may declare an array
                yield Edit(item.body + 1, item.body + 1, " EMULATOR_BEGIN_DEVICE_CODE ")
                yield Edit(item.end, item.end, " EMULATOR_END_DEVICE_CODE ")
        elif side == "host" and "__device__" not in text:
            reason = "is a __device__ function, so host code cannot call it"
            found = _calls(item, code, device, reason)
            if not re.search(r"__CUDA_ARCH__|\]\s*[A-Z_]{3,}", source[item.body : item.end]):
                found = itertools.chain(
                    found, _intrinsics(text, {d.name for d in declared} | macros)
                )
        else:
            continue
        for offset, reason in found:
            yield Edit(item.body + offset, item.body + offset, reason + " ")


def _side(item: Declared, code: str, macros: set[str]) -> str:
    """One of "host", "device", "kernel" and "both", or "unknown" where a macro may say."""
    words = set(re.findall(r"\w+", item.specifiers))
    if words & macros or any(re.fullmatch(r"_*[A-Z][A-Z\d_]{2,}", w) for w in {*words, item.name}):
        return "unknown"
    if "__global__" in words:
        return "kernel"
    if words & {"__device__", "__constant__", "__managed__", "__shared__"}:
        return "both" if "__host__" in words else "device"
    is_default = re.search(r"=\s*default", code[item.start : item.body])
    return "both" if item.is_function and ("constexpr" in words or is_default) else "host"


def _wrong_with_kernel(kernel: Declared) -> str | None:
    words = set(re.findall(r"\w+", kernel.specifiers))
    if words & {"__device__", "__host__"}:
        return "a __global__ function cannot also be __device__ or __host__"
    if kernel.owner and "friend" not in words:
        return "a kernel cannot be a member of a class"
    if (
        "void" not in words
        and "<" not in kernel.specifiers
        and words & {"int", "float", "double", "bool"}
    ):
        return "a kernel returns void. Store its result through a pointer"
    return None


def _intrinsics(body: str, own: set[str]) -> Iterator[tuple[int, str]]:
    for call in _INTRINSIC.finditer(body):
        if call[1] not in own:
            reason = f"only device code can call {call[1]}. Write __device__ before this function"
            yield call.start(), refusal(reason)


def _only_on(side: str, sides: dict[Declared, str]) -> list[Declared]:
    others = {item.name for item in sides if sides[item] != side}
    return [item for item in sides if item.name not in others]


def _in_device_code(
    function: Declared, code: str, host: Sequence[Declared]
) -> Iterator[tuple[int, str]]:
    """Where in the function's body each fault is, and its refusal."""
    body = code[function.body : function.end]
    reason = "is a host function, so a kernel cannot call it. Write __device__ before it"
    yield from _calls(function, code, host, reason)
    for variable in host:
        if variable.is_function or variable.name not in body:
            continue
        if not _hidden(variable.name, function, code):
            yield from _host_variable(variable, code, body)

    library = dict(_FROM_THE_LIBRARY)
    if re.search(r"\busing\s+namespace\s+std\b", code):
        library[rf"(?<![\w.>:])(?:{_CONTAINERS})(?=<)"] = next(iter(library.values()))
    for pattern, remedy in library.items():
        for use in re.finditer(pattern, body):
            if not re.search(rf"{_TYPE}\s+{use[0]}\b", code):  # the source's own
                name = re.sub(r"EMULATOR_(\w+)", lambda macro: macro[1].lower(), use[0])
                yield use.start(), refusal(f"{name} cannot be used in a kernel. {remedy}")
    for use in re.finditer(rf"\bstd::(?:{_ALGORITHMS})(?=\s*[(<])", body):
        reason = f"{use[0]} cannot be used in a kernel. Write its steps out"
        yield use.start(), f'EMULATOR_REFUSE_BEFORE_CXX20("{reason}")'
    for constant in re.finditer(r"\b(?:constexpr|static)\b[^;={]*(=[^;{]*);", body):
        for offset, reason in _maths_in_constant(constant[1]):
            yield constant.start(1) + offset, reason


def _calls(
    function: Declared, code: str, callees: Sequence[Declared], reason: str
) -> Iterator[tuple[int, str]]:
    whole, body = code[function.start : function.end], code[function.body : function.end]
    for callee in callees:
        name = re.escape(callee.name)
        if (
            not callee.is_function
            or callee.name not in body
            or {callee.name, callee.name.removesuffix("f")} & _MATHS
            or re.search(r"\bTensor\b|<<<", code[callee.start : callee.end])
        ):
            continue  # it may be an overload of a function that CUDA or a header has
        if callee.name == callee.owner:
            pattern = rf"\b{name}(?:<[^;()]*>)?(?:\s+\w+\s*[;({{]|\s*[({{])"
        elif callee.owner and re.search(rf"\b{callee.owner}\b", whole):
            pattern = rf"(?<=[.>:]){name}\s*\("
        elif callee.owner in ("", function.owner) and not _hidden(callee.name, function, code):
            scopes = "|".join(re.findall(r"\bnamespace\s+(\w+)\s*\{", code))
            pattern = rf"(?<![\w.:])(?<!->)(?:(?:{scopes})::)?{name}\s*(?:<[^;()]*>\s*)?\("
        else:
            continue
        for call in re.finditer(pattern, body):
            subject = f"a member of {name}" if callee.name == callee.owner else callee.name
            yield call.start(), refusal(f"{subject} {reason}")


def _hidden(name: str, function: Declared, code: str) -> bool:
    """Whether a parameter, a local variable or a member of the function's struct has this name."""
    name = re.escape(name)
    declaration = (
        rf"(?:{_WORD_BEFORE}|{_TYPE}[\s*&]+|{_TYPE}\s[^;(){{}}]*,\s*){name}\s*[=,;)\[:({{]"
        rf"|,\s*{name}\s*=(?!=)|\bauto[\s&]*\[[^\]]*\b{name}\b"
    )
    if re.search(declaration, code[function.start : function.end]):
        return True
    return bool(function.owner) and len(re.findall(declaration, code)) > 1


def _host_variable(variable: Declared, code: str, body: str) -> Iterator[tuple[int, str]]:
    """A kernel can use the value of a constant number from the host, and nothing else."""
    name = variable.name
    use = rf"(?<![\w.:])(?<!->)(?<!sizeof\()(?<!sizeof ){name}\b"
    if not re.search(r"\bconst(?:expr)?\b", variable.specifiers):
        problem = "Pass it as an argument, or make it constexpr"
    elif "[" in code[variable.start : variable.body]:
        use += r"(?!\[\w+\]\s*[>\]])"  # in a type, only its value is needed
        problem = "Write __constant__ before the array, or move it into the kernel"
    elif any(_maths_in_constant(code[variable.body : variable.end])):
        problem = "Its value is computed when the program starts. Write the number out"
    else:
        use = rf"\bstd::(?:min|max|clamp)\((?:[^;()]*,)?\s*{name}\s*[,)]"
        use += rf"|\bstd::(?:min|max|clamp)\([^;(),]*\([^;()]*\)\s*,\s*{name}\s*[,)]"
        problem = "The std function takes its address. Use fminf and fmaxf, or plain min and max"
    for found in re.finditer(use, body):
        reason = f"{name} is a host variable, which a kernel cannot reach. {problem}"
        yield found.start(), refusal(reason)


def _maths_in_constant(initialiser: str) -> Iterator[tuple[int, str]]:
    """g++ works out `sqrtf(2)` while it compiles, and nvcc does not."""
    pattern = r"(?<![\w.:])(?:std::)?((?:sqrt|exp|log|pow|a?tanh?|a?cos|a?sin)f?)\("
    for call in re.finditer(pattern, initialiser):
        if "[" not in initialiser[: call.start()]:  # which would open a lambda
            reason = f"nvcc cannot call {call[1]} while it compiles. Write the number out"
            yield call.start(), refusal(reason)
