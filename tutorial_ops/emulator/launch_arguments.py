"""Find the tensors behind the pointers that an extension's host code gives a kernel.

A pointer may be inside a struct, an accessor, a `__constant__` variable or a table in another
tensor. So every aligned word of those is looked up among the memory that is known to be a GPU's.
"""

import ctypes
import functools
import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

# No other memory starts this near a tensor's, as malloc keeps its own notes there.
_MARGIN = 16
_LOWEST_ADDRESS, _HIGH_ADDRESS, _HIGHEST_ADDRESS = 1 << 22, 1 << 32, 1 << 48
_REACH = 1 << 22  # how far from a pointer an address can be and still be put down to it
_LARGEST_TABLE = 1 << 20  # bytes; kLargestTable of src/host_code.cpp


@dataclass(frozen=True)
class Memory:
    """What a tensor spans, or one allocation. `storage` is all that it is a view of."""

    name: str
    span: range
    storage: range
    item_size: int
    is_freed: bool = False
    was_held: bool = False  # until this launch, so nothing else can have taken its address


@dataclass(frozen=True)
class Found:
    """A pointer: where it is kept, its value, and the memory that it belongs to."""

    slot: int
    value: int
    memory: Memory


class LaunchArguments:
    """The pointers that a kernel can get at from its arguments, which are at `closure`.

    `recent` is the memory that host code has taken pointers to in this call from Python, and
    `earlier` that of other calls. `runtime` is the library of src/host_code.cpp.
    """

    def __init__(
        self,
        closure: range,
        variables: Sequence[range],
        recent: Sequence[Memory],
        earlier: Sequence[Memory],
        runtime: ctypes.CDLL,
    ) -> None:
        self._recent, self._earlier, self._runtime = recent, earlier, runtime
        self._python_tensors = functools.cache(lambda: list(_python_tensors()))
        self.pointers: list[Found] = []
        self.reached: dict[range, Memory] = {}
        self._host_pointers: list[int] = []
        for slot, value in _addresses_in(closure):
            owners = self._owners(value)
            # Python may have passed `x.data_ptr()`, or the tensor may have come through ctypes.
            if not owners and self._is_mapped(value):
                owners = _holding(self._python_tensors(), value)
                self._host_pointers += [] if owners else [value]
            self._add(slot, value, owners)
        for variable in variables:
            self._search_table(variable)

    def _add(self, slot: int, value: int, owners: Sequence[Memory]) -> None:
        if owners:
            self.pointers.append(Found(slot, value, owners[-1]))
        for memory in owners:
            if memory.span not in self.reached:
                self.reached[memory.span] = memory
                if memory.item_size in (1, 8) and len(memory.span) <= _LARGEST_TABLE:
                    self._search_table(memory.span)

    def _search_table(self, table: range) -> None:
        words = list(_addresses_in(table))
        owners = functools.cache(self._owners)
        # A heap may lie so low that an ordinary integer looks like an address in it. So such
        # words count as pointers only where most of them are.
        low = [value for _, value in words if value < _HIGH_ADDRESS][:256]
        trusts_low = 2 * sum(bool(owners(value)) for value in low) >= len(low)
        for slot, value in words:
            if trusts_low or value >= _HIGH_ADDRESS:
                self._add(slot, value, owners(value))

    def _owners(self, address: int) -> list[Memory]:
        """Several if they are views of one storage, which then count as one range."""
        if allocation := self._allocation(address):
            return [] if allocation.is_freed else [allocation]
        return _holding(self._recent, address) or _holding(self._earlier, address)[-1:]

    def _allocation(self, address: int) -> Memory | None:
        found = (ctypes.c_size_t * 3)()
        if not self._runtime.emulator_find_allocation(ctypes.c_size_t(address), found):
            return None
        span = range(found[0], found[0] + found[1])
        return Memory("(bytes from cudaMalloc)", span, span, 1, bool(found[2]))

    def _is_mapped(self, address: int) -> bool:
        return bool(self._runtime.emulator_is_mapped(ctypes.c_size_t(address)))

    def describe(self, address: int) -> str | None:
        """Say what is at an address that is in none of the launch's tensors."""
        if (allocation := self._allocation(address)) and allocation.is_freed:
            return "memory that cudaFree has freed"
        for memory in reversed(self._recent):
            if memory.is_freed and address in memory.storage:
                index = (address - memory.span.start) // memory.item_size
                other = "the host's memory, which a GPU cannot reach, or else "
                return (
                    f"{'' if memory.was_held else other}{memory.name}[{index}], in a tensor that "
                    "has been freed. A pointer does not keep a tensor alive: give the tensor a "
                    "name that lasts until after the launch"
                )
        for memory in reversed(self._recent):
            if address in memory.span:
                return (
                    f"{memory.name} through a pointer that lies outside it at the launch, which "
                    "the sanitizer cannot follow. Pass the tensor's own pointer and an offset"
                )
        if any(abs(address - pointer) < _REACH for pointer in self._host_pointers):
            return (
                "the host's memory, which a GPU cannot reach. That is where sizes(), strides(), a "
                "std::vector and the launcher's own variables are. Pass numbers by value, or copy "
                "them into a tensor"
            )
        return None


def _holding(known: Sequence[Memory], address: int) -> list[Memory]:
    """The live memory that holds `address`, or else the nearest that it is just outside."""
    alive = [memory for memory in known if memory.span and not memory.is_freed]
    if inside := [memory for memory in alive if address in memory.span]:
        return inside
    near = [m for m in alive if m.storage.start - _MARGIN <= address <= m.storage.stop]
    near.sort(key=lambda m: max(m.span.start - address, address - m.span.stop))
    return near[:1]


def _addresses_in(place: range) -> Iterator[tuple[int, int]]:
    """Each aligned word that could be an address, and where it is."""
    first = -(-place.start // 8) * 8
    words = (ctypes.c_uint64 * max(0, (place.stop - first) // 8)).from_address(first)
    for index, value in enumerate(list(words)):
        if _LOWEST_ADDRESS <= value < _HIGHEST_ADDRESS:
            yield first + 8 * index, value


def _python_tensors() -> Iterator[Memory]:
    for tensor in gc.get_objects():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu:
            try:
                storage = tensor.untyped_storage()
                whole = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
            except RuntimeError:  # a sparse tensor or a wrapper, which has no memory of its own
                continue
            yield Memory("(a tensor from Python)", whole, whole, tensor.element_size())
