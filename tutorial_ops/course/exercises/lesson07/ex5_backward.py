from typing import Any

import torch
from torch import Tensor

from ...checkers.cpp.accesses import Run
from ...checkers.cpp.watched import Watched
from ...trial import Trial, Wrong, counted

PARAMETERS = (
    "const float* grad, const float* y, const float* rstd, float* grad_x, "
    "int64_t channels, int64_t pixels"
)
WIDEST_TILE = 1024

STUB = '''\
BACKWARD = """
extern "C" void backward(const float* grad, const float* y, const float* rstd, float* grad_x,
                         int64_t channels, int64_t pixels) {
  ...;
}
"""
'''

SOLUTION = STUB.replace(
    "  ...;\n",
    """\
  const int64_t tile = 256;
  const Vec share(1.0f / channels);
  at::parallel_for(0, pixels, tile, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin; start < end; start += tile) {
      const int64_t width = std::min(tile, end - start);
      std::vector<float> sum_g(width), sum_gy(width);
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t row = c * pixels + start;
        for_each_vector(width, [&](int64_t p, int64_t n) {
          const Vec g = Vec::loadu(grad + row + p, n), v = Vec::loadu(y + row + p, n);
          (Vec::loadu(&sum_g[p], n) + g).store(&sum_g[p], n);
          (Vec::loadu(&sum_gy[p], n) + g * v).store(&sum_gy[p], n);
        });
      }
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t row = c * pixels + start;
        for_each_vector(width, [&](int64_t p, int64_t n) {
          const Vec g = Vec::loadu(grad + row + p, n), v = Vec::loadu(y + row + p, n);
          const Vec means = share * (Vec::loadu(&sum_g[p], n) + v * Vec::loadu(&sum_gy[p], n));
          (Vec::loadu(rstd + start + p, n) * (g - means)).store(grad_x + row + p, n);
        });
      }
    }
  });
""",
)


def _require_right(run: Run, g: Tensor, y: Tensor, rstd: Tensor) -> None:
    run.require_written("grad_x", "Check the last tile, and the tail of each plane.")
    centred, through_variance = g - g.mean(0), y * (g * y).mean(0)
    right = rstd * (centred - through_variance)
    first_pixel_right = torch.cat([right[:, :1], run.tensors["grad_x"][:, 1:]], 1)
    suspects = {
        "It uses the sums over the channels where the formula has means.": (
            rstd * (g - g.sum(0) - y * (g * y).sum(0))
        ),
        "The path through the variance is missing.": rstd * centred,
        "The path through the mean is missing.": rstd * (g - through_variance),
        "The factor `rstd` is missing.": centred - through_variance,
        "The first pixel is right, but later pixels are wrong. Does each tile start its sums "
        "from zero? Do you add the tile's offset when you read `rstd`?": first_pixel_right,
    }
    run.require_values("grad_x", right, "`grad_x` is wrong.", suspects)


def _most_pixels_in_hand(run: Run, name: str, pixels: int) -> int:
    """How many pixels at once have been read for the first time and not yet for the last."""
    pixel = run.elements(name) % pixels
    time, change = torch.arange(len(pixel)), torch.zeros(len(pixel), dtype=torch.int64)
    for moment, step in (("amin", 1), ("amax", -1)):
        change[
            time.new_zeros(pixels).scatter_reduce(0, pixel, time, moment, include_self=False)
        ] += step
    return int(change.cumsum(0).max())


def _passes(run: Run, channels: int, pixels: int) -> int:
    """How many times it goes through the channels of a typical pixel."""
    touched = run.elements("grad", "y", "grad_x")
    pixel_by_pixel = touched[(touched % pixels).argsort(stable=True)]
    return round(len(pixel_by_pixel.unique_consecutive()) / (channels * pixels))


def verify(answer: Any, trial: Trial) -> None:
    kernel = Watched(answer, "backward", PARAMETERS)
    sizes = ((5, 2603, 1), (5, 2603, 3), (3, 2 * WIDEST_TILE, 2), (3, 1, 3), (19, 37, 2))
    for channels, pixels, threads in sizes:
        trial.trying(f"shape ({channels}, {pixels}), on {counted(threads, 'thread')}")
        g, x = trial.cpu_randn(2, channels, pixels)
        rstd = (x.var(0, correction=0) + 1e-6).rsqrt()
        y = (x - x.mean(0)) * rstd
        run = kernel.run(g, y, rstd, (channels, pixels), channels, pixels, threads=threads)
        if pixels > WIDEST_TILE and threads > 1:
            run.require_shared_work("grad")
        run.require_no_race("Give each thread pixels of its own, with all their channels.")
        _require_right(run, g, y, rstd)
        if pixels > WIDEST_TILE:
            run.require_vectors("grad", "reads")
            run.require_vectors("y", "reads")
            run.require_vectors("grad_x", "writes")
        if (count := _most_pixels_in_hand(run, "grad", pixels)) > WIDEST_TILE:
            raise Wrong(
                f"The numbers are right, but it starts on {count} pixels before it finishes one. "
                f"That much data may not fit in the cache. Work in tiles of at most {WIDEST_TILE} "
                "pixels."
            )
        if pixels > WIDEST_TILE and (passes := _passes(run, channels, pixels)) > 2:
            raise Wrong(
                f"The numbers are right, but it goes through each pixel's channels {passes} "
                "times. Fuse the passes, so that one pass makes both sums and a second pass "
                "writes the result."
            )


NAME = "tiled-backward"
HINTS = (
    "Use the same structure as the forward kernel. The first pass over the channels keeps two "
    "sums for each pixel. The second pass writes the result.",
    "Add up `g` and `g * y`. Keep the sums in two `std::vector<float>` arrays, each as wide as "
    "the tile. Create them again for each tile, so that they start at zero.",
    "Nest four loops. The outermost is `at::parallel_for` over the pixels. Inside it, loop over "
    "the tiles from `begin` to `end`, then over the channels, and then use `for_each_vector`. "
    "The index into `rstd` depends on the pixel, but not on the channel.",
)
PRAISE = "The result is right. It uses tiles, two passes, vectors and threads, with no race."
