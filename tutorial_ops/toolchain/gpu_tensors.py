"""Let an extension that was built for the emulator be called with CUDA tensors."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten


def cpu_copies(args: Sequence[object]) -> list[object]:
    """Copy whole storages, so that strides, offsets and aliasing are what the GPU will see."""
    storages: dict[int, torch.UntypedStorage] = {}

    def copy(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = torch.UntypedStorage(storage.nbytes(), device="cpu")
            storages[storage.data_ptr()].copy_(storage)
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return empty.set_(storages[storage.data_ptr()], *layout)

    return [copy(arg) if isinstance(arg, Tensor) else arg for arg in args]


class _Copied(torch.autograd.Function):
    """Puts the copy of a tensor into the graph, for an extension that has a backward in C++."""

    @staticmethod
    def forward(ctx: Any, original: Tensor, copy: Callable[[], Tensor]) -> Tensor:
        ctx.device = original.device
        return copy()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0].to(ctx.device), None


def _is_on_gpu(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_cuda


def call_on_cpu(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` on CPU copies of any CUDA tensors. What it writes or returns goes back."""
    leaves, structure = tree_flatten((args, kwargs))
    originals = {id(leaf): leaf for leaf in leaves if _is_on_gpu(leaf)}
    if not originals:
        return function(*args, **kwargs)

    plain: list[Any] = cpu_copies(list(originals.values()))
    copies = {
        key: _Copied.apply(tensor, copy.detach) if tensor.requires_grad else copy
        for (key, tensor), copy in zip(originals.items(), plain, strict=True)
    }
    args, kwargs = tree_unflatten([copies.get(id(leaf), leaf) for leaf in leaves], structure)
    result = function(*args, **kwargs)
    for key, tensor in originals.items():
        storage, changed = tensor.untyped_storage(), copies[key].untyped_storage()
        if changed.nbytes() != storage.nbytes() or copies[key].shape != tensor.shape:
            tensor.resize_(copies[key].shape).copy_(copies[key])  # as an `out` argument may be
        else:
            storage.copy_(changed)
    device = next(iter(originals.values())).device
    in_place = {id(copies[key]): tensor for key, tensor in originals.items()}
    return tree_map_only(
        Tensor, lambda out: in_place[id(out)] if id(out) in in_place else out.to(device), result
    )


def accept_cuda_tensors(module: types.ModuleType) -> None:
    """Make the functions of an emulated extension go through `call_on_cpu`."""
    for name, value in list(vars(module).items()):
        if isinstance(value, types.BuiltinFunctionType):
            wrapper = functools.partial(call_on_cpu, value)
            setattr(module, name, functools.update_wrapper(wrapper, value))
