"""A focal loss with an exponent below one had NaN gradients for confident predictions: the
probability rounded to 0 or 1, where the power's slope is infinite."""

import torch
import torch.nn.functional as F

KINDS = {"nonfinite"}


def make_args():
    rng = torch.Generator().manual_seed(0)
    logits = torch.randn(3, 7, generator=rng, requires_grad=True)
    return logits, torch.randint(2, (3, 7), generator=rng).float()


def broken(logits, target):
    p = logits.sigmoid()
    return -target * (1 - p) ** 0.5 * F.logsigmoid(logits) - (1 - target) * p**0.5 * F.logsigmoid(
        -logits
    )


def fixed(logits, target):
    x = logits.to(torch.promote_types(logits.dtype, torch.float32))
    yes, no = F.logsigmoid(x), F.logsigmoid(-x)
    return (-target * (0.5 * no).exp() * yes - (1 - target) * (0.5 * yes).exp() * no).to(
        logits.dtype
    )


def reference(logits, target):
    yes, no = F.softplus(-logits, threshold=40), F.softplus(logits, threshold=40)
    return target * (-no / 2).exp() * yes + (1 - target) * (-yes / 2).exp() * no


def demonstrate():
    torch.testing.assert_close(broken(*make_args()), reference(*make_args()))
    x, target = torch.tensor([-100.0, 100.0], requires_grad=True), torch.tensor([0.0, 1.0])
    bad, good, want = (
        torch.autograd.grad(f(x, target).sum(), x)[0] for f in (broken, fixed, reference)
    )
    torch.testing.assert_close(good, want)
    assert bad.isnan().any()
