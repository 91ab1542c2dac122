"""Other values for an example's tensors, which keep what the given ones seem to promise."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..tensors import is_inexact
from . import Example, noise

MOST_VARIED = 6  # tensors that are sure to be tried with other values and in other layouts


def peak(tensor: Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0.0


def is_symmetric(tensor: Tensor) -> bool:
    square = tensor.dim() >= 2 and tensor.shape[-1] == tensor.shape[-2] > 1
    return square and bool(tensor.amax() > tensor.amin()) and torch.allclose(tensor, tensor.mT)


def _normalised(tensor: Tensor) -> tuple[int, int] | None:
    """(dimension, p) if each slice along that dimension has a p-norm of one."""
    for dim in range(tensor.dim()):
        for p in (1, 2):
            if tensor.shape[dim] > 1 and (tensor.norm(p, dim) - 1).abs().max() < 1e-5:
                return dim, p
    return None


def _is_structured(tensor: Tensor) -> bool:
    """Probabilities, unit vectors and symmetric matrices, which an operator may rely on."""
    return is_symmetric(tensor) or _normalised(tensor) is not None


def like(given: Tensor, new: Tensor) -> Tensor:
    """`new`, with the dtype of `given` and with its structure, if it has one."""
    if given.is_floating_point() and given.numel() and new.numel():
        if is_symmetric(given) and new.shape[-1] == new.shape[-2]:
            new = (new + new.mT) / 2
        elif found := _normalised(given):
            new = torch.nn.functional.normalize(new, p=found[1], dim=found[0])
    return new.to(given.dtype)


def direction(tensor: Tensor, seed: int) -> Tensor:
    """A random change for `tensor`, each element's in proportion to it unless it is zero."""
    tensor = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    magnitude = tensor.abs().nan_to_num(0, 0, 0)
    typical = float(magnitude.mean()) if tensor.numel() else 0.0
    if tensor.is_complex() or bool((tensor < 0).any()):
        magnitude = magnitude + 0.3 * typical  # crossing zero is known to be allowed
    magnitude = torch.where(magnitude > 0, magnitude, typical or 1.0)
    change = magnitude * noise(tensor.shape, seed, complex=tensor.is_complex()).to(tensor.device)
    return (change + change.mT) / 2 if not tensor.is_complex() and is_symmetric(tensor) else change


def nudged(example: Example, amount: float, seed: int) -> Example:
    """The varied values moved by about `amount` of themselves, off any kink or tie."""
    changes = {}
    for i in sorted(set(example.varied) - example.pinned):
        given = example.values[i]
        moved = given + amount * direction(given, 100 * seed + i)
        if not given.is_complex() and bool((given >= 0).all()):
            # Stay in [0, ∞), and in [0, 1] if that is where the values lie.
            moved = 1 - (1 - moved.abs()).abs() if peak(given) <= 1 < peak(moved) else moved.abs()
        changes[i] = torch.empty_like(given).copy_(like(given, moved))
    return example.but(changes=changes)


def free_tensors(example: Example) -> list[int]:
    """The real tensors whose values can be changed at will."""
    loose = (i for i in example.varied if i not in example.pinned)
    real = (i for i in loose if example.values[i].is_floating_point())
    return [i for i in real if example.values[i].numel() and not _is_structured(example.values[i])]


def _free_complex_tensors(example: Example) -> list[int]:
    """The magnitudes of a Hermitian matrix are symmetric, and those of a unit vector are one."""
    loose = ((i, example.values[i]) for i in example.varied if i not in example.pinned)
    return [i for i, t in loose if t.is_complex() and t.numel() and not _is_structured(t.abs())]


def measurements(example: Example) -> tuple[int, ...]:
    """The arguments that hold data, where no `requires_grad` marks them.

    After the first, one with whole numbers or infinities is likely a mask, a count or a label.
    """

    def is_data(tensor: Tensor) -> bool:
        return tensor.is_complex() or bool(tensor.isfinite().all() and tensor.frac().any())

    floats = [i for i, t in example.tensor_arguments() if is_inexact(t) and t.element_size() > 1]
    return tuple(i for i in floats if i == floats[0] or is_data(example.values[i]))


def has_both_signs(tensor: Tensor) -> bool:
    return bool((tensor < 0).any() and (tensor > 0).any())


