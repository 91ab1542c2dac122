"""Find out which backends really ran."""

import collections
import contextlib
from unittest import mock

from tutorial_ops.operators.catalogue import OPERATORS


@contextlib.contextmanager
def backend_calls():
    """Count the calls of each backend's functions, as {(operator, backend, function): calls}."""
    calls = collections.Counter()

    def counting(function, key):
        def call(*args, **kwargs):  # a Mock would keep every argument alive
            calls[key] += 1
            return function(*args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        for operator in OPERATORS.values():
            for backend, module in operator.backends.items():
                for name in {"forward", "backward"} & set(vars(module)):
                    spy = counting(getattr(module, name), (operator.name, backend, name))
                    stack.enter_context(mock.patch.object(module, name, spy))
        yield calls
