"""The operators by name, and which of their backends can run here."""

import torch

from tutorial_ops.operators import attention, gelu, layer_norm, layer_norm_2d, mlp
from tutorial_ops.operators.checks import check_choice
from tutorial_ops.operators.registration import register

OPERATORS = {
    folder.OPERATOR.name: folder.OPERATOR
    for folder in (gelu, layer_norm, layer_norm_2d, mlp, attention)
}
register(list(OPERATORS.values()))


def backends(name: str) -> list[str]:
    """Return the backends of the operator `name` that can run here, on the CPU or on a GPU.

    It compiles nothing. Every operator also takes "auto", which picks one of these.
    """
    check_choice("the operator's name", name, OPERATORS)
    operator = OPERATORS[name]
    devices = [torch.device("cpu"), *([torch.device("cuda")] if torch.cuda.is_available() else [])]
    return [
        backend
        for backend in operator.backends
        if any(operator.missing(backend, device) is None for device in devices)
    ]
