from typing import Any

from ...checkers.cpp.watched import Watched
from ...trial import Trial, Wrong, counted

PARAMETERS = "const float* x, float* out, int64_t channels, int64_t pixels"

_BY_PIXEL = """\
  for (int64_t p = 0; p < pixels; ++p) {
    float sum = 0;
    for (int64_t c = 0; c < channels; ++c) sum += x[c * pixels + p] * x[c * pixels + p];
    out[p] = sum;
  }
"""
_BY_PLANE = """\
  for (int64_t p = 0; p < pixels; ++p) out[p] = 0;
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t p = 0; p < pixels; ++p) out[p] += x[c * pixels + p] * x[c * pixels + p];
  }
"""

STUB = f'''\
SQUARES = """
extern "C" void sum_squares({PARAMETERS}) {{
{_BY_PIXEL}}}
"""
'''
SOLUTION = STUB.replace(_BY_PIXEL, _BY_PLANE)


def verify(answer: Any, trial: Trial) -> None:
    kernel = Watched(answer, "sum_squares", PARAMETERS)
    for channels, pixels in ((7, 301), (1, 5), (11, 1), (9, 4099)):
        trial.trying(f"{counted(channels, 'channel')} of {counted(pixels, 'pixel')}")
        x = trial.cpu_randn(channels, pixels)
        run = kernel.run(x, (pixels,), channels, pixels)
        run.require_no_race("Give each thread pixels of its own.")
        run.require_written("out", "`out` is uninitialised, so start each sum from zero.")
        suspects = {
            "It reads `x` as if a pixel's channels were next to each other in memory. Change the "
            "order of the loops, but keep the index as it was.": x.view(pixels, channels)
            .square()
            .sum(1),
            "Each result is only the last channel's square. Use `+=` to add the squares.": x[
                -1
            ].square(),
            "It adds up the values, not their squares.": x.sum(0),
        }
        run.require_values("out", x.square().sum(0), "The sums are wrong.", suspects)
        if min(channels, pixels) > 1 and run.largest_allocation() >= x.nbytes:
            raise Wrong(
                "The sums are right, but it makes a temporary as large as `x`, so it moves more "
                "bytes than before. Add each square to its pixel's sum as you read it."
            )
        steps = run.elements("x").unique_consecutive().diff()
        if (jumps := int((steps.abs() > 16).sum())) > x.numel() / 8:
            raise Wrong(
                f"The sums are right, but {jumps} of its {len(steps)} steps through `x` jump to "
                "another cache line far away. The inner loop should be the one over `p`."
            )
        if steps.sum() < 0:
            raise Wrong("The sums are right, but it reads `x` backwards. Go from start to end.")


NAME = "loop-order"
HINTS = (
    "Which of `c` and `p` moves the index by one element? Make that loop the inner loop.",
    "You now need a running sum for every pixel, so one `float sum` is not enough. Keep the sums "
    "in `out`.",
    "Begin with a loop that sets `out` to zero, and then use `out[p] += ...`.",
)
PRAISE = "The sums are right, and `x` is read in the order in which it is stored."
