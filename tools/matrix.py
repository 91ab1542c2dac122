"""Run the tests on the oldest and the newest versions that the course supports:  make test-matrix

The weekly workflow asks this file for its jobs, so this is the one place that defines them.
It needs only the standard library, and micromamba, mamba or conda.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# PyPI builds torch for CUDA 13, beside which the package never chooses Colab's nvcc 12.8.
# The slow tests in these files call it directly, on every packaged kernel and every lesson's.
COLAB_NVCC_TESTS = ("tests/toolchain/test_cuda_builds.py", "tests/lessons/test_real_compilers.py")


@dataclass(frozen=True)
class Versions:
    python: str
    requirements: tuple[str, ...]
    removed: tuple[str, ...] = ()  # what such a machine lacks, as a package and on PATH
    colab_compilers: bool = False  # g++ 11 and nvcc 12.8


MATRIX = {
    "oldest": Versions(  # as on Colab
        python="3.13",
        requirements=("torch==2.11.*", "ipython==7.34.*", "numpy==2.1.*"),
        removed=("ninja",),
        colab_compilers=True,
    ),
    # The bound keeps the resolver from settling a conflict by going back to an older torch.
    "newest": Versions(python="3.13", requirements=("torch>=2.16",)),
}


@dataclass(frozen=True)
class Step:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(self.command)])


def prefix(name: str) -> Path:
    return ROOT / ".envs" / f"matrix-{name}"


def colab_compilers() -> Path:
    return ROOT / (os.environ.get("COLAB_COMPILERS") or ".envs/colab-compilers")


def path_without(programs: Sequence[str], links: Path) -> str:
    """PATH, where each folder that has one of `programs` gives way to links to all its others."""
    shutil.rmtree(links, ignore_errors=True)
    folders = [Path(folder).absolute() for folder in os.get_exec_path()]
    for place, folder in enumerate(folders):
        if any(shutil.which(program, path=folder) for program in programs):
            folders[place] = links / str(place)
            folders[place].mkdir(parents=True)
            for file in folder.iterdir():
                if file.name not in programs:
                    (folders[place] / file.name).symlink_to(file)
    return os.pathsep.join(map(str, folders))


def installing(name: str, conda: str) -> list[Step]:
    """Make the environment, or bring it up to date."""
    versions, steps = MATRIX[name], []
    python, uv = (str(prefix(name) / "bin" / program) for program in ("python", "uv"))
    if versions.colab_compilers and not os.environ.get("COLAB_COMPILERS"):
        steps.append(["make", ".envs/has-colab-compilers"])
    if not (Path(uv).exists() and Path(python + versions.python).exists()):
        where = ["--prefix", str(prefix(name)), "--override-channels", "--channel", "conda-forge"]
        steps.append([conda, "create", "--yes", *where, f"python={versions.python}", "pip", "uv"])
    project = ["--editable", ".[test,triton,nvcc]", *versions.requirements]
    # Unlike pip, uv leaves no bytecode, and the tests start hundreds of interpreters.
    options = ["--upgrade", "--compile-bytecode"]
    steps.append([uv, "pip", "install", "--python", python, *options, *project])
    if versions.removed:
        steps.append([uv, "pip", "uninstall", "--python", python, *versions.removed])
    return [Step(command) for command in steps]


def testing(name: str, jobs: int, paths: Sequence[str] = ()) -> list[Step]:
    """pytest as `make test` runs it. Lint is left out, since it is not about these versions."""
    python, environment = str(prefix(name) / "bin/python"), {"OMP_NUM_THREADS": "1"}
    sharing = ["--numprocesses", str(jobs), "--dist", "loadscope", "--no-loadscope-reorder"]
    pytest = [python, "-m", "pytest", *sharing]
    if not MATRIX[name].colab_compilers:
        return [Step([*pytest, *paths], environment)]
    environment |= {
        "CXX": str(colab_compilers() / "bin" / f"{os.uname().machine}-conda-linux-gnu-g++"),
        "COLAB_COMPILERS": str(colab_compilers()),
        "CUDA_TORCH_PYTHON": python,
    }
    selections = [paths] if paths else [(), ("-m", "slow", *COLAB_NVCC_TESTS)]
    return [Step([*pytest, *selection], environment) for selection in selections]


def succeeds(name: str, step: Step, settings: dict[str, str] | None = None) -> bool:
    print(f"\n[{name}] {step}", flush=True)
    environment = os.environ | step.environment | (settings or {})
    return subprocess.run(step.command, cwd=ROOT, env=environment).returncode == 0


def passes(name: str, tests: Sequence[Step]) -> bool:
    """Run every step, whatever became of the earlier ones."""
    path = {"PATH": path_without(MATRIX[name].removed, prefix(name) / "path")}
    results = [succeeds(name, step, path) for step in tests]
    return all(results)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.matrix", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{' or '.join(MATRIX)}, if not both")
    parser.add_argument("--jobs", type=int, default=2, help="the number of pytest workers")
    parser.add_argument("--tests", nargs="*", default=[], help="these files or folders alone")
    parser.add_argument("--list", action="store_true", help="print the names, as JSON")
    parser.add_argument("--dry-run", action="store_true", help="print the commands")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in MATRIX]:
        parser.error(f"There is no environment {unknown[0]}. They are {', '.join(MATRIX)}.")
    if absent := [path for path in options.tests if not (ROOT / path.partition("::")[0]).exists()]:
        parser.error(f"There are no tests at {absent[0]}.")
    names = options.names or list(MATRIX)
    if options.list:
        print(json.dumps(names))
        return

    if sys.platform != "linux":
        sys.exit("make test-matrix needs Linux, as Triton and Colab's compilers do.")
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not conda:
        sys.exit("make test-matrix needs micromamba, mamba or conda on PATH.")
    if os.environ.get("COLAB_COMPILERS") and not (colab_compilers() / "bin/nvcc").exists():
        sys.exit(f"COLAB_COMPILERS is {colab_compilers()}, which has no bin/nvcc.")
    failed = []
    for name in names:
        installs, tests = installing(name, conda), testing(name, options.jobs, options.tests)
        if options.dry_run:
            print(*(f"[{name}] {step}" for step in installs + tests), sep="\n")
        elif not all(succeeds(name, step) for step in installs):
            failed.append(f"{name} (could not be installed)")
        elif not passes(name, tests):
            failed.append(name)
    if failed:
        sys.exit(f"\nFailed: {', '.join(failed)}.")
    if not options.dry_run:
        print(f"\nPassed: {', '.join(names)}.")


if __name__ == "__main__":
    main()
