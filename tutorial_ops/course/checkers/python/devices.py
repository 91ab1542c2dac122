"""Find out, without a GPU, whether a Python answer would mix up its devices on one.

The answer runs on the CPU, and its inputs count as being on a GPU. A tensor that the learner's
code would make on the CPU, or move there, is marked, and so is whatever is computed from it.
A tensor that was made before the call counts as being on the GPU, unless the cells show otherwise.
"""

import site
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode, has_torch_function
from torch.utils._pytree import tree_leaves

from ....diagnosis.tensors import nodes_behind
from ....diagnosis.tracing import OperatorCalls
from ....isolation.locations import is_users, quote
from .constants import constants_on_cpu

_PACKAGE = str(Path(__file__).parents[3])
_LIBRARIES = tuple(site.getsitepackages())

# These take a tensor only for its numbers or its size, and not for its device.
_FACTORIES = {"arange", "empty", "eye", "full", "linspace", "ones", "rand", "randn", "zeros"}
# These take tensors from two devices. The result is where the first one is.
_MAY_MIX = {"copy_", "expand_as", "new_tensor", "reshape_as", "tensor_split", "view_as"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_JOINING = {"cat", "concat", "stack"}  # unlike arithmetic, these refuse a 0-dim CPU tensor too


def _tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, Tensor)]


def _why_on_cpu(value: Any) -> str:
    """How `value` came to be on the CPU, or "" if it would be on the GPU."""
    return getattr(value, "_why_on_cpu", "")


def mark_on_cpu(result: Any, why: str) -> None:
    """Let the tensors in `result` count as being on the CPU, unless `why` is empty."""
    for tensor in _tensors(result):
        vars(tensor)["_why_on_cpu"] = why


def _learners_frame() -> FrameType | None:
    """The learner's code that made the current call. None if this package made it."""
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file != __file__ and is_users(file):
            if file.startswith(_PACKAGE):
                return None
            if not file.startswith(_LIBRARIES):
                return frame
        frame = frame.f_back
    return None


