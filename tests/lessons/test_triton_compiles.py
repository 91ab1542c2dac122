"""The interpreter accepts what the compiler rejects, so the lessons' kernels go through both."""

import re
from pathlib import Path

import pytest

from tests.support.lesson_runs import exercise_cells, run_with_answers
from tools.lessons import ROOT, code_cells, read
from tutorial_ops.course import checking
from tutorial_ops.course.triton_tools.ptx import compile_launches, describe_launch
from tutorial_ops.isolation import CannotIsolate

LESSONS = [ROOT / "notebooks" / f"{name}.ipynb" for name in ("11_triton", "15_flash_attention")]
REFUSED_ON_PURPOSE = "halve"


def record(folder):
    """In the lesson's process: keep each of its kernels' first launch with each set of dtypes."""
    from triton.runtime.interpreter import InterpretedFunction

    from tutorial_ops.course.checkers.triton import sanitizer

    run, run_interpreted = InterpretedFunction.run, sanitizer.run_interpreted

    def keep(kernel, args, kwargs):
        dtypes = {str(a.dtype) for a in (*args, *kwargs.values()) if hasattr(a, "data_ptr")}
        file = Path(folder, "-".join([kernel.fn.__name__, *sorted(dtypes)]))
        if kernel.fn.__module__ == "__main__" and not file.exists():
            file.write_bytes(describe_launch(kernel, args, kwargs))

    def by_the_lesson(kernel, *args, grid, warmup, **kwargs):
        keep(kernel, args, kwargs)
        return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

    def by_a_check(kernel, grid, arguments, **operations):
        keep(kernel, (), arguments)
        run_interpreted(kernel, grid, arguments, **operations)

    def stay_here(*args, **kwargs):
        raise CannotIsolate

    InterpretedFunction.run, sanitizer.run_interpreted = by_the_lesson, by_a_check
    checking.isolated = stay_here


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_every_kernel_and_solution_compiles_for_three_generations_of_gpu(lesson, tmp_path):
    run_with_answers(
        lesson,
        lambda exercise: {"solution": exercise.solution},
        prelude=f"from tests.lessons.test_triton_compiles import record; record({str(tmp_path)!r})",
        skip="not-on-stand-in",  # those cells define no kernel, and take longest
        environment={"TUTORIAL_OPS_DEVICE": "cpu"},
    )
    notebook = read(lesson)
    sources = [cell.source for cell in code_cells(notebook)]
    sources += [exercise.solution for exercise, _, _ in exercise_cells(notebook)]
    kernels = set(re.findall(r"@triton\.jit\ndef (\w+)\(\s*\w+_ptr", "\n".join(sources)))
    launches = [(file, sm) for file in sorted(tmp_path.iterdir()) for sm in (75, 80, 90)]
    assert {file.name.partition("-")[0] for file, _ in launches} == kernels

    results = compile_launches([(file.read_bytes(), sm) for file, sm in launches])
    for (file, sm), result in zip(launches, results, strict=True):
        expected = "global variable" if REFUSED_ON_PURPOSE in file.name else f".target sm_{sm}"
        assert expected in str(result), f"{file.name}: {result}"
