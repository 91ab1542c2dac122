"""The entropy of a model that masks its padded vocabulary was NaN: a probability of zero was
multiplied by a logit of -inf."""

import torch

KINDS = {"nonfinite"}


class Entropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, careful):
        logs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
        p = logs.exp()
        if careful:
            logs = logs.clamp(min=torch.finfo(logs.dtype).min)
        entropy = -(p * logs).sum(-1)
        ctx.save_for_backward(-p * (logs + entropy[..., None]))
        return entropy.to(logits.dtype)

    @staticmethod
    def backward(ctx, g):
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative")
        return g[..., None] * ctx.saved_tensors[0], None


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(4, 11, generator=rng, requires_grad=True),)


def broken(logits):
    return Entropy.apply(logits, False)


def fixed(logits):
    return Entropy.apply(logits, True)


def reference(logits):
    return torch.distributions.Categorical(logits=logits, validate_args=False).entropy()


def demonstrate():
    x = make_args()[0].detach()
    torch.testing.assert_close(broken(x), reference(x))
    x[:, 8:] = float("-inf")
    torch.testing.assert_close(fixed(x), reference(x))
    assert broken(x).isnan().all()
