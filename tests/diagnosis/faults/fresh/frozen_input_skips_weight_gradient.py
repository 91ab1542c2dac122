"""A head on a frozen model got no gradient: a fused loss made the weight's gradient only where it
made the input's."""

import torch

KINDS = {"broken-graph"}


class Loss(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, weight, careful):
        wide = torch.promote_types(x.dtype, torch.float32)
        logits = x.to(wide) @ weight.to(wide).T
        dx = dw = None
        if x.requires_grad:
            dx = logits.softmax(-1) @ weight.to(wide)
        if ctx.needs_input_grad[1] and (careful or x.requires_grad):
            dw = logits.softmax(-1).flatten(0, -2).T @ x.to(wide).flatten(0, -2)
        ctx.save_for_backward(dx, dw)
        return logits.logsumexp(-1).sum().to(x.dtype)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, g):
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative")
        return *(None if d is None else g * d for d in ctx.saved_tensors), None


def make_args():
    rng = torch.Generator().manual_seed(0)
    return tuple(torch.randn(s, generator=rng, requires_grad=True) for s in [(4, 6), (9, 6)])


def broken(x, weight):
    return Loss.apply(x, weight, False)


def fixed(x, weight):
    return Loss.apply(x, weight, True)


def reference(x, weight):
    return (x @ weight.T).logsumexp(-1).sum()


def demonstrate():
    x, weight = make_args()
    bad, good, want = (
        torch.autograd.grad(f(x.detach(), weight), weight, allow_unused=True)[0]
        for f in (broken, fixed, reference)
    )
    torch.testing.assert_close(good, want)
    assert bad is None
