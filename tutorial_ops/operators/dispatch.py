"""Choosing an operator's backend, and running it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from tutorial_ops.operators.autograd import (
    Call,
    HandWritten,
    torch_func_is_active,
    transform_is_active,
)
from tutorial_ops.operators.checks import check_choice
from tutorial_ops.operators.tracing import as_tuple, can_launch_on, is_exporting, registered
from tutorial_ops.operators.transforms import Transformable

# The tensors, of which the first is the input and the others may be None, and the options.
Arguments = tuple[tuple[Any, ...], tuple[Any, ...]]


@dataclass(frozen=True)
class Operator:
    """An operator's backends, by name.

    A backend is a module. `composed` has one function, which autograd differentiates:

        forward(*tensors, *options) -> output

    So has a backend that calls one of PyTorch's differentiable operators. Every other backend has
    two, which never see autograd or autocast:

        forward(*tensors, *options) -> (output, *saved)
        backward(grad, *tensors, *saved, *options, needs) -> a gradient or None for each tensor

    `needs` holds a bool for each tensor, and each of `saved` begins with the input's batch
    dimensions. A compiled backend also has `missing(device)`, which returns what to install, or
    None, and raises with that text if run. Its results must be as `signature.py` describes them.

    An operator with several outputs has them all in the place of `output`, and a gradient for each
    in the place of `grad`. An output that was not asked for is None, as is the gradient of one that
    was not used.
    """

    name: str
    backends: dict[str, ModuleType]
    # Checks and casts (*tensors, *options), and returns the two groups as a backend takes them.
    prepare: Callable[..., Arguments]
    # What registration.py needs: the names and types of arguments and results, and the fake kernel.
    signature: ModuleType
    # Names the backend that "auto" takes, given (*tensors, *options), or returns an unlisted one.
    auto: Callable[..., str | ModuleType]
    # Whether the input takes any number of leading batch dimensions, or exactly one.
    any_batch_shape: bool = True
    # Whether the other tensors have the input's batch dimensions too, or are parameters.
    all_batched: bool = False
    outputs: int = 1

    def check_backend(self, backend: str) -> None:
        check_choice(f"backend for {self.name}", backend, ("auto", *self.backends))

    def compiled_backends(self) -> list[str]:
        return [name for name, module in self.backends.items() if hasattr(module, "missing")]

    def missing(self, backend: str, device: torch.device) -> str | None:
        """Say why `backend` cannot run on `device`, or return None if it can."""
        module = self.backends[backend]
        return module.missing(device) if hasattr(module, "missing") else None

    def run(self, backend: str, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        """Run on the arguments that `prepare` returned."""
        transformed = transform_is_active()
        if transformed and torch.compiler.is_dynamo_compiling() and not torch_func_is_active():
            # torch.compile does not see the tangents of dual tensors that were made outside it.
            return torch.compiler.disable(self.run)(backend, tensors, options)
        chosen: str | ModuleType = backend
        if backend == "auto":
            # A transform can do most with an operator that it can see into.
            chosen = "composed" if transformed else self.auto(*tensors, *options)
        elif not (isinstance(backend, str) and backend in self.backends):
            self.check_backend(backend)

        module = self.backends[chosen] if isinstance(chosen, str) else chosen
        if not hasattr(module, "backward"):
            return module.forward(*tensors, *options)

        if hasattr(module, "missing") and (transformed or not can_launch_on(tensors)):
            # Only now is the dispatcher worth its time, which rivals that of a small kernel.
            return self._outputs(as_tuple(registered(self.name)(*tensors, *options, chosen)))
        if is_exporting():
            # Export keeps the calls of forward alone, so autograd must be able to follow them.
            return self._outputs(module.forward(*tensors, *options))
        if torch.compiler.is_dynamo_compiling():
            from tutorial_ops.operators.opaque import apply

            return apply(self.name, chosen, tensors, options)
        return self.apply(module, tensors, options)

    def apply(self, module: ModuleType, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        """Run a backend's `forward`, in an autograd Function that will call its `backward`."""
        if transform_is_active():
            return self._outputs(Transformable.apply(Call(self, module, options), *tensors))
        return HandWritten.apply(Call(self, module, options), *tensors)

    def _outputs(self, results: tuple[Any, ...]) -> Any:
        """Drop what a backend returns only for its backward."""
        return results[0] if self.outputs == 1 else results[: self.outputs]
