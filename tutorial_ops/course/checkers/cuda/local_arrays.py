"""Find an array of a thread's own that does not stay in registers.

The source shows an index that changes in a loop whose length depends on an argument. If that index
comes from the lane's column, as `j / 32` does, the array is in local memory. Otherwise nvcc
unrolls some such loops and not others, so nvcc decides. Without nvcc, such an answer passes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ....emulator.scanner import outline, partner, without_directives
from ....toolchain import missing_nvcc
from ....toolchain.build_errors import quote
from ....toolchain.kernels import Launch
from ...trial import Wrong

_NAME = r"[A-Za-z_]\w*"
_STEPPED = rf"(?:\+\+|--)\s*({_NAME})|({_NAME})\s*(?:\+\+|--|[-+]=)"


class _Use(NamedTuple):
    array: str
    line: int
    condition: str  # of the loop around it
    by_column: bool


def _names(code: str) -> set[str]:
    return set(re.findall(rf"(?<![\w.]){_NAME}", code))


def _values(code: str) -> dict[str, list[str]]:
    """What each variable is set to with a plain `=`, up to the first comma."""
    values: dict[str, list[str]] = {}
    for name, value in re.findall(rf"({_NAME})\s*=(?!=)([^;,]*)", code):
        values.setdefault(name, []).append(value)
    return values


def _depending_on(names: set[str], code: str) -> set[str]:
    """`names`, and the variables that `code` always computes from them."""
    found, values = set(names), _values(code)
    for _ in values:
        for name, given in values.items():
            # `min` can give the compiler a constant limit.
            if all(_names(value) & found and "min" not in _names(value) for value in given):
                found.add(name)
    return found


def _own_arrays(body: str) -> set[str]:
    declarations = re.findall(r"(?<=[;{}])\s*(?:float[24]?|double|int)\s+(\w[^;]*)", body)
    first_or_later = rf"(?:^|,)\s*({_NAME})\s*\["
    # Without what is in round brackets, where a comma can come before an element of a tensor.
    flat = (re.sub(r"\(.*\)", "", names, flags=re.DOTALL) for names in declarations)
    return {name for names in flat for name in re.findall(first_or_later, names)}


def _loops(code: str, start: int, end: int) -> Iterator[tuple[str, str, int, int]]:
    """The condition and the step of each loop, and where its body starts and ends."""
    for loop in re.compile(r"\b(?:for|while)\s*\(").finditer(code, start, end):
        close = partner(code, loop.end() - 1) or end
        *_, condition, step = (code[loop.end() : close] + ";" * ("while" in loop[0])).split(";")
        if first := re.compile("[;{]").search(code, close, end):
            last = partner(code, first.start()) if first[0] == "{" else first.start()
            yield condition, step, close + 1, last or end


def _unknown_indices(source: str) -> Iterator[_Use]:
    code = without_directives(source)
    for function in (item for item in outline(code) if item.is_function):
        head, whole = function.head, code[function.body : function.end]
        if "__global__" not in head:  # a helper's arguments may be constants where it is called
            continue
        arguments = set(re.findall(rf"({_NAME})\s*[,)]", head))
        unknown, arrays = _depending_on(arguments, whole), _own_arrays(whole)
        of_the_lane = _depending_on({"lane", "threadIdx"}, whole)
        for condition, step, start, end in _loops(code, function.body, function.end):
            body, limits = code[start:end], [_names(part) for part in condition.split("&&")]
            if "break" in _names(body) or any("min" in n or not n & unknown for n in limits):
                continue
            steps, restarted = f"{step};{body}", set(_values(body))
            stepped = {a or b for a, b in re.findall(_STEPPED, steps)} - restarted
            columns = set(re.findall(rf"({_NAME})\s*\+=\s*(?:32|warpSize)\b", steps))
            columns &= stepped & of_the_lane
            changing, by_column = _depending_on(stepped, body), _depending_on(columns, body)
            for use in re.finditer(rf"({_NAME})\s*((?:\[[^\]]*\]\s*)+)", body):
                if use[1] in arrays and (index := _names(use[2])) & changing:
                    line = code.count("\n", 0, start + use.start()) + 1
                    yield _Use(use[1], line, condition.strip(), bool(index & by_column))


def require_arrays_in_registers(source: str, launch: Launch) -> None:
    """`launch` is of the one kernel in `source`."""
    use = max(_unknown_indices(source), key=lambda use: use.by_column, default=None)
    if use is None:
        return
    if not use.by_column:
        if missing_nvcc():
            return
        needs = launch.occupancy("T4")["T4"]
        if needs.local_bytes <= needs.spilled_bytes:
            return
    raise Wrong(
        f"The numbers are right, but on a GPU `{use.array}` would be in local memory, which is as "
        f"slow as global memory.\n{quote({'source': source}, 'source', use.line)}\n"
        "An array stays in registers only if the compiler knows every index. It cannot tell "
        f"for how many iterations `{use.condition}` is true. Count `k` up to the constant 32 under "
        "`#pragma unroll`, and test the column inside the loop."
    )
