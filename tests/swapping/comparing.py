"""Compare a swapped module with a copy that was not swapped. It needs no pytest."""

import copy

import torch

import tutorial_ops as ops


def perturbed(model):
    """`model` with every parameter moved, since a weight of 1 and a bias of 0 hide mistakes."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn(parameter.shape, generator=generator)
    return model


def results(model, x):
    """The output and every gradient."""
    x = x.clone().requires_grad_()
    y = model(x)
    y = y if isinstance(y, torch.Tensor) else y[0]
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    wanted = [x, *model.parameters()]
    return [y, *torch.autograd.grad(y, wanted, grad, allow_unused=True, materialize_grads=True)]


def assert_same(model, original, x, tolerance=1e-5):
    """Hold the output's layout, and each result's dtype and values, to the original's."""
    found, expected = results(model, x), results(original, x)
    for memory_format in (torch.contiguous_format, torch.channels_last):
        if expected[0].is_contiguous(memory_format=memory_format):
            assert found[0].is_contiguous(memory_format=memory_format)
    for a, b in zip(found, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert (a - b).double().norm() <= tolerance * max(b.double().norm(), 1)


def swap_and_compare(model, x, tolerance=1e-5, backend="function"):
    """Swap `model`, check that it computes what it did, and return the names."""
    original = copy.deepcopy(perturbed(model))
    names = ops.swap_modules(model, backend=backend)
    assert_same(model, original, x, tolerance)
    assert list(model.state_dict()) == list(original.state_dict())
    return names


def check_channels_first(module):
    """Swap a LayerNorm over 5 channels, and compare it in each layout and mix of dtypes."""
    original = copy.deepcopy(perturbed(module))
    assert ops.swap_modules(module, backend="function") == [""], type(module)
    assert isinstance(module, ops.LayerNorm2d) and isinstance(module, type(original))
    generator = torch.Generator().manual_seed(2)
    for shape in ((2, 5, 3, 7), (3, 5, 4, 1), (2, 5, 1, 1)):
        x = torch.randn(shape, generator=generator)
        for image in (x, x.contiguous(memory_format=torch.channels_last)):
            assert_same(module, original, image)
            assert_same(module, original, image.bfloat16(), tolerance=0.05)
    module(x.requires_grad_()).relu_().sum().backward()  # an in-place activation often follows
