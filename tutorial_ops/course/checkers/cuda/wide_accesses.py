"""Count a tensor's traffic as it is after nvcc has joined the four floats of a `float4`.

The emulator records `v.x` and `v.y` apart if `v` is a reference into a tensor. nvcc joins them,
because the type promises the alignment. It cannot join accesses through a `float*`.
"""

import torch

from ....toolchain import KernelError, Trace
from .reductions import Launch


def _is_used_as_float4(trace: Trace, launch: Launch, tensor: str) -> bool:
    """If it is, the sanitizer objects when it starts 8 bytes past a multiple of 16."""
    tensors = {name: values.clone() for name, values in trace.tensors.items()}
    tensors[tensor] = torch.cat([torch.zeros(2), tensors[tensor]])[2:]
    try:
        launch.kernel[launch.grid, launch.block](*tensors.values(), *launch.sizes)
    except KernelError as error:
        return error.kind == "misaligned"
    return False


def joined_counts(trace: Trace, launch: Launch, tensor: str) -> tuple[int, int]:
    """The requests and the sectors for a float32 `tensor`, which is only loaded or only stored."""
    if not _is_used_as_float4(trace, launch, tensor):
        return trace.requests(tensor), trace.sectors(tensor)
    rows = torch.stack(list(trace.accesses(tensor)), 1).tolist()
    # Each access to a group of four counts as its first float's. The three others come with it.
    firsts = [(request, element) for _, _, request, element, _ in rows if element % 4 == 0]
    sectors = {(request, element // 8) for request, element in firsts}
    return len({request for request, _ in firsts}), len(sectors)