def _line(frame: FrameType) -> str:
    return quote(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _asks_for_the_device(frame: FrameType) -> bool:
    """Such code may take another branch on a GPU, so what it says of the CPU proves nothing."""
    code = frame.f_code
    return bool({"is_cuda", "is_cpu", "cuda"} & {*code.co_names, *code.co_consts}) or (
        "type" in code.co_names and "cpu" in code.co_consts
    )


def _made(name: str, frame: FrameType) -> str:
    return (
        f"`{name}` makes a tensor on the CPU at {_line(frame)}\n"
        "A new tensor starts on the CPU. Make it with `device=x.device`, or by `x.new_zeros(...)`."
    )


def _moved(how: str, frame: FrameType) -> str:
    return (
        f"{how} puts a tensor on the CPU at {_line(frame)}\n"
        "Keep it where the input is, or bring it back with `.to(x.device)`."
    )


class _FromNumPy(OperatorCalls):
    """`torch.from_numpy`, like `torch.Tensor([...])`, shows only at the dispatcher."""

    def made(self, name: str, tensor: Tensor) -> None:
        if name == "lift_fresh" and (frame := _learners_frame()):
            mark_on_cpu(tensor, _moved("`torch.from_numpy` or `torch.Tensor`", frame))


class _PretendGpu(TorchFunctionMode):
    def __init__(self, notebook_device: torch.device) -> None:
        super().__init__()
        self.faults: list[str] = []
        # All of these equal "cpu", so they are told apart by identity. Each has its `_why_on_cpu`.
        self._devices = [(notebook_device, "")]
        self._cells: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, frame = getattr(func, "__name__", ""), _learners_frame()
        if frame:
            self._mark_constants(frame)
        result = func(*args, **kwargs)
        given = _tensors((args, kwargs))
        if isinstance(result, torch.device) and given:
            self._devices.append((result, _why_on_cpu(given[0])))
        if frame is None:
            why = ""
        elif (asked := self._destination(name, args, kwargs, frame)) is not None:
            why = asked
            if any(result is tensor and why != _why_on_cpu(tensor) for tensor in given):
                result = result.clone()  # as a move between devices would
        elif not given or name in _FACTORIES or (name.endswith("tensor") and _is_list(args)):
            # Any mode that is still active is that of `with torch.device(...)`.
            why = "" if has_torch_function((None,)) else _made(f"torch.{name}", frame)
        else:
            why = self._follow(name, args, kwargs, frame)
        mark_on_cpu([t for t in _tensors(result) if not any(t is other for other in given)], why)
        return result

    def _mark_constants(self, frame: FrameType) -> None:
        if frame.f_code.co_filename in self._cells:
            return
        self._cells.add(frame.f_code.co_filename)
        for name, cell, line, tensor in constants_on_cpu(frame):
            why = (
                f"`{name}` is made on the CPU at {quote(cell, line, '<module>')}\n"
                f"It stays there. Where you use it, write `{name}.to(x.device)`."
            )
            mark_on_cpu(tensor, why)

    def _destination(self, name: str, args: Any, kwargs: Any, frame: FrameType) -> str | None:
        """The `_why_on_cpu` of the result, if the call says where the result is to be."""
        if name == "cpu":
            return _moved("`.cpu()`", frame)
        if name == "type" and any(isinstance(arg, type) for arg in args):
            return _moved("A type such as `torch.FloatTensor`", frame)
        targets = [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]
        for target in targets:
            if isinstance(target, Tensor):
                return _why_on_cpu(target)
            if isinstance(target, str | torch.device):
                for device, why in self._devices:
                    if device is target:
                        return why
                hard_coded = "cpu" in frame.f_code.co_consts and not _asks_for_the_device(frame)
                return _moved('The device `"cpu"`', frame) if hard_coded else ""
        return None

    def _follow(self, name: str, args: Any, kwargs: Any, frame: FrameType) -> str:
        """Note what a GPU would refuse in this call, and return the result's `_why_on_cpu`."""
        first, *others = given = _tensors((args, kwargs))
        if name in ("numpy", "__array__"):
            if not (_why_on_cpu(first) or kwargs.get("force") or _asks_for_the_device(frame)):
                self.faults.append(
                    f"NumPy cannot read a GPU's memory, and it is given a tensor at {_line(frame)}"
                    "\nKeep the arithmetic in torch."
                )
        elif name in _MAY_MIX:
            return _why_on_cpu(first)
        elif name in _INDEXING:
            indices = [index for index in _tensors(args[1:2]) if index.dim()]
            # A GPU tensor takes CPU indices, and assigning to a plain slice copies between devices.
            others = _tensors(args[2:]) if indices else []
            given = [first, *others, *(indices if _why_on_cpu(first) else ())]
        on_cpu = [tensor for tensor in given if _why_on_cpu(tensor)]
        if len(on_cpu) == len(given):
            return _why_on_cpu(first)
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        for tensor in on_cpu:
            if tensor.dim() or name in _JOINING or (in_place and tensor is first):
                why, line = _why_on_cpu(tensor), _line(frame)
                meeting = f"\nIt meets a tensor that is on the GPU at {line}"
                self.faults.append(why if line in why else why + meeting)
        return ""

    def hand_back(self, what: str, results: Any, smallest_dim: int = 0) -> None:
        for tensor in _tensors(results):
            if _why_on_cpu(tensor) and tensor.dim() >= smallest_dim:
                self.faults.append(f"{what} would be on the CPU. {_why_on_cpu(tensor)}")


def _is_list(args: Sequence[Any]) -> bool:
    return bool(args) and isinstance(args[0], list | tuple)


def fault_on_gpu(
    operator: Callable[..., Any], args: Sequence[Any], notebook_device: torch.device
) -> str | None:
    """The first mix-up of devices in either pass, had `args` been on a GPU.

    `notebook_device` is what `setup` returned, which would have been the GPU as well.
    """
    with _FromNumPy(), _PretendGpu(notebook_device) as gpu:
        returned = operator(*args)
        gpu.hand_back("The result", returned)
        outputs = [y for y in _tensors(returned) if y.requires_grad]
        leaves = [x for x in _tensors(args) if x.requires_grad]
        for node in nodes_behind(outputs):
            if isinstance(node, BackwardCFunction):  # autograd moves a 0-dim gradient by itself
                node.register_hook(lambda grads, _: gpu.hand_back("A gradient", grads, 1))
        if outputs and leaves:
            # Given tensors in place of edges, PyTorch would leave the mode during backward.
            roots, ends = ([get_gradient_edge(t) for t in group] for group in (outputs, leaves))
            grads = [torch.ones_like(y) for y in outputs]
            torch.autograd.grad(roots, ends, grads, allow_unused=True)
    heading = "This works on the CPU, but would fail with its inputs on a GPU."
    return f"{heading}\n{gpu.faults[0]}" if gpu.faults else None
