"""A loss's backward wiped out another row's gradient: for an ignored label it stored a zero, at an
address made from the label -100."""

import torch
import triton
import triton.language as tl

KINDS = {"memory-error"}


@triton.jit
def _spread(g, labels, dx, rows, classes, GUARD: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    label = tl.load(labels + row, mask=row < rows, other=0)
    kept = (row < rows) & (label != -100)
    value = tl.where(kept, -tl.load(g + row, mask=row < rows, other=0.0), 0.0)
    tl.store(dx + row * classes + label, value, mask=kept if GUARD else row < rows)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logs, labels, guard):
        ctx.save_for_backward(labels)
        ctx.shape, ctx.guard = logs.shape, guard
        return reference(logs, labels)

    @staticmethod
    def backward(ctx, g):
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative")
        (labels,) = ctx.saved_tensors
        g = g.to(torch.promote_types(g.dtype, torch.float32)).contiguous()
        dx = g.new_zeros(ctx.shape)
        if dx.numel():
            _spread[(triton.cdiv(len(dx), 128),)](
                g, labels.contiguous(), dx, *dx.shape, ctx.guard, 128
            )
        return dx, None, None


def make_args():
    rng = torch.Generator().manual_seed(0)
    return torch.randn(5, 9, generator=rng).log_softmax(-1).requires_grad_(), torch.tensor(
        [2, 7, 0, 2, 8]
    )


def broken(logs, labels):
    return Loss.apply(logs, labels, False)


def fixed(logs, labels):
    return Loss.apply(logs, labels, True)


def reference(logs, labels):
    return torch.nn.functional.nll_loss(logs, labels, reduction="none")


def demonstrate():
    x, labels = torch.randn(2, 103, requires_grad=True), torch.tensor([3, -100])
    bad, good, want = (
        torch.autograd.grad(f(x, labels).sum(), x)[0] for f in (broken, fixed, reference)
    )
    torch.testing.assert_close(good, want)
    assert not bad.any()
