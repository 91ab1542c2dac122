"""Checks on the real timm and torchvision, for an interpreter that has them and may lack pytest."""

import pickle

import timm
import torch
import torchvision
from timm import layers
from timm.layers import norm
from timm.models.metaformer import LayerNorm2dNoBias, LayerNormNoBias
from torch import nn
from torchvision.models import convnext

import tutorial_ops as ops
from tests.swapping.comparing import assert_same, check_channels_first, swap_and_compare

OURS = (ops.GELU, ops.LayerNorm, ops.LayerNorm2d)


def timm_layers():
    for cls in (layers.LayerNorm2d, norm.LayerNormExp2d, LayerNorm2dNoBias):
        check_channels_first(cls(5))
    check_channels_first(layers.LayerNorm2d(5, affine=False))
    for module in (layers.GELU(), layers.GELUTanh(), layers.LayerNorm(5), LayerNormNoBias(5)):
        assert swap_and_compare(module, 3 * torch.randn(7, 5)) == [""], module


def timm_lookalikes():
    classes = layers.LayerNormAct, layers.LayerNormAct2d, layers.RmsNorm2d, layers.SimpleNorm2d
    modules = [cls(5) for cls in (*classes, norm.LayerNormFp32, norm.LayerNorm2dFp32)]
    modules.append(layers.activations.QuickGELU())
    layers.set_fast_norm(True)
    modules += [layers.LayerNorm(5), layers.LayerNorm2d(5)]
    layers.set_fast_norm(False)
    assert ops.swap_modules(nn.ModuleList(modules)) == []


def torchvision_layers():
    check_channels_first(convnext.LayerNorm2d(5))


def whole(model):
    """Every GELU and LayerNorm in `model` is swapped, and it computes and pickles as before."""
    wanted = (nn.GELU, nn.LayerNorm, layers.GELU, layers.GELUTanh)
    names = [name for name, module in model.named_modules() if isinstance(module, wanted)]
    x = torch.randn(2, 3, 32, 32)
    assert len(names) >= 4
    assert swap_and_compare(model.eval(), x, tolerance=1e-4, backend="cpp") == names
    assert all(isinstance(model.get_submodule(name), OURS) for name in names)
    assert_same(pickle.loads(pickle.dumps(model)), model, x, tolerance=0)


def timm_convnext():
    for conv_mlp in (False, True):  # its blocks normalise channels last, or first
        sizes = {"depths": (1, 1, 1, 1), "dims": (8, 12, 16, 20)}
        whole(timm.models.ConvNeXt(**sizes, conv_mlp=conv_mlp, ls_init_value=1.0))


def timm_vit():
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 2, "num_heads": 2}
    whole(timm.models.VisionTransformer(**sizes, act_layer="gelu_tanh"))


def timm_swin():
    sizes = {"img_size": 32, "embed_dim": 12, "depths": (2, 1), "num_heads": (2, 2)}
    whole(timm.models.SwinTransformer(**sizes, window_size=4))


def torchvision_convnext():
    stages = [convnext.CNBlockConfig(8, 12, 1), convnext.CNBlockConfig(12, None, 1)]
    whole(convnext.ConvNeXt(stages, layer_scale=1.0))


def torchvision_vit():
    whole(torchvision.models.VisionTransformer(32, 8, 2, 2, 12, 20))


def torchvision_swin():
    whole(torchvision.models.SwinTransformer([4, 4], 12, [2, 1], [2, 2], [4, 4]))


def main():
    torch.manual_seed(0)
    for name, check in list(globals().items()):
        if name.startswith(("timm_", "torchvision_")):
            check()
            print(name)


if __name__ == "__main__":
    main()
