"""Under vmap, an operator that repeats its input repeated the batch: the rule called it on the
batched tensor and left the dimension as it was."""

import torch

KINDS = {"wrong-transform"}


def _register(name, careful):
    @torch.library.custom_op(f"fresh::{name}", mutates_args=())
    def op(x: torch.Tensor, dim: int) -> torch.Tensor:
        return torch.cat([x, x], dim).contiguous()

    def setup(ctx, inputs, output):
        ctx.dim = inputs[1]

    def backward(ctx, g):
        first, second = g.tensor_split(2, ctx.dim)
        return first + second, None

    def batched(info, in_dims, x, dim):
        return op(x.movedim(in_dims[0], 0), dim + 1 if careful and dim >= 0 else dim), 0

    op.register_fake(lambda x, dim: torch.cat([x, x], dim).contiguous())
    op.register_autograd(backward, setup_context=setup)
    op.register_vmap(batched)
    return op


_broken, _fixed = _register("twice_broken", False), _register("twice_fixed", True)


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(3, 5, generator=rng, requires_grad=True),)


def broken(x):
    return _broken(x, 0)


def fixed(x):
    return _fixed(x, 0)


def reference(x):
    return torch.cat([x, x])


def demonstrate():
    x = torch.randn(4, 3, 5)
    torch.testing.assert_close(torch.vmap(fixed)(x), torch.vmap(reference)(x))
    assert torch.vmap(broken)(x).shape != torch.vmap(reference)(x).shape
