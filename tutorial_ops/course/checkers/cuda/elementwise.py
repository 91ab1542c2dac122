"""Launch an elementwise kernel, and check that its threads divide the elements between them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...trial import Wrong
from ..launches import UNWRITTEN, Advice, advising
from .sanitized import SanitizedSource


class ElementwiseSource(SanitizedSource):
    """A learner's source, which should define `name(*inputs, output, *numbers)`."""

    def __init__(self, answer: Any, name: str, output: str) -> None:
        super().__init__(answer)
        self.name, self.output = name, output

    def operator(
        self,
        grid: int,
        block: int,
        *numbers: int,
        instance: str = "",
        advice: Mapping[str, str],
        not_finite: str = "",
    ) -> Callable[..., Tensor]:
        """A function that launches the kernel on its tensors, a fresh output and `numbers`.

        `advice` says, by the name of a pointer, what an access outside it usually means, and
        `not_finite` what an infinity or a NaN does.
        """
        kernel = self.kernel(self.name + instance)
        overruns: Advice = {("out-of-bounds", name): cause for name, cause in advice.items()}

        def launch(*tensors: Tensor) -> Tensor:
            result = tensors[0].new_full(tensors[0].shape, UNWRITTEN)
            with advising(overruns):
                kernel[grid, block](*tensors, result, *numbers)
            if (result - UNWRITTEN).abs().max() < 100 and (result != UNWRITTEN).all(-1).any():
                raise Wrong(
                    f"It adds to what `{self.output}` held before, which can be anything. Store "
                    "the result with `=`."
                )
            self._require_all_written(result.cpu().flatten() != UNWRITTEN, grid, block)
            for place in (~result.isfinite()).nonzero()[:1].tolist():
                given = " and ".join(f"{t.expand_as(result)[*place].item():.4g}" for t in tensors)
                found = f"From {given} it computes {result[*place].item()}. {not_finite}"
                raise Wrong(found.strip())
            return result

        return launch

    def _require_all_written(self, written: Tensor, grid: int, block: int) -> None:
        count, total = int(written.sum()), len(written)
        if count == total:
            return
        first = int(written.int().argmin())
        if count == 0:
            cause = f"A kernel returns nothing: it has to store its result in `{self.output}`."
        elif first < count:
            cause = f"The indices leave gaps, and the first is at `{self.output}[{first}]`."
        elif count == block and grid > 1:
            cause = (
                "That is one block's worth. `threadIdx.x` starts again from 0 in each block, so "
                "the index needs `blockIdx.x` too."
            )
        elif count == grid * block:
            cause = "That is one for each thread. To cover the rest, each has to loop."
        else:
            cause = (
                "The last elements are left out. Check whether the guard compares with too small "
                "a number, whether the blocks overlap, and whether the kernel assumes more threads "
                "than the launch has."
            )
        raise Wrong(
            f"{grid} blocks of {block} threads wrote {count} of the {total} elements of "
            f"`{self.output}`. {cause}"
        )

    def require_shared_work(
        self, grid: int, block: int, tensors: Sequence[Tensor], *numbers: int, instance: str = ""
    ) -> None:
        """Refuse a kernel whose threads repeat each other's work, or leave it to a few."""
        launch = self.kernel(self.name + instance)[grid, block]
        with advising():
            trace = launch.trace(*tensors, torch.zeros_like(tensors[0]), *numbers)
        stores = trace.accesses(list(trace.tensors)[-1], "store")
        rows = [stores.block * block + stores.thread, stores.element, stores.width]
        thread, element, width = torch.stack(rows).unique(dim=1)
        written = torch.zeros(grid * block, dtype=torch.int64).index_add(0, thread, width)
        share, busiest = -(-tensors[0].numel() // (grid * block)), int(written.argmax())
        rule = (
            "The grid has `gridDim.x * blockDim.x` threads, and each element should belong to just "
            "one of them."
        )
        if written[busiest] > 2 * share + 6:  # room for a vector, and for an uneven split
            who = f"thread {busiest % block} of block {busiest // block}"
            raise Wrong(
                f"The numbers are right, but {who if busiest else 'the first thread'} alone writes "
                f"{int(written[busiest])} elements, and its share is {share}. {rule}"
            )
        writers = element.bincount(minlength=1)
        if writers.max() > 1:
            raise Wrong(
                f"The numbers are right, but {int(writers.max())} threads each compute "
                f"`{self.output}[{int(writers.argmax())}]`. {rule}"
            )
