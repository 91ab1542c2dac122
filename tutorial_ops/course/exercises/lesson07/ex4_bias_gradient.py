import re
from typing import Any

from ....emulator.scanner import code_only
from ...checkers.cpp.accesses import Run
from ...checkers.cpp.watched import Watched
from ...trial import Trial, Wrong, counted

PARAMETERS = "const float* grad, float* out, int64_t images, int64_t channels, int64_t pixels"

STUB = '''\
BIAS_GRADIENT = """
extern "C" void bias_gradient(const float* grad, float* out,
                              int64_t images, int64_t channels, int64_t pixels) {
  for (int64_t c = 0; c < channels; ++c) out[c] = 0;
  at::parallel_for(0, images, 1, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      for (int64_t c = 0; c < channels; ++c) {
        float sum = 0;
        for (int64_t p = 0; p < pixels; ++p) sum += grad[(n * channels + c) * pixels + p];
        out[c] += sum;
      }
    }
  });
}
"""
'''

SOLUTION = (
    STUB.replace("(0, images, 1,", "(0, channels, 1,")
    .replace("c = 0; c < channels; ++c) {", "n = 0; n < images; ++n) {")
    .replace("n = begin; n < end; ++n", "c = begin; c < end; ++c")
)

_RACE_ADVICE = (
    "`+=` reads a value and then writes it. If another thread updates the value in between, that "
    "update is lost. Split the work so that each sum belongs to one thread."
)


def _checked_run(kernel: Watched, trial: Trial, shape: tuple[int, int, int], threads: int) -> Run:
    trial.trying(f"a gradient of shape {shape}, on {counted(threads, 'thread')}")
    grad = trial.cpu_randn(*shape)
    run = kernel.run(grad, shape[1:2], *shape, threads=threads)
    run.require_separate_reads("grad")
    run.require_no_race(_RACE_ADVICE)
    run.require_written("out", "`out` is uninitialised, so start each sum from zero.")
    verdict = "`out[c]` should be the sum over every image and pixel."
    suspects = {"Each result is the sum for the last image only.": grad[-1].double().sum(1)}
    run.require_values("out", grad.double().sum((0, 2)), verdict, suspects)
    return run


def verify(answer: Any, trial: Trial) -> None:
    if lock := re.search(r"\batomic|__atomic|\bmutex|\bomp\s+critical", code_only(str(answer))):
        raise Wrong(
            f"Do without `{lock[0]}`, and let each thread write its own elements. If the threads "
            "take turns, the order of the additions changes from run to run, and so do the "
            "rounding errors."
        )
    kernel = Watched(answer, "bias_gradient", PARAMETERS)
    # Each has more elements than ATen's own grain. Dividing any one of them well is enough.
    large = ((5, 7, 1201), (67, 5, 101), (5, 67, 101))
    runs = [_checked_run(kernel, trial, shape, 3) for shape in large]
    if not any(run.is_shared("grad") for run in runs):
        runs[-1].require_shared_work("grad")
    for shape, threads in (((1, 2, 3), 5), ((7, 11, 13), 5), ((3, 4, 9), 1), ((19, 17, 3), 17)):
        _checked_run(kernel, trial, shape, threads)


NAME = "parallel-bias-gradient"
HINTS = (
    "Two threads have different images. Which elements of `out` does each of them write?",
    "Split the *outputs* among the threads, and not the inputs.",
    "Run `at::parallel_for` over the channels, with the loop over the images inside it.",
)
PRAISE = "The threads share the work, and each thread adds only to its own sums."
