"""The broken operators that the lessons repair, and what the lessons need around them.

Each `Posted...` is wrong on purpose: do not copy from it.
"""

from .attention import PostedAttention, attention_library
from .guard_page import guarded
from .layer_norm_2d import PostedLayerNorm2d
from .mlp import PostedMLP
from .native_layer_norm import PostedNativeFunction, PostedNativeLayerNorm
from .pretrained import distilgpt2
from .ranks import torchrun

__all__ = [
    "PostedAttention",
    "PostedLayerNorm2d",
    "PostedMLP",
    "PostedNativeFunction",
    "PostedNativeLayerNorm",
    "attention_library",
    "distilgpt2",
    "guarded",
    "torchrun",
]
