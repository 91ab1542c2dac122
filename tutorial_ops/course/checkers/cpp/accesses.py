"""Judge one call of a learner's C++, by its results and the accesses that it recorded."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...trial import Wrong, counted

READ, WRITE, VECTOR_READ, VECTOR_WRITE, ALLOCATION, REDUCTION = range(6)  # `Kind` of watch.h
VECTOR_BYTES = 32  # of at::vec's portable form
PADDING = 256  # bytes after each allocation of scratch memory

_TAIL_ADVICE = (
    "Without a count, `loadu` reads a whole vector and `store` writes a whole vector. Give both "
    "a count for the tail."
)


def _is_close(actual: Tensor, expected: Tensor) -> Tensor:
    return torch.isclose(actual.double(), expected.double(), rtol=1e-4, atol=1e-3).flatten()


class Run:
    """The tensors after one call, and the accesses that it made, in order."""

    def __init__(
        self, tensors: Mapping[str, Tensor], starts: Mapping[str, int], reach: int, events: Tensor
    ) -> None:
        self.tensors, self._starts, self._reach = tensors, starts, reach
        self._allocations = events[events[:, 0] == ALLOCATION, 1:3]
        self._reductions = events[events[:, 0] == REDUCTION, 1:3].unique(dim=0)
        accesses = events[(events[:, 0] < ALLOCATION) & (events[:, 2] != 0)]
        is_vector = accesses[:, 0] >= VECTOR_READ
        if (is_vector & ((accesses[:, 2] > VECTOR_BYTES) | (accesses[:, 2] < 0))).any():
            raise Wrong(
                "The count of a `loadu` or `store` must be from 0 to `Vec::size()`. With a "
                "larger count, some versions of PyTorch overwrite memory."
            )
        # From here on there is a row for each four bytes touched.
        widths = (accesses[:, 2] + 3) // 4
        rows = torch.repeat_interleave(widths)
        lanes = torch.arange(len(rows)) - (widths.cumsum(0) - widths)[rows]
        kind, address, _, self._loop, self._thread = accesses[rows].unbind(1)
        self._address, self._width = address + 4 * lanes, widths[rows]
        self._writes = (kind == WRITE) | (kind == VECTOR_WRITE)
        self._by_vector = kind >= VECTOR_READ

    def _near(self, name: str) -> Tensor:
        offset = self._address - self._starts[name]
        return (offset >= -self._reach) & (offset < self._reach)

    def elements(self, *names: str) -> Tensor:
        """The flat index of each element of these tensors that was touched, in order."""
        index, touched = torch.zeros_like(self._address), torch.zeros_like(self._writes)
        for name in names:
            near = self._near(name)
            index[near] = (self._address[near] - self._starts[name]) // 4
            touched |= near
        return index[touched]

    def largest_allocation(self) -> int:
        """In bytes."""
        return max(self._allocations[:, 1].tolist(), default=0)

    def require_within_bounds(self) -> None:
        for name, tensor in self.tensors.items():
            elements, near = self.elements(name), self._near(name)
            for first in ((elements < 0) | (elements >= tensor.numel())).nonzero()[:1, 0]:
                verb = "writes" if self._writes[near][first] else "reads"
                advice = (
                    _TAIL_ADVICE if self._by_vector[near][first] else "Check the loop's limits."
                )
                if elements[first] < 0:
                    advice = "An index has gone below 0, and C++ does not count from the end."
                raise Wrong(
                    f"It {verb} `{name}[{int(elements[first])}]`, but `{name}` has "
                    f"{counted(tensor.numel(), 'element')}. {advice}"
                )
        if len(self._allocations):
            ends = self._allocations.sum(1).sort().values
            nearest = ends[(torch.searchsorted(ends, self._address, right=True) - 1).clamp(min=0)]
            if ((self._address >= nearest) & (self._address < nearest + PADDING)).any():
                raise Wrong(f"It runs past the end of a `std::vector` of its own. {_TAIL_ADVICE}")

    def require_written(self, name: str, advice: str) -> None:
        """An output starts as NaN, which stays where it is skipped or only added to."""
        count, size = int(self.tensors[name].isnan().sum()), self.tensors[name].numel()
        if count == size == 1:
            raise Wrong(f"`{name}[0]` holds an uninitialised or NaN value. {advice}")
        if count:
            raise Wrong(
                f"{count} of the {size} elements of `{name}` are uninitialised or NaN. {advice}"
            )

    def require_values(
        self, name: str, expected: Tensor, verdict: str, suspects: Mapping[str, Tensor]
    ) -> None:
        """Give `verdict` with the cause of the suspect that has the same values, if one has."""
        actual = self.tensors[name]
        if (close := _is_close(actual, expected)).all():
            return
        for cause, suspect in suspects.items():
            if _is_close(actual, suspect).all():
                raise Wrong(f"{verdict} {cause}")
        i = int(close.int().argmin())
        which = f"{int((~close).sum())} of the {len(close)} elements differ. The first is"
        raise Wrong(
            f"{verdict} {which if len(close) > 1 else 'The only element is'} `{name}[{i}]`, "
            f"which is {actual.flatten()[i]:.5g} and should be {expected.flatten()[i]:.5g}."
        )

    def require_vectors(self, name: str, verb: str) -> None:
        """Most of the tensor has to be moved several elements at a time."""
        singly = torch.where(self._by_vector, self._width == 1, self._width <= 2)  # not memcpy
        share = 1 - float(singly[self._near(name)].float().mean())
        if share < 0.8:
            raise Wrong(
                f"The numbers are right, but it {verb} only {share:.0%} of `{name}` in vectors. "
                "Use single floats only for the tail."
            )

    def require_no_race(self, advice: str) -> None:
        """Within one parallel loop, what one thread writes no other may touch."""
        place, writes = self._loop * 2**48 + self._address, self._writes.clone()
        for start, size in self._reductions.tolist():
            writes &= (self._address < start) | (self._address >= start + size)
        for thread in self._thread[self._thread >= 0].unique():
            others = (self._thread >= 0) & (self._thread != thread)
            written = (self._thread == thread) & writes
            clashes = torch.isin(place[written], place[others].unique())
            for address in self._address[written][clashes][:1].tolist():
                for name, start in self._starts.items():
                    if 0 <= address - start < self.tensors[name].nbytes:
                        element = f"`{name}[{(address - start) // 4}]`"
                        raise Wrong(f"One thread writes {element} while another uses it. {advice}")
                raise Wrong(
                    "The threads share a variable or an array that is declared outside the "
                    "lambda or the parallel loop. That is a race condition. Declare it inside, "
                    "so that each thread has its own."
                )

    def require_separate_reads(self, name: str) -> None:
        """Threads that each go through the whole tensor have divided nothing."""
        size, threads = self.tensors[name].numel(), self._thread[self._near(name)]
        elements = self.elements(name)
        counts = [len(elements[threads == thread].unique()) for thread in threads.unique()]
        if counts.count(size) > 1 and (threads >= 0).all():
            raise Wrong(
                f"Every thread reads the whole of `{name}`. The lambda is called once for each "
                "thread, and should loop only from its `begin` to its `end`."
            )

    def is_shared(self, name: str) -> bool:
        """Whether most of the tensor is read in parallel, by two threads or more."""
        threads = self._thread[self._near(name)]
        return bool((threads < 0).float().mean() <= 0.5) and len(threads[threads >= 0].unique()) > 1

    def require_shared_work(self, name: str) -> None:
        """The reading of the tensor has to be divided among the threads."""
        self.require_separate_reads(name)
        if self.is_shared(name):
            return
        if (self._thread[self._near(name)] >= 0).float().mean() >= 0.5:
            raise Wrong(
                "One thread does all the work. `at::parallel_for` splits a range only if the "
                "range is longer than the grain. The grain counts indices of that range, and not "
                "elements of the tensor."
            )
        raise Wrong(
            f"Most of `{name}` is read by one thread at a time. This happens outside the parallel "
            "loop, under a lock, or when the range is no longer than the grain."
        )
