"""An example at other sizes. Which dimensions must change together is found by trying."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..tensors import is_inexact
from . import Example
from .values import is_symmetric, like

Axis = tuple[int, int]  # the position of a tensor, and one of its dimensions


@dataclass(frozen=True)
class Extent:
    """Dimensions of one size that change together, and the integer arguments that state it."""

    size: int
    axes: tuple[Axis, ...]
    numbers: tuple[int, ...] = ()

    def name(self, example: Example) -> str:
        position, dim = self.axes[0]
        return f"dimension {dim} of `{example.names[position]}`"


Sizes = Mapping[Extent, int]


def _subsets(example: Example, axes: list[Axis]) -> Iterator[tuple[Axis, ...]]:
    """Ways in which dimensions that are equal, perhaps by chance, may really belong together."""
    yield tuple(axes)
    for key in (lambda i, dim: dim, lambda i, dim: dim - example.values[i].dim()):
        groups = defaultdict(list)
        for axis in axes:
            groups[key(*axis)].append(axis)
        yield from map(tuple, groups.values())
    for count in (1, 2, 3):
        yield from itertools.combinations(axes, count)


def candidates(example: Example) -> dict[int, list[Extent]]:
    """For each size among the arguments' dimensions, the ways to change it, the likeliest first."""
    by_size = defaultdict(list)
    for i, tensor in example.tensor_arguments():
        # Resampling rows and columns would cost a symmetric matrix its definiteness.
        fixed = 2 if tensor.is_floating_point() and tensor.numel() and is_symmetric(tensor) else 0
        for dim in range(tensor.dim() - fixed):
            if tensor.shape[dim]:
                by_size[tensor.shape[dim]].append((i, dim))
    found = {}
    for size, axes in by_size.items():
        stated = (i for i, n in enumerate(example.values) if type(n) is int and n == size)
        numbers = tuple(stated) if size > 1 else ()
        subsets = list(itertools.islice(dict.fromkeys(_subsets(example, axes)), 24))
        found[size] = [Extent(size, s, n) for s in subsets for n in dict.fromkeys((numbers, ()))]
    return found


def _picks(old: int, new: int, generator: torch.Generator, in_order: bool) -> Tensor:
    if in_order:
        return torch.linspace(0, old - 1, new).round().long()
    return torch.cat([torch.arange(old), torch.randint(old, (new,), generator=generator)])[:new]


def _resampled(tensor: Tensor, sizes: Mapping[int, int], generator: torch.Generator) -> Tensor:
    """Slices of `tensor`, repeated or left out. A sorted vector stays sorted."""
    real_vector = tensor.dim() == 1 and not tensor.is_complex() and len(tensor) > 2
    in_order = real_vector and bool((tensor[1:] >= tensor[:-1]).all())
    for dim, size in sorted(sizes.items(), key=lambda item: item[1]):
        tensor = tensor.index_select(dim, _picks(tensor.shape[dim], size, generator, in_order))
    return tensor


def _blended(new: Tensor, given: Tensor, generator: torch.Generator) -> Tensor:
    """Move each element part of the way to a random given one: no ties, and the same range."""
    pool = given.flatten()[:4096]
    partners = pool[torch.randint(len(pool), new.shape, generator=generator)]
    blend = new + 0.4 * torch.rand(new.shape, generator=generator) * (partners - new)
    return torch.where(blend.isfinite(), blend, new)


def _indices(new: Tensor, given: Tensor, sizes: Sizes) -> Tensor:
    """Integers that may index a resized dimension, made valid for its new size."""
    if given.dtype == torch.bool or not new.numel():
        return new
    if given.dim() == 1 and len(given) > 1 and given.sort().values.equal(torch.arange(len(given))):
        return new.argsort(stable=True).to(given.dtype)  # a permutation stays one
    top = int(given.max())
    for extent, size in sizes.items():
        are_offsets = given.dim() == 1 and (given[0], given[-1], top) == (0, top, extent.size)
        if are_offsets:
            new = new * size // extent.size
        elif size <= top <= extent.size:
            new = new.clamp(max=max(size - 1, 0))
    return new


def _shortened(sample: Tensor) -> Tensor:
    """One sample's mask moved along by one, or its lengths or labels less by one."""
    if sample.dtype != torch.bool:
        return torch.where(sample > 1, sample - 1, sample)
    return torch.cat([sample[..., 1:], sample[..., -1:]], -1) if sample.dim() else sample


def resized(example: Example, sizes: Sizes) -> Example:
    """`example` with each extent at its new size, and values drawn from its own."""
    generator = torch.Generator().manual_seed(sum(sizes.values()))
    changes: dict[int, object] = {i: size for e, size in sizes.items() for i in e.numbers}
    for i, tensor in example.tensor_arguments():
        dims = {dim: size for e, size in sizes.items() for at, dim in e.axes if at == i}
        if not dims and is_inexact(tensor):
            continue
        given = tensor.cpu()
        new = _resampled(given, dims, generator)
        if not is_inexact(given):
            if dims.get(0, 0) > 1 and len(given) == 1:  # or a grown batch would be all alike
                new[-1] = _shortened(new[-1])
            new = _indices(new, given, sizes)
        else:
            varied = i in example.varied and given.numel()
            new = like(given, _blended(new, given, generator) if varied else new)
        changes[i] = new.contiguous().to(tensor.device)
    return example.but(changes=changes)


def at_size(example: Example, sizes: Sizes) -> Example:
    """`resized`, with a note that names the first of `sizes`."""
    extent, size = next(iter(sizes.items()))
    return resized(example, sizes).but(f"{extent.name(example)} at size {size:,}")


def at_other_ranks(example: Example) -> Iterator[Example]:
    """The first tensor, and any of its shape, with a leading dimension fewer and one more."""
    for _, first in example.tensor_arguments()[:1]:
        alike = {i: t for i, t in example.tensor_arguments() if t.shape == first.shape}
        if first.dim() > 1 and len(first):
            yield example.but("one dimension fewer", {i: t[0].clone() for i, t in alike.items()})
        yield example.but("one dimension more", {i: torch.stack([t, t]) for i, t in alike.items()})


def elements_at(example: Example, sizes: Sizes) -> int:
    """`resized(example, sizes).elements`, without making it."""
    new = {axis: size for extent, size in sizes.items() for axis in extent.axes}
    return sum(
        torch.Size([new.get((i, dim), n) for dim, n in enumerate(tensor.shape)]).numel()
        for i, tensor in example.tensors()
    )
