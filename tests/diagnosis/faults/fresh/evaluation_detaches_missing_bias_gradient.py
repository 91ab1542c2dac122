"""A fused linear layer and loss trained well and raised in evaluation: forward made the gradients
only if they were wanted, and then detached the bias's whenever there was a bias."""

import pytest
import torch
import torch.nn.functional as F

KINDS = {"grad-mode"}


class Loss(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, weight, bias, target, careful):
        wide = torch.promote_types(x.dtype, torch.float32)
        logits = F.linear(x.to(wide), weight.to(wide), bias.to(wide))
        loss = F.cross_entropy(logits, target, reduction="sum")
        dx = dw = db = None
        if any(ctx.needs_input_grad):
            kept = (target != -100)[:, None]
            d = (logits.softmax(-1) - F.one_hot(target.clamp(min=0), len(weight))) * kept
            dx, dw, db = d @ weight.to(wide), d.T @ x.to(wide), d.sum(0)
        if (db if careful else bias) is not None:
            db = db.detach()
        ctx.save_for_backward(dx, dw, db)
        return loss.to(x.dtype)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, g):
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative")
        return *(g * d for d in ctx.saved_tensors), None, None


def make_args():
    rng = torch.Generator().manual_seed(0)
    floats = (torch.randn(s, generator=rng, requires_grad=True) for s in [(4, 6), (9, 6), (9,)])
    return *floats, torch.tensor([3, 0, 8, 3])


def broken(x, weight, bias, target):
    return Loss.apply(x, weight, bias, target, False)


def fixed(x, weight, bias, target):
    return Loss.apply(x, weight, bias, target, True)


def reference(x, weight, bias, target):
    return F.cross_entropy(F.linear(x, weight, bias), target, reduction="sum")


def demonstrate():
    args = [t.detach() for t in make_args()]
    torch.testing.assert_close(fixed(*args), reference(*args))
    with pytest.raises(AttributeError):
        broken(*args)
