"""The two memory formats of an image batch. The result has the input's."""

from torch import Tensor


def is_channels_last(input: Tensor) -> bool:
    """Whether a pixel's channels lie nearer to each other than to the next pixel."""
    _, C, H, W = input.shape
    if C == 1 or H * W == 1:  # both formats are the same memory, so go by which has work to share
        return C > 1
    return 0 < input.stride(1) < input.stride(3 if W > 1 else 2)


def in_format_of(input: Tensor, output: Tensor) -> Tensor:
    """Lay `output` out as a convolution would for `input`, copying only where it is not yet."""
    if input.is_contiguous() or not is_channels_last(input):
        return output.contiguous()
    # This is contiguous(memory_format=torch.channels_last), which vmap does not support.
    pixels = output.movedim(1, -1)
    return output if pixels.is_contiguous() else pixels.contiguous().movedim(-1, 1)
