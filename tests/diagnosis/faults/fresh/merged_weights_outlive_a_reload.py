"""An inference layer went on using its warm-up weights after new ones were loaded: it joined three
filters into one on the first call, and kept the result."""

import torch
import torch.nn.functional as F

KINDS = {"stale-state"}


class Filters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        rng = torch.Generator().manual_seed(0)
        self.q, self.k, self.v = (
            torch.nn.Parameter(torch.randn(2, 1, 3, generator=rng), requires_grad=False)
            for _ in range(3)
        )

    def merged(self):
        return torch.cat([self.q, self.k, self.v])

    def forward(self, x):
        return F.conv1d(F.pad(x, (2, 0)), self.merged().to(x.dtype), groups=6)


class CachedFilters(Filters):
    kept = None

    def merged(self):
        if self.kept is None:
            self.kept = super().merged()
        return self.kept


def make_args():
    rng = torch.Generator().manual_seed(0)
    return (torch.randn(2, 6, 9, generator=rng),)


broken, fixed, reference = CachedFilters(), Filters(), Filters()


def demonstrate():
    (x,) = make_args()
    bad, good = CachedFilters(), Filters()
    before = bad(x)
    torch.testing.assert_close(good(x), before)
    for layer in (bad, good):
        layer.load_state_dict({name: 2 * t for name, t in layer.state_dict().items()})
    torch.testing.assert_close(good(x), 2 * before)
    torch.testing.assert_close(bad(x), before)