def _groups(example: Example) -> list[list[int]]:
    """The free arguments one at a time, and then those with both signs together."""
    free = [i for i in free_tensors(example) if i < example.arguments][:MOST_VARIED]
    signed = [i for i in free if has_both_signs(example.values[i])]
    return [[i] for i in free] + [signed] * (len(signed) > 1)


def _listed(example: Example, group: list[int]) -> str:
    return " and ".join(f"`{example.names[i]}`" for i in group)


def rescaled(example: Example, reach: float) -> Iterator[tuple[Example, list[int]]]:
    """Examples in which some tensors, whose positions come too, are scaled to reach ±`reach`."""
    for group in _groups(example):
        changes = {i: reach / (peak(example.values[i]) or 1) * example.values[i] for i in group}
        yield example.but(f"{_listed(example, group)} scaled to reach {reach:g}", changes), group


def shifted(example: Example, centre: float) -> Iterator[Example]:
    """Examples in which a tensor that had both signs has a spread of one around `centre`."""
    for (i,) in (group for group in _groups(example) if len(group) == 1):
        if has_both_signs(given := example.values[i]):
            moved = given / given.nan_to_num(0, 0, 0).square().mean().sqrt() + centre
            yield example.but(f"`{example.names[i]}` centred on {centre:g}", {i: moved})


def _with_a_zero(tensor: Tensor) -> Tensor:
    return torch.cat([tensor.new_zeros(1), tensor.flatten()[1:]]).view(tensor.shape)


def _blanked(example: Example, position: int) -> Iterator[Example]:
    """A mask with one row all alike, or a target or a weight with a zero in it."""
    given, name = example.values[position], example.names[position]
    for flag in (False, True) if given.dtype == torch.bool else ():
        mask = given.clone(memory_format=torch.contiguous_format)
        mask.view(-1, given.shape[-1])[0] = flag
        yield example.but(f"a row of `{name}` all {flag}", {position: mask})
    if given.is_floating_point():
        yield example.but(f"a zero in `{name}`", {position: like(given, _with_a_zero(given))})


def degenerate(example: Example) -> Iterator[Example]:
    """Examples with exact zeros, with a constant tensor, and with two tensors alike."""
    free = free_tensors(example)[:8]
    for i in [*free, *_free_complex_tensors(example)[:4]]:
        given, name = example.values[i], example.names[i]
        if given.numel() > 1:
            yield example.but(f"the first element of `{name}` zero", {i: _with_a_zero(given)})
        yield example.but(f"`{name}` all zeros", {i: torch.zeros_like(given)})
        yield example.but(f"`{name}` all ones", {i: torch.ones_like(given)})
    for i, given in example.tensor_arguments():
        if i not in example.varied and given.numel() > 1:
            yield from _blanked(example, i)
    arguments = [i for i in free if i < example.arguments]
    for i in arguments[:2]:
        for j, other in example.tensor_arguments():
            if j > i and is_inexact(other) and other.shape == example.values[i].shape:
                note = f"`{example.names[i]}` equal to `{example.names[j]}`"
                yield example.but(note, {i: other.to(example.values[i].dtype)})


def unconstant(example: Example) -> Example | None:
    """New layers start with weights of one and biases of zero, which hide a missing factor."""
    flat = [i for i in free_tensors(example) if example.values[i].unique().numel() == 1]
    if not flat:
        return None
    moved = nudged(example.but(wanted=tuple(flat), free=()), 0.2, seed=7)
    note = f"other values in {_listed(example, flat[:3])}"
    return example.but(note, dict(enumerate(moved.values)))


def repeats_an_index(tensor: Tensor) -> bool:
    """Whether `tensor` holds integers, and the same one twice in a row of it."""
    if is_inexact(tensor) or tensor.dtype == torch.bool or not tensor.dim():
        return False
    return bool((tensor.sort(-1).values.diff(dim=-1) == 0).any())


def with_a_repeated_index(example: Example) -> Iterator[tuple[int, Example]]:
    """For each tensor of distinct integers, its position and an example in which one repeats."""
    for i, given in example.tensor_arguments():
        repeated = torch.cat([given[..., :1], given[..., :-1]], -1) if given.dim() else given
        if repeats_an_index(repeated) and not repeats_an_index(given):
            yield i, example.but(f"a repeated value in `{example.names[i]}`", {i: repeated})
