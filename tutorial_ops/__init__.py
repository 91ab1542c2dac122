"""The solutions to a course on custom PyTorch operators, and the tools that build them."""

from tutorial_ops.diagnosis import diagnose
from tutorial_ops.operators.attention import attention
from tutorial_ops.operators.catalogue import backends
from tutorial_ops.operators.gelu import gelu
from tutorial_ops.operators.layer_norm import layer_norm
from tutorial_ops.operators.layer_norm_2d import layer_norm_2d
from tutorial_ops.operators.linear_cross_entropy import linear_cross_entropy
from tutorial_ops.operators.mlp import fused_mlp
from tutorial_ops.operators.modules import GELU, FusedMLP, LayerNorm, LayerNorm2d
from tutorial_ops.swapping import swap_modules
from tutorial_ops.toolchain import BuildError, KernelError, load, load_inline, load_kernels

__all__ = [
    "GELU",
    "BuildError",
    "FusedMLP",
    "KernelError",
    "LayerNorm",
    "LayerNorm2d",
    "attention",
    "backends",
    "diagnose",
    "fused_mlp",
    "gelu",
    "layer_norm",
    "layer_norm_2d",
    "linear_cross_entropy",
    "load",
    "load_inline",
    "load_kernels",
    "swap_modules",
]
