"""Broken operators, each modelled on a public bug report, with its repair and a plain reference.

`reports/` has one to a file. `more/` has several of each kind, written without sight of the probes.
`fresh/` is apart from `all_cases`, since importing its files compiles kernels or needs Triton.
"""

import importlib
from pathlib import Path

CASES = {}  # name: (the kinds that name its cause, a function that builds it)


def case(*kinds):
    """Register a function that returns (broken, fixed, reference, args)."""

    def register(build):
        CASES[build.__name__] = set(kinds), build
        return build

    return register


def _modules(folder):
    for file in sorted((Path(__file__).parent / folder).glob("[a-z]*.py")):
        yield file.stem, importlib.import_module(f"{__name__}.{folder}.{file.stem}")


def all_cases():
    list(_modules("more"))
    for name, m in _modules("reports"):
        CASES[name] = m.KINDS, lambda m=m: (m.broken, m.fixed, m.reference, m.make_args())
    return CASES
