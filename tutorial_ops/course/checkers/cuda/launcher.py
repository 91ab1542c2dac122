"""Find out, on the emulator, whether a launcher hands its kernel memory that a GPU could read.

The emulator's device is the CPU, so the launcher is given a tensor that claims to be on `cpu:0`.
That stands for the GPU. What the launcher makes from it, or with its device, is there too.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ....toolchain.targets import emulator_runtime
from ...trial import Wrong

_GPU = torch.device("cpu", 0)
_PADDING, _FILLING = 1 << 16, 0xA5  # the bytes after each tensor, which show an overrun
_WITH_DEVICE = "Make it with `x.options()`, which includes the device, or with `at::empty_like`."


class _OnGpu(Tensor):
    plain: Tensor

    @staticmethod
    def of(plain: Tensor) -> "_OnGpu":
        tensor = Tensor._make_subclass(_OnGpu, plain, dispatch_device=True)
        tensor.plain = plain
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return _GPU if func is torch.ops.prim.device.default else NotImplemented


@dataclass(frozen=True)
class _Allocation:
    start: int
    size: int
    is_alive: Callable[[], object]


class _PretendGpu(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.on_gpu: list[_Allocation] = []
        self.on_cpu: list[Tensor] = []
        self.paddings: list[Tensor] = []  # these also keep a freed address from being used again
        self.fault, self.launched = "", False

    def place(self, plain: Tensor) -> Tensor:
        """`plain` on the GPU: as it is if it is a view of what is there, or else as a copy."""
        storage = plain.untyped_storage()
        if storage.nbytes() and not self._allocation_at(storage.data_ptr()):
            memory = torch.full((storage.nbytes() + _PADDING,), _FILLING, dtype=torch.uint8)
            self.paddings.append(memory[storage.nbytes() :])
            copy = torch.from_numpy(memory.numpy()[: storage.nbytes()]).untyped_storage()
            layout = plain.storage_offset(), plain.shape, plain.stride()
            plain = plain.new_empty(0).set_(copy.copy_(storage), *layout)
            self.on_gpu.append(_Allocation(copy.data_ptr(), copy.nbytes(), weakref.ref(copy)))
        return _OnGpu.of(plain)

    def _allocation_at(self, address: int) -> _Allocation | None:
        return next((a for a in self.on_gpu if 0 <= address - a.start <= a.size), None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return _GPU
        plain_args, options = tree_map_only(_OnGpu, lambda t: t.plain, (args, kwargs or {}))
        result = func(*plain_args, **options)
        if args and result is plain_args[0]:  # in place
            return args[0]
        from_gpu = any(isinstance(leaf, _OnGpu) for leaf in tree_leaves(args))
        if (options.get("device") or (_GPU if from_gpu else None)) == _GPU:
            return tree_map_only(Tensor, self.place, result)
        self.on_cpu += [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        return result

    def allocated(self, address: int, size: int) -> None:
        self.on_gpu.append(_Allocation(address, size, lambda: True))

    def allows(self, position: int, address: int) -> bool:
        self.launched = True
        allocation = self._allocation_at(address)
        if not address or (allocation and allocation.is_alive() is not None):
            return True
        storages = [tensor.untyped_storage() for tensor in self.on_cpu]
        if allocation:
            place = (
                "into a tensor that has been freed. A pointer does not keep a tensor alive: give "
                "the tensor a name that lasts until after the launch."
            )
        elif any(0 <= address - s.data_ptr() < s.nbytes() for s in storages):
            place = f"into a tensor on the CPU, which a GPU cannot reach. {_WITH_DEVICE}"
        else:
            place = (
                "to the host's memory, which a GPU cannot reach. That is where `sizes()`, "
                "`strides()`, a `std::vector` and the launcher's own variables are. Pass numbers "
                "by value, or copy them into a tensor on `x.device()`."
            )
        self.fault = self.fault or f"Argument {position + 1} of the kernel points {place}"
        return False


def require_gpu_memory(launcher: Callable[[Tensor], Any], x: Tensor) -> None:
    """Raise `Wrong` if the emulated `launcher(x)` works only because its GPU is the CPU."""
    gpu = _PretendGpu()
    x = gpu.place(x)
    try:
        with emulator_runtime().observing(gpu.allows, gpu.allocated), gpu:
            y = launcher(x)
    except (RuntimeError, ValueError, IndexError):
        y = None  # its own errors show again when it is given ordinary tensors
    if gpu.fault:
        raise Wrong(gpu.fault)
    if any((padding != _FILLING).any() for padding in gpu.paddings):
        raise Wrong("The kernel writes past the end of a tensor. Check the count that it is given.")
    if isinstance(y, Tensor) and not isinstance(y, _OnGpu):
        raise Wrong(f"With `x` on a GPU, the result would be on the CPU. {_WITH_DEVICE}")
    if y is not None and not gpu.launched:
        raise Wrong("Nothing here launches the kernel. The launcher has to do that.")
