"""Keeps the first stage of `torch.compile`, which reads bytecode, out of our autograd Functions.

That stage records a backward once, with grad mode off, and inlines a forward whose inputs need no
gradient. It would lose second derivatives and tangents without a word. The next stage runs the
Function for real, on fake tensors, and hands the compiler every call that it makes.

The decorator imports that first stage, which takes seconds, so only a call that is already being
compiled imports this module.
"""

from typing import Any

import torch

from tutorial_ops.operators.catalogue import OPERATORS


@torch.compiler.allow_in_graph
def apply(name: str, backend: str, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    operator = OPERATORS[name]
    return operator.apply(operator.backends[backend], tensors, options)
