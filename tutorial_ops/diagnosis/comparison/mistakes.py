"""Read the likely mistake from the way in which a tensor differs from the right one."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ..tensors import distance, exact, percent, size

IGNORES_INCOMING = "ignores the incoming gradient: it is right only when that is all ones"


def no_graph(name: str) -> str:
    return (
        f"{name} has no graph, so nothing before it would train. "
        "`detach()`, `item()`, `.data`, NumPy and `torch.tensor(...)` all cut it."
    )


def no_gradient(name: str) -> str:
    return (
        f"`{name}` gets no gradient, so it would never train: the graph is cut "
        "between it and the output, or a `backward` returns None for it."
    )


def _within(actual: Tensor, expected: Tensor, slack: float) -> bool:
    return distance(actual, expected) <= slack


def _sizes(shapes: Mapping[str, torch.Size]) -> Iterator[tuple[int, str]]:
    """The numbers that a stray `mean` could have divided by, each with what it is."""
    for position, (name, shape) in enumerate(shapes.items()):
        for dim, n in enumerate(shape):
            is_batch = position == 0 and dim == 0 and len(shape) > 1
            what = f"dimension {dim} of `{name}`"
            yield n, f"the batch size ({what})" if is_batch else f"the size of {what}"
    for name, shape in shapes.items():
        yield shape.numel(), f"the number of elements of `{name}`"
        for dim, n in enumerate(shape):
            others = f"the product of the dimensions of `{name}` other than {dim}"
            yield shape.numel() // max(n, 1), others
        for count in range(2, len(shape)):
            yield shape[:count].numel(), f"the product of the first {count} dimensions of `{name}`"
            yield shape[-count:].numel(), f"the product of the last {count} dimensions of `{name}`"


def constant_factor(
    actual: Tensor, expected: Tensor, slack: float, shapes: Mapping[str, torch.Size]
) -> str | None:
    factor = float((actual * expected).sum() / expected.square().sum())
    if not factor or not _within(actual / factor, expected, slack):
        return None
    precision = max(1e-3, slack / size(expected))
    if math.isclose(factor, -1, rel_tol=precision):
        return "has the right size and the wrong sign"
    too_small = 0 < factor < 1
    ratio = 1 / factor if too_small else factor
    for n, what in _sizes(shapes):
        if n > 1 and math.isclose(ratio, n, rel_tol=precision):
            cause = "a mean where a sum belongs" if too_small else "a sum where a mean belongs"
            direction = "small" if too_small else "large"
            return f"is {n} times too {direction}, and {n} is {what}: {cause}"
    if expected.numel() < 2:
        return None  # any number is a multiple of any other
    return f"is {factor:.4g} times the right value throughout: a constant factor is wrong"


def _rearranged(actual: Tensor, expected: Tensor, slack: float) -> str | None:
    if actual.dim() >= 2 and _within(actual.mT, expected, slack):
        return "is the transpose of the right one"
    if _within(actual.flatten().sort().values, expected.flatten().sort().values, slack):
        return "has the right values in the wrong places: a transposition or a layout is misread"
    return None


def _partly_right(actual: Tensor, expected: Tensor, slack: float) -> str | None:
    wrong = (actual - expected).abs() > 4 * slack / math.sqrt(expected.numel())
    count, total = int(wrong.sum()), wrong.numel()
    if count in (0, total):
        return None
    if not actual[wrong].any():
        return f"is zero in {count} of its {total} elements, where it should not be"
    first = int(wrong.flatten().nonzero()[0])
    if first > 1 and int(wrong.flatten()[first:].sum()) > 0.9 * (total - first):
        return f"is right in its first {first} elements and wrong in the other {total - first}"
    if count < 0.6 * total and float((actual - expected)[wrong].abs().median()) > slack:
        index = wrong.nonzero()[0].tolist()
        return f"is wrong in {count} of its {total} elements, the first at {index}"
    return None


def _missing_term(actual: Tensor, expected: Tensor, slack: float) -> str | None:
    difference = actual - expected
    for dim in reversed(range(difference.dim())):
        level = difference.mean(dim, keepdim=True).expand_as(difference)
        if difference.shape[dim] > 2 and _within(difference, level, slack / 2):
            return (
                f"is off by the same amount all along dimension {dim}: "
                "a term that is summed over that dimension is missing or wrong"
            )
    return None


def likely_mistake(
    actual: Tensor,
    expected: Tensor,
    slack: float,
    shapes: Mapping[str, torch.Size],
    lookalikes: Mapping[str, Tensor] | None = None,
) -> str:
    """Finish the sentence "The result ...", for an `actual` that is not `expected`.

    `slack` is the norm below which a difference is only rounding. `shapes` are those of the
    operator's arguments. `lookalikes` maps a diagnosis to the result that it would give.
    """
    actual, expected = exact(actual), exact(expected)
    known = expected.isfinite()
    if count := int((known & ~actual.isfinite()).sum()):
        what = "NaN" if actual[known].isnan().any() else "infinite"
        return f"is {what} in {count} of its {actual.numel()} elements"
    actual, expected = actual.where(known, 0), expected.where(known, 0)
    if not actual.any():
        return "is all zeros"
    for diagnosis, lookalike in (lookalikes or {}).items():
        if _within(actual, exact(lookalike), slack):
            return diagnosis
    if not expected.any():
        return f"reaches {float(actual.abs().max()):.3g} where it should be all zeros"
    error = distance(actual, expected) / size(expected)
    # Close to the limit of rounding, every pattern fits.
    distinct = error * size(expected) > 8 * slack
    pattern = distinct and (
        constant_factor(actual, expected, slack, shapes)
        or _rearranged(actual, expected, slack)
        or _missing_term(actual, expected, slack)
        or _partly_right(actual, expected, slack)
    )
    if pattern and "times" in pattern:
        return pattern
    return f"is off by {percent(error)}" + (f". It {pattern}" if pattern else "")


def how_it_differs(actual: Tensor | None, expected: Tensor) -> str:
    """The likely mistake, for two runs that should be the same. A missing result counts as zero."""
    actual = torch.zeros_like(expected) if actual is None else actual
    if actual.shape != expected.shape:
        return f"has shape {tuple(actual.shape)}, not {tuple(expected.shape)}"
    return likely_mistake(actual, expected, 1e-4 * size(expected), {})
