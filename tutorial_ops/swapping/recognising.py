"""Which modules `swap_modules` takes, and for what.

The name of the class that defines `forward` only makes a module a candidate. A name can mean other
maths in another version of a library, so each candidate must then pass a probe.
"""

import functools
import inspect
import numbers
from typing import Any

import torch.nn.functional as F
from torch import nn

from tutorial_ops.operators.modules import GELU, LayerNorm, LayerNorm2d
from tutorial_ops.swapping import probing

# One of our classes, and the attributes that its forward reads.
Match = tuple[type[nn.Module], dict[str, Any]]

# By top-level package, since classes move between a library's files.
KNOWN: dict[str, dict[str, type[nn.Module]]] = {
    "transformers": {
        "AccurateGELUActivation": GELU,
        "BloomGelu": GELU,  # √(2/π) to 8 digits, which is all that float32 holds
        "FastGELUActivation": GELU,  # to 10 digits
        "GELUActivation": GELU,
        "GELUTanh": GELU,
        "GeLU": GELU,
        "NewGELUActivation": GELU,
        "PytorchGELUTanh": GELU,
        "VitDetLayerNorm": LayerNorm2d,
    },
    "timm": {
        "GELU": GELU,
        "GELUTanh": GELU,
        "LayerNorm": LayerNorm,
        "LayerNorm2d": LayerNorm2d,
        "LayerNormExp2d": LayerNorm2d,
    },
    "torchvision": {"LayerNorm2d": LayerNorm2d},
}
DATA_FORMATS = {"channels_first": LayerNorm2d, "channels_last": LayerNorm}


def recognise(module: nn.Module) -> Match | None:
    """Return what `module` can become without a change in what it computes, or None."""
    owner = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    ours = _candidate(module, owner)
    if ours is None or _is_customised(module, owner):
        return None
    probes = {GELU: probing.gelu, LayerNorm: probing.layer_norm, LayerNorm2d: probing.layer_norm_2d}
    attributes = probing.run(probes[ours], module)
    if attributes is None:
        return None
    # An attribute of the user's must not be overwritten by one of ours.
    for name, value in attributes.items():
        present = getattr(module, name, value)
        if not isinstance(present, numbers.Integral | str) or present != value:
            return None
    return None if hasattr(module, "backend") else (ours, attributes)


def _candidate(module: nn.Module, owner: type) -> type[nn.Module] | None:
    if owner in (nn.GELU, nn.LayerNorm):
        return GELU if owner is nn.GELU else LayerNorm
    package, name = owner.__module__.partition(".")[0], owner.__name__
    # transformers copies these two into each model that uses them, under that model's name.
    if package == "transformers" and name.endswith("LayerNorm2d"):
        return LayerNorm2d
    if package == "transformers" and name.endswith("LayerNorm") and hasattr(module, "data_format"):
        return DATA_FORMATS.get(str(module.data_format))
    return KNOWN.get(package, {}).get(name)


def _is_customised(module: nn.Module, owner: Any) -> bool:
    """Whether this instance may do something that a probe would miss."""
    if "forward" in vars(module):  # as accelerate sets it, to move tensors between devices
        return True
    if len(inspect.signature(owner.forward).parameters) != 2:
        return True
    if owner in (nn.GELU, nn.LayerNorm):
        return False
    if getattr(module, "_fast_norm", False):  # timm's: it opts out of autocast's float32
        return True
    # Two of transformers' GELUs call whatever `act` holds.
    act = getattr(module, "act", F.gelu)
    act = act.func if isinstance(act, functools.partial) else getattr(act, "__func__", act)
    return not any(act is known for known in (F.gelu, *vars(owner).values()))
