"""Ways to lay the same values out in memory. Gaps hold NaN, so reading one shows."""

import torch


def transposed(tensor):
    order = tuple(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def sliced(tensor):
    wide = tensor.new_full([2 * size + 1 for size in tensor.shape], torch.nan)
    return wide[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)


def offset(tensor):
    return tensor.new_full((tensor.numel() + 3,), torch.nan)[3:].view(tensor.shape).copy_(tensor)


def padded(tensor):
    """Dense rows, with one element between each and the next."""
    wide = tensor.new_full((*tensor.shape[:-1], tensor.shape[-1] + 1), torch.nan)
    return wide[..., :-1].copy_(tensor)


def negative_bit(tensor):
    return torch._neg_view(-tensor)


def repeated(tensor):
    """Stride 0 in the first dimension. This and `constant` change the values."""
    return tensor[:1].expand(tensor.shape) if tensor.dim() else tensor


def constant(tensor):
    """Stride 0 throughout, like the gradient of a sum."""
    return tensor.new_tensor(0.75).expand(tensor.shape)


def contiguous(tensor):
    return tensor.contiguous()


LAYOUTS = [contiguous, transposed, channels_last, sliced, offset, negative_bit, repeated]
GRAD_LAYOUTS = [*LAYOUTS, constant]
