"""What the probes ask of the kernels' launches, and what they learn from them."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

# A larger launch runs as it was loaded. Under the sanitizer it could take long enough to seem hung.
_MOST_THREADS, _MOST_ELEMENTS = 1 << 17, 1 << 17


@dataclass(eq=False)
class Launches:
    skip: Callable[[str, str], None] = lambda kind, reason: None
    pulse: Callable[[], None] = lambda: None  # is told that a long launch is getting on
    # Diverts the launches of a library that has been imported since, and says if there was one.
    catch_up: Callable[[], bool] = lambda: False

    # What has been seen. A line is as `quote` gives it.
    checked: set[str] = field(default_factory=set)  # "CUDA" and "Triton"
    configs: int = 0  # the most that any autotuner has had to choose from
    chosen: str = ""  # the latest choice among several
    loads_without_other: dict[str, None] = field(default_factory=dict)  # lines, in order
    narrow_offset: str = ""  # a line whose 32-bit offset grows with the program's number
    first_nan: str = ""
    wrapped_in_first_program: bool = False  # of its launch, for the latest wrap in Triton

    # How kernels are run.
    sanitizes_cuda: bool = True
    has_huge_tensor: bool = False  # then no launch may copy a storage
    config: int = 0  # the one that each autotuner chooses
    tunes: bool = False  # whether it first runs them all, as it does for each new key on a GPU
    filler: tuple[str, float] = ("", 0.0)  # a line, and what its masked elements then hold
    traces_nan: bool = False

    def should_sanitize(self, arguments: Any, threads: int = 0) -> bool:
        tensors = (leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor))
        elements = 0 if self.has_huge_tensor else sum(tensor.numel() for tensor in tensors)
        return self.sanitizes_cuda and threads <= _MOST_THREADS and elements <= _MOST_ELEMENTS

    @contextlib.contextmanager
    def using(self, **settings: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(before)
