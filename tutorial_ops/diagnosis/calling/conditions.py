"""The settings under which an operator is called, so that its results repeat and faults show."""

import contextlib
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .operator_under_test import OperatorUnderTest


class ContextLost(BaseException):
    """A kernel has poisoned the CUDA context, so nothing more can run in this process."""


def require_context(device: torch.device) -> None:
    if device.type == "cuda":
        try:
            torch.cuda.synchronize(device)
        except RuntimeError as error:
            raise ContextLost(str(error).splitlines()[0]) from None


def seed_everything(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        module.train(module in training)  # its own `train` may do more than set the flag
        for part in module.modules():
            part.training = part in training


@contextlib.contextmanager
def on_import(pulse: Callable[[], None]) -> Iterator[None]:
    """Call `pulse` as modules are imported. Dynamo's take many seconds in all, which is no hang."""
    asked: set[str] = set()

    def find_spec(name: str, *_: Any) -> None:
        if name not in asked:
            asked.add(name)
            pulse()

    finder: Any = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextlib.contextmanager
def controlled(tested: OperatorUnderTest) -> Iterator[None]:
    """The conditions for probing. On leaving, the generators and the Modules are as they were."""
    device = tested.given.device

    def override(owner: Any, name: str, value: bool) -> None:
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for context in (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.inference_mode(False),
            torch.enable_grad(),
            # On a GPU, backward would otherwise run on a thread that nothing here can trace.
            torch.autograd.set_multithreading_enabled(False),
            torch.autograd.set_detect_anomaly(False),
            torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False),
            warnings.catch_warnings(action="ignore"),
            tested.state.borrowed(),
            tested.reference_state.borrowed(),
        ):
            stack.enter_context(context)  # type: ignore[arg-type]
        # `empty` and its relatives return NaN, in C++ too, so that a read of it shows and repeats.
        # `use_deterministic_algorithms` is the same switch, but it also imports the compiler.
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("warn")
        override(torch.utils.deterministic, "fill_uninitialized_memory", True)
        if device.type == "cuda":  # TF32 would pass for a wrong result
            override(torch.backends.cuda.matmul, "allow_tf32", False)
            override(torch.backends.cudnn, "allow_tf32", False)
        yield
