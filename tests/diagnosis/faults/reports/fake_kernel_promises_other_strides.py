"""A registered operator was right in eager mode and tripped a stride assertion once compiled: its
fake kernel described a permuted result, and the real one returned a dense tensor."""

import torch

KINDS = {"bad-registration"}


def _register(name, fake):
    @torch.library.custom_op(f"reports::{name}", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        return x.transpose(0, 1).tanh().contiguous()

    def setup(ctx, inputs, output):
        ctx.save_for_backward(output)

    op.register_fake(fake)
    op.register_autograd(
        lambda ctx, g: (g * (1 - ctx.saved_tensors[0].square())).transpose(0, 1),
        setup_context=setup,
    )
    return op


_broken = _register("swap_broken", lambda x: x.new_empty(x.shape).transpose(0, 1))
_fixed = _register("swap_fixed", lambda x: x.new_empty(x.transpose(0, 1).shape))


def make_args():
    return (torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0), requires_grad=True),)


def broken(x):
    return _broken(x)


def fixed(x):
    return _fixed(x)


def reference(x):
    return x.transpose(0, 1).tanh()
