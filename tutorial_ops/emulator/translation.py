"""Rewrite CUDA source as C++. Every line keeps its number, so errors point at the original."""

import re
from collections.abc import Iterator

from tutorial_ops.emulator import (
    accumulators,
    declarations,
    host_and_device,
    host_pointers,
    statements,
    unsupported,
)
from tutorial_ops.emulator.scanner import (
    Edit,
    apply,
    code_only,
    normalise,
    outline,
    partner,
    refusal,
    split_commas,
    without_directives,
)

_LAUNCH_OPEN = re.compile(r"(?P<operator>\boperator\s*)?<\s*<\s*<")
_LAUNCH_CLOSE = re.compile(r">\s*>\s*>(?=\s*\()")
_NAME = re.compile(r"[\w:]+ ?(?:<.*>)?")  # which can be evaluated twice
_KEYWORDS = {"else", "do", "return"}


def translate(source: str) -> str:
    """Return C++ that does on the CPU what `source` does on a GPU."""
    source = normalise(source)
    source = apply(source, declarations.shared_aliases(code_only(source)))
    code = code_only(source)
    edits = [
        *unsupported.refusals(source, code),
        *host_and_device.refusals(source),
        *_unconfigured_calls(code),
        *_compiler_macros(code),
        *_launches(source, code),
        *declarations.shared_variables(source, code),
        *declarations.device_variables(source, code),
        *declarations.launch_bounds(code),
        *statements.stores_through_pointers(code),
        *statements.spin_loops(code),
        *accumulators.unfilled(code),
        *statements.wide_shifts(source),
    ]
    return apply(source, edits)


def _unconfigured_calls(code: str) -> Iterator[Edit]:
    """Reject `kernel(x);`, which C++ would happily run as a single thread."""
    kernels = re.findall(r"\b__global__\s+void\s+(?!__launch_bounds__)(\w+)\s*\(", code)
    for name in set(kernels):
        uses = list(re.finditer(rf"([;{{}})]\s*)?\b({name})\s*(?:<[^<>;()]*>\s*)?\(", code))
        calls = [use for use in uses if use[1]]
        # Any other mention may declare a host function of the same name, which can be called.
        if len(uses) == len(calls) + kernels.count(name):
            reason = f"{name} is a kernel, so launch it: {name}<<<grid, block>>>(...)"
            for call in calls:
                yield Edit(call.start(2), call.start(2), refusal(reason) + " ")


def _compiler_macros(code: str) -> Iterator[Edit]:
    # Defining these for the whole build would send ATen's headers looking for a CUDA toolkit.
    for use in re.finditer(r"\b__(CUDACC(?:_VER_M(?:AJ|IN)OR)?|CUDA_ARCH|NVCC)__\b", code):
        yield Edit(*use.span(), f"EMULATOR_{use[1]}")
    # Nor can this be a macro, since the C++ library uses the same word inside attributes.
    for use in re.finditer(r"\b__noinline__\b", code):
        yield Edit(*use.span(), "")
    # To g++ this also promises that no other thread writes there, even across a barrier.
    for use in re.finditer(r"\b__restrict(?:__)?\b", code):
        yield Edit(*use.span(), "")


def _launches(source: str, code: str) -> Iterator[Edit]:
    """Turn `f<<<c>>>(x)` into `launch(finder, [&](auto... a) { f(a...); }, c)(x)`.

    The lambda lets the compiler choose overloads and deduce template arguments as it would for a
    call, while `x` is evaluated only once. Anything malformed is left for the compiler to report.
    """
    functions = [item for item in outline(without_directives(source)) if item.is_function]
    for opening in _LAUNCH_OPEN.finditer(code):
        if opening["operator"]:
            continue
        start = _callee_start(code, opening.start())
        closing = _launch_close(code, opening.end())
        if start is None or closing is None:
            continue
        left = code.index("(", closing.end())
        right = partner(code, left)
        if right is None:
            continue
        parameters, arguments, edits = _forwarding(source, code, left + 1, right)
        # Each kernel has its own limit on dynamic shared memory, so such a launch must know which.
        callee = " ".join(code[start : opening.start()].split())
        is_needed = len(split_commas(code[opening.end() : closing.start()])) > 2
        finder = f"EMULATOR_FINDER({callee})" if is_needed and _NAME.fullmatch(callee) else "0"
        call = f"[&]({parameters}) EMULATOR_UNWATCHED"
        yield Edit(start, start, f"::emulator::launch({finder}, {call} {{ ")
        yield Edit(*opening.span(), f"({arguments}); }}, ")
        yield Edit(*closing.span(), f").named(EMULATOR_NAME({callee}))")
        yield from edits
        for function in functions:
            if function.body < left < function.end:
                yield from host_pointers.arguments(code, left + 1, right, function)


