"""What every `cuda` backend needs in order to launch the kernels in its `.cu` file."""

import functools
from pathlib import Path
from typing import overload

import torch
from torch import Tensor

from tutorial_ops import toolchain
from tutorial_ops.operators.precision import compute_dtype
from tutorial_ops.toolchain.kernels import Kernel

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
}


@functools.cache
def kernels(source: Path, device: torch.device) -> toolchain.Kernels:
    """Compile `source` on first use, so that importing the package compiles nothing."""
    if problem := missing(device):
        raise RuntimeError(f"The 'cuda' backend cannot run on {device}. {problem}")
    return toolchain.load_kernels(source.read_text(encoding="utf-8"))


def instance(source: Path, device: torch.device, name: str, *template: torch.dtype | int) -> Kernel:
    """Return the kernel `name<template...>` of `source`, with each dtype as its C++ type."""
    words = [C_TYPES[word] if isinstance(word, torch.dtype) else str(word) for word in template]
    return kernels(source, device)[f"{name}<{', '.join(words)}>"]


def missing(device: torch.device) -> str | None:
    """Say why CUDA C++ cannot run on `device`, or return None if it can."""
    if device.type == "cpu":
        return toolchain.missing_compiler()
    if device.type == "cuda":
        return toolchain.missing_compiler() or toolchain.missing_nvcc()
    return "It takes CUDA tensors, or CPU tensors for the emulator."


def laid_out_like(model: Tensor, tensor: Tensor) -> Tensor:
    """Return `tensor` with the strides of `model`, copying it only if its memory differs.

    A kernel sees an address and nothing else: not the strides, nor the flags by which PyTorch
    marks a tensor as negated, or as zeros that have no memory at all.
    """
    if tensor.stride() == model.stride() and _memory_holds_values(tensor):
        return tensor
    return torch.empty_like(model).copy_(tensor)


@overload
def dense(tensor: Tensor) -> Tensor: ...
@overload
def dense(tensor: None) -> None: ...
def dense(tensor: Tensor | None) -> Tensor | None:
    """Return `tensor` as a kernel can read it in row-major order, copying it only if it must."""
    if tensor is None or (tensor.is_contiguous() and _memory_holds_values(tensor)):
        return tensor
    return torch.empty_like(tensor, memory_format=torch.contiguous_format).copy_(tensor)


def _memory_holds_values(tensor: Tensor) -> bool:
    return not (tensor.is_neg() or tensor._is_zerotensor())


def has_work(tensor: Tensor) -> bool:
    """Whether to launch at all: a GPU refuses a grid of no blocks, and meta has no memory."""
    return tensor.numel() > 0 and not tensor.is_meta


def accumulator(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor of the dtype in which the kernels compute on `like`."""
    return like.new_empty(shape, dtype=compute_dtype(like))


def add_up(parts: Tensor | None) -> Tensor | None:
    """Finish a sum of which each block left one part. Unlike atomics, this repeats exactly."""
    if parts is None:
        return None
    return parts[0] if len(parts) == 1 else parts.sum(0)
