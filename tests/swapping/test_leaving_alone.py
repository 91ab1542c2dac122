"""Modules that only look like GELU or LayerNorm."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tutorial_ops as ops
from tests.swapping.comparing import check_channels_first


def posing_as(name, base, forward):
    module, _, name = name.rpartition(".")
    return type(name, (base,), {"forward": forward, "__module__": module})


def over_channels(self, x, weight=None, eps=None):
    weight = self.weight if weight is None else weight
    x = x.permute(0, 2, 3, 1)
    return F.layer_norm(x, x.shape[3:], weight, self.bias, eps or self.eps).permute(0, 3, 1, 2)


def tanh_form(self, x):
    return F.gelu(x, approximate="tanh")


NOT_GELU = {
    "sigmoid": lambda self, x: x * torch.sigmoid(1.702 * x),
    "clipped": lambda self, x: F.gelu(x).clamp(max=100),
    "other gradient": lambda self, x: x + (F.gelu(x) - x).detach(),
    "dropout in training": lambda self, x: F.dropout(F.gelu(x), 0.5, self.training),
    "learnt scale": lambda self, x: F.gelu(x) * self.scale,
    "child": lambda self, x: self.child(F.gelu(x)),
    "second argument": lambda self, x, gate=1: F.gelu(x) * gate,
    "tuple": lambda self, x: (F.gelu(x), None),
}
NOT_LAYER_NORM_2D = {
    "weight plus 1": lambda self, x: over_channels(self, x, self.weight + 1),
    "frozen weight": lambda self, x: over_channels(self, x, self.weight.detach()),
    "fixed eps": lambda self, x: over_channels(self, x, eps=1e-6),
    "rms": lambda self, x: F.rms_norm(x.permute(0, 2, 3, 1), [5], self.weight).permute(0, 3, 1, 2),
    "whole image": lambda self, x: F.group_norm(x, 1, self.weight, self.bias, self.eps),
    "any rank": lambda self, x: nn.LayerNorm.forward(self, x.movedim(1, -1)).movedim(-1, 1),
    "activation": lambda self, x: over_channels(self, x).relu(),
}


def assert_left_alone(module):
    cls, attributes, state = type(module), set(vars(module)), torch.get_rng_state()
    assert ops.swap_modules(nn.Sequential(module)) == []
    assert type(module) is cls and set(vars(module)) == attributes
    assert torch.equal(torch.get_rng_state(), state)


def test_the_same_disguise_with_the_right_maths_is_swapped():
    """Without this, the tests below could pass because no disguise works."""
    gelu = posing_as("timm.layers.GELU", nn.Module, tanh_form)()
    assert ops.swap_modules(gelu) == [""]
    assert gelu.approximate == "tanh"  # the maths decides, and not the name
    forward = lambda self, x: over_channels(self, x)  # noqa: E731
    check_channels_first(posing_as("timm.layers.LayerNorm2d", nn.LayerNorm, forward)(5))


@pytest.mark.parametrize("name", NOT_GELU)
def test_a_known_gelu_with_other_maths(name):
    module = posing_as("timm.layers.GELU", nn.Module, NOT_GELU[name])()
    module.scale, module.child = nn.Parameter(torch.ones(())), nn.Identity()
    assert_left_alone(module)


@pytest.mark.parametrize("name", NOT_LAYER_NORM_2D)
def test_a_known_layer_norm_with_other_maths(name):
    assert_left_alone(
        posing_as("timm.layers.LayerNorm2d", nn.LayerNorm, NOT_LAYER_NORM_2D[name])(5)
    )


@pytest.mark.parametrize("package", ["mine", "timmy.layers", "transformers_modules.someone"])
def test_a_known_name_in_another_package(package):
    assert_left_alone(posing_as(f"{package}.GELUTanh", nn.Module, tanh_form)())


@pytest.mark.parametrize("base", [nn.GELU, nn.LayerNorm, ops.LayerNorm], ids=["GELU", "LN", "ours"])
def test_a_subclass_with_its_own_forward(base):
    class Subclass(base):
        def forward(self, x):  # no probe could find this
            return super().forward(x) * (2 if len(x) == 1234 else 1)

    assert_left_alone(Subclass() if base is nn.GELU else Subclass(5))


def test_a_second_base_that_changes_what_super_means():
    class Scaled(nn.LayerNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    known = posing_as("timm.LayerNorm", nn.LayerNorm, lambda self, x: super(known, self).forward(x))
    assert ops.swap_modules(known(5)) == [""]
    assert_left_alone(type("Both", (known, Scaled), {})(5))


def test_an_instance_whose_forward_was_replaced():
    module = nn.LayerNorm(5)
    module.forward = lambda x, before=module.forward: before(x.cpu())
    assert_left_alone(module)


def test_a_patched_class(monkeypatch):
    monkeypatch.setattr(nn.GELU, "forward", NOT_GELU["sigmoid"])
    assert_left_alone(nn.GELU())


@pytest.mark.parametrize("name", ["backend", "approximate"])
@pytest.mark.parametrize("value", ["mine", torch.ones(2)], ids=["text", "tensor"])
def test_an_attribute_that_ours_would_overwrite(name, value):
    module = posing_as("timm.GELUTanh", nn.Module, tanh_form)()
    setattr(module, name, value)
    assert_left_alone(module)
    assert getattr(module, name) is value


def test_channels_first_as_transformers_4_wrote_it():
    """It is no `nn.LayerNorm`, takes its statistics in float32, and keeps the input's layout."""

    def forward(self, x):
        variance, mean = torch.var_mean(x.float(), 1, correction=0, keepdim=True)
        normal = ((x.float() - mean) * (variance + self.eps).rsqrt()).to(x.dtype)
        return normal * self.weight.view(-1, 1, 1) + self.bias.view(-1, 1, 1)

    module = posing_as("transformers.models.sam.SamLayerNorm", nn.Module, forward)()
    module.weight, module.bias = nn.Parameter(torch.ones(5)), nn.Parameter(torch.zeros(5))
    module.eps, module.data_format, module.normalized_shape = 1e-6, "channels_first", (5,)
    check_channels_first(module)
    assert module.half()(torch.ones(2, 5, 3, 3)).dtype == torch.float32