def _launch_close(code: str, index: int) -> re.Match[str] | None:
    while index < len(code) and code[index] != ";":
        if closing := _LAUNCH_CLOSE.match(code, index):
            return closing
        if code[index] in "([{":
            index = partner(code, index) or index
        index += 1
    return None


def _callee_start(code: str, end: int) -> int | None:
    """Walk back over `ns::kernel<T, 4>`, `table[i]` or `(*pointer)`."""
    while before := code[:end].rstrip():
        if before[-1] in ">])":
            start = partner(code, len(before) - 1)
            if start is None or before[-1] == ")":
                return _macro_start(code, start)
            end = start
            continue
        name = re.search(r"\w+\Z", before[-256:])
        if name is None or name[0] in _KEYWORDS:
            return code.index("::", len(before)) if code[end:].startswith("::") else None
        start = len(before) - len(name[0])
        joiner = re.search(r"(::|\.|->|##)\s*(template\s+)?\Z", code[max(0, start - 256) : start])
        if joiner is None:
            return start
        end = start - len(joiner[0])
        if joiner[1] == "::" and not re.match(r"[\w>]", code[end - 1 : end]):
            return end
    return None


def _macro_start(code: str, bracket: int | None) -> int | None:
    """Include the name in `PICK(kernel)`, but not the keyword in `else(*pointer)`."""
    if bracket is None:
        return None
    name = re.search(r"\w+\Z", code[max(0, bracket - 256) : bracket])
    return bracket if name is None or name[0] in _KEYWORDS else bracket - len(name[0])


def _forwarding(source: str, code: str, start: int, end: int) -> tuple[str, str, list[Edit]]:
    """Return the lambda's parameters, the kernel's arguments, and edits to the launch's own.

    `0` and `NULL` stop being pointers, and `{1, 2}` has no type, once passed through `auto`. Such
    arguments move into the call, and a placeholder is passed for them. The values between braces
    are passed one by one, so that the host still works them out, and only once.
    """
    pieces = split_commas(code[start:end], angles=True)
    untyped = [re.fullmatch(r"\s*(0|NULL|\{.*\})\s*", piece, re.DOTALL) for piece in pieces]
    if not any(untyped):
        return "auto... emulator_arguments", "emulator_arguments...", []
    names = [f"emulator_argument{index}" for index in range(len(pieces))]
    parameters, arguments, edits = [], list(names), []
    for index, (piece, match) in enumerate(zip(pieces, untyped, strict=True)):
        parameters.append(names[index])
        if match:
            done, last = start + match.start(1), start + match.end(1)
            text = code if "\n" in source[done:last] else source
            arguments[index], placeholder = "", "nullptr"
            for first, after in _values(code, done, last):
                parameters.append(f"{names[index]}_{len(parameters)}")
                arguments[index] += text[done:first] + parameters[-1]
                edits.append(Edit(done, first, f"{placeholder}, "))
                done, placeholder = after, ""
            arguments[index] = (arguments[index] + text[done:last]).replace("\n", " ")
            edits.append(Edit(done, last, placeholder))
        start += len(piece) + 1
    return ", ".join(f"auto {name}" for name in parameters), ", ".join(arguments), edits


def _values(code: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Where the expressions of `{a, {.b = c}, 1}` are, other than its constants."""
    match = re.fullmatch(r"\s*(?:\.\s*\w+\s*=\s*)?(.*?)\s*", code[start:end], re.DOTALL)
    value, start = (match[1], start + match.start(1)) if match else ("", start)
    if value.startswith("{"):
        for piece in split_commas(value[1:-1], angles=True):
            yield from _values(code, start + 1, start + 1 + len(piece))
            start += len(piece) + 1
    elif re.search(r"\b(?!NULL\b|k[A-Z])[A-Za-z_]", value):
        yield start, start + len(value)
