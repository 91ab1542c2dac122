"""A loss on soft targets had wrong gradients for weighted ones: forward allowed for their sum, and
backward took it to be one."""

import torch

KINDS = {"wrong-gradient"}


def _register(name, careful):
    @torch.library.custom_op(f"fresh::{name}", mutates_args=())
    def op(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        wide = torch.promote_types(logits.dtype, torch.float32)
        return reference(logits.to(wide), target.to(wide)).to(logits.dtype).contiguous()

    def setup(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    def backward(ctx, g):
        logits, target = (
            t.to(torch.promote_types(t.dtype, torch.float32)) for t in ctx.saved_tensors
        )
        total = target.sum(-1, keepdim=True) if careful else 1
        g = g[..., None]
        return g * (total * logits.softmax(-1) - target), -g * logits.log_softmax(-1)

    op.register_fake(lambda logits, target: logits.new_empty(logits.shape[:-1]))
    op.register_autograd(backward, setup_context=setup)
    return op


_broken, _fixed = _register("soft_broken", False), _register("soft_fixed", True)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(4, 9, generator=rng, requires_grad=True), torch.randn(
        4, 9, generator=rng
    ).softmax(-1)


def failing_args():
    """`diagnose` keeps probabilities summing to one, so it has to be given weighted ones."""
    logits, target = make_args()
    return logits, target / 2


def broken(logits, target):
    return _broken(logits, target)


def fixed(logits, target):
    return _fixed(logits, target)


def reference(logits, target):
    return -(target * logits.log_softmax(-1)).sum(-1)


def demonstrate():
    x, target = make_args()
    bad, good, want = (
        torch.autograd.grad(f(x, target / 2).sum(), x)[0] for f in (broken, fixed, reference)
    )
    torch.testing.assert_close(good, want)
    assert not torch.allclose(bad, want)
