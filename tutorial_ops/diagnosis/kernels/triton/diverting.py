"""Send each Triton launch on CPU tensors to the checked interpreter, autotuned ones too."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_leaves
from triton.runtime import Autotuner, JITFunction
from triton.runtime.interpreter import InterpretedFunction

from ..launches import Launches


def _device_types(args: Any, kwargs: Any) -> set[str]:
    """A tensor descriptor, and a tensor that `triton.reinterpret` has wrapped, have a `base`."""
    values = (getattr(value, "base", value) for value in tree_leaves((args, kwargs)))
    return {value.device.type for value in values if isinstance(value, Tensor)}


class _Chosen(dict[Any, Any]):
    """An autotuner's cache that has an answer for every key."""

    def __init__(self, choose: Callable[[], Any]) -> None:
        self._choose = choose

    def __contains__(self, key: object) -> bool:
        return True

    def __getitem__(self, key: object) -> Any:
        return self._choose()


def _a_draw(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    launch()
    return [0.0 for _ in quantiles]


@contextlib.contextmanager
def interpreting_triton(launches: Launches) -> Iterator[None]:
    def interpret(run: Any, kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        from .running import run_checked

        return None if warmup else run_checked(kernel, grid, args, kwargs, launches)

    def tune(run: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        def choose() -> Any:
            configs = tuner.prune_configs(kwargs)
            launches.configs = max(launches.configs, len(configs))
            launches.chosen = str(config := configs[launches.config % len(configs)])
            return config

        before = tuner.cache, tuner.cache_results
        tuner.cache, tuner.cache_results = {} if launches.tunes else _Chosen(choose), False
        try:
            with mock.patch.object(Autotuner, "do_bench", property(lambda self: _a_draw)):
                return run(tuner, *args, **kwargs)
        finally:
            tuner.cache, tuner.cache_results = before

    def diverted(owner: Any, on_cpu: Callable[..., Any]) -> Any:
        usual = owner.run

        def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            devices = set() if is_dynamo_compiling() else _device_types(args, kwargs)
            if devices == {"cpu"}:
                return on_cpu(usual, kernel, *args, **kwargs)
            if "cuda" in devices:
                reason = "the addresses that a Triton kernel uses are checked only on CPU tensors"
                launches.skip("memory-error", reason)
            return usual(kernel, *args, **kwargs)

        return mock.patch.object(owner, "run", run)

    with (
        diverted(JITFunction, interpret),
        diverted(InterpretedFunction, interpret),
        diverted(Autotuner, tune),
    ):
        yield
