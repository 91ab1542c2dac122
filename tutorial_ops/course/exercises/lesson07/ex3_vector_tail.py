import re
from typing import Any

from ...checkers.cpp.watched import Watched
from ...trial import Trial, Wrong, counted

PARAMETERS = "const float* x, const float* gate, float* y, int64_t size"

_WHOLE = """\
    const Vec product = Vec::loadu(x + i) * Vec::loadu(gate + i);
    product.store(y + i);
"""
_COUNTED = """\
    const int64_t n = std::min<int64_t>(Vec::size(), size - i);
    const Vec product = Vec::loadu(x + i, n) * Vec::loadu(gate + i, n);
    product.store(y + i, n);
"""

STUB = f'''\
GATED = """
extern "C" void gated({PARAMETERS}) {{
  for (int64_t i = 0; i < size; i += Vec::size()) {{
{_WHOLE}  }}
}}
"""
'''
SOLUTION = STUB.replace(_WHOLE, _COUNTED)


def _fixed_widths(code: str) -> list[str]:
    """The numbers in `code` that stand for the number of lanes."""
    # 16 floats hold the widest vector, and a count of bytes is no width.
    code = re.sub(r"#\s*pragma.*|float\s+[^;(]*\[16\][^;]*;|alignas\(\d+\)|\*\s*4\s*\);", "", code)
    for name, value in re.findall(r"(\w+)\s*=\s*(\d+|[\w:<>]+::size\(\))\s*[;,]", code):
        if value != "0":
            code = re.sub(rf"\b{name}\b", value, code)
    # A number that multiplies the width says how many vectors a turn takes.
    factors = re.findall(r"(\d+)\s*\*\s*[\w:<>]+::size\(\)|::size\(\)\s*\*\s*(\d+)", code)
    return [n for n in re.findall(r"\b(?:4|8|16)\b", code) if n not in map("".join, factors)]


def verify(answer: Any, trial: Trial) -> None:
    kernel = Watched(answer, "gated", PARAMETERS)
    for size in (203, 64, 2603, *range(18)):
        trial.trying(counted(size, "element"))
        x, gate = trial.cpu_randn(2, size)
        run = kernel.run(x, gate, (size,), size)
        run.require_no_race("Each thread should stop at its own `end`.")
        run.require_written("y", "Also compute the elements after the last whole vector.")
        run.require_values("y", x * gate, "`y` is not `x * gate`.", suspects={})
        if size >= 64:
            run.require_vectors("x", "reads")
            run.require_vectors("gate", "reads")
            run.require_vectors("y", "writes")
    if lanes := _fixed_widths(kernel.code):
        raise Wrong(
            f"It is right here, but it relies on the number {lanes[0]}. Other processors have a "
            "different number of lanes, so write `Vec::size()`."
        )


NAME = "vector-tail"
HINTS = (
    "With 8 lanes and 203 elements, the last iteration starts at index 200. Which elements does "
    "it read and write?",
    "`Vec::loadu(pointer, n)` and `v.store(pointer, n)` touch only `n` elements. Or stop the "
    "loop at the last whole vector, and finish with single floats.",
    "In every iteration, the count is `std::min<int64_t>(Vec::size(), size - i)`. You need "
    "`<int64_t>` because `Vec::size()` is an `int`, and `std::min` compares two numbers of the "
    "same type.",
)
PRAISE = "It works in vectors, and stays inside its arrays for a tail of any length."
