"""Do the results depend on what Triton leaves open: masked elements, and the autotuner's work?"""

from collections.abc import Iterator

from ..calling.calls import Key
from ..calling.runner import Runner
from ..calling.usable_sizes import extents
from ..examples import Example
from ..examples.shapes import at_size
from ..kernels.advice import KERNEL_ADVICE
from ..report import Finding

# Far enough from zero to win a maximum or a minimum, and near enough for `exp`.
_FILLERS = (30.0, -30.0)
_MOST_CONFIGS = 8


def _finding(key: Key, what: str, example: Example, advice: str) -> Finding:
    kind = "wrong-gradient" if key.is_gradient else "wrong-forward"
    return Finding(kind, what, str(example), advice=KERNEL_ADVICE[advice])


def _examples(runner: Runner) -> Iterator[Example]:
    """The base example, and then sizes that fill no tile."""
    if "Triton" in runner.launches.checked:
        yield runner.base
        for extent, *_ in extents(runner):
            if runner.accepts(odd := at_size(runner.base, {extent: (extent.size + 2) | 1})):
                yield odd


def masked_elements(runner: Runner) -> Iterator[Finding]:
    launches, tried = runner.launches, set()
    for example in _examples(runner):
        with launches.using(loads_without_other={}):
            usual, lines = runner.run(example), list(launches.loads_without_other)
        for line in (line for line in lines if line not in tried and not usual.error):
            tried.add(line)
            for filler in _FILLERS:
                with launches.using(filler=(line, filler)):
                    filled = runner.run(example)
                if not filled.error and (key := runner.differing(filled.results, usual.results)):
                    what = (
                        f"{runner.name(key)} depends on the masked elements of a load that has no "
                        f"`other`, at {line}\nThe interpreter puts 0 there, and a GPU promises "
                        "nothing."
                    )
                    yield _finding(key, what, example, "Triton other")
                    return


def autotuning(runner: Runner) -> Iterator[Finding]:
    launches = runner.launches
    for example in _examples(runner) if launches.configs > 1 else ():
        if (usual := runner.run(example)).error:
            continue
        first = launches.chosen
        for config in range(1, min(launches.configs, _MOST_CONFIGS)):
            with launches.using(config=config):
                other, second = runner.run(example), launches.chosen
            if not other.error and (key := runner.differing(other.results, usual.results)):
                what = (
                    f"{runner.name(key)} depends on which configuration the autotuner chooses: "
                    f"({first}) or ({second})."
                )
                yield _finding(key, what, example, "Triton config")
                return
        if example is runner.base:
            with launches.using(tunes=True):
                tuned = runner.run(example)
            if not tuned.error and (key := runner.differing(tuned.results, usual.results)):
                what = (
                    f"{runner.name(key)} changes in a call in which the autotuner times its "
                    "configurations, since each of them runs the kernel on the same tensors."
                )
                yield _finding(key, what, example, "Triton tuning")
                return
    if launches.configs > _MOST_CONFIGS:
        reason = f"only {_MOST_CONFIGS} of an autotuner's configurations were tried"
        runner.skip("wrong-forward", reason)
