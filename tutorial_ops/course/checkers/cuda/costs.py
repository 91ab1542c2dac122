"""Judge from a trace whether a kernel's threads share the work, and how they read memory."""

from typing import Literal

import torch

from ....toolchain import Trace
from ...trial import Wrong, counted

WARP = 32


def require_shared_reading(trace: Trace, tensor: str, share: int, remedy: str) -> None:
    """Refuse a kernel in which some thread reads far more than `share` elements of `tensor`."""
    loads = trace.accesses(tensor, "load")
    distinct = torch.stack([loads.block, loads.thread, loads.element, loads.width], 1).unique(dim=0)
    threads, owner = distinct[:, :2].unique(dim=0, return_inverse=True)
    read = torch.zeros(len(threads), dtype=torch.int64).index_add(0, owner, distinct[:, 3])
    if len(read) and read.max() > 2 * share + 4:  # room for a vector, and for an uneven split
        block, thread = threads[read.argmax()].tolist()
        raise Wrong(
            f"The numbers are right, but thread {thread} of block {block} reads {int(read.max())} "
            f"elements of `{tensor}` by itself, and its share is {share}. {remedy}"
        )


def require_trees(trace: Trace, grid: int, block: int, trees: int) -> None:
    """Refuse a kernel whose blocks do not combine their values pairwise, `trees` times."""
    rounds = block.bit_length() - 1
    barriers, shuffles, loads = (
        trace.counts[name] // grid for name in ("barriers", "shuffles", "shared loads")
    )
    # The five rounds within a warp need no barrier, and shuffles can take the place of the rest.
    too_few = barriers < trees * (rounds - 5) and shuffles < trees * 5
    # After shuffles, every thread may read one value from each warp.
    most_loads = trees * block * (6 + block // WARP * (shuffles >= 5))
    too_many = barriers > trees * (2 * rounds + 3) or loads > most_loads
    if too_few or too_many:
        raise Wrong(
            f"The numbers are right, but a thread goes through shared memory alone: each block "
            f"makes {loads:,} loads from it, and passes {counted(barriers, 'barrier')}. "
            f"A tree combines {block} values in {rounds} rounds, with one barrier in each round."
        )
    require_no_lone_sum(trace, block, trees)


def require_no_lone_sum(trace: Trace, block: int, trees: int) -> None:
    """Refuse a kernel in which one thread goes through the values of all the others."""
    # Two loads a round, and room to go through one value from each warp.
    if (most := trace.counts["most shared loads"]) > trees * (
        2 * (block.bit_length() - 1) + 2 * WARP
    ):
        raise Wrong(
            f"The numbers are right, but one thread makes {most:,} loads from shared memory while "
            "the others wait. In a round, give each pair of slots to a thread of its own."
        )


def require_coalesced(trace: Trace, tensor: str, remedy: str) -> None:
    """Rows that begin in the middle of a sector waste a little, and a stride wastes 7/8."""
    if (used := trace.efficiency(tensor)) < 0.5:
        sectors = trace.sectors(tensor) / trace.requests(tensor)
        raise Wrong(
            f"The numbers are right, but a request for `{tensor}` touches {sectors:.1f} sectors on "
            f"average, and uses {used:.0%} of their bytes. {remedy}"
        )


def require_at_most(
    trace: Trace,
    count: Literal["requests", "sectors", "bank conflicts"],
    most: int,
    remedy: str,
    memory: str | None = None,
    access: str | None = None,
) -> None:
    """Refuse a kernel whose `count` is over `most`, and show the lines that add most to it.

    `memory` and `access` narrow it to one tensor or shared variable, and one sort of access.
    Requests and sectors are those of global memory.
    """
    costs = {
        line: getattr(line, count.replace(" ", "_"))
        for line in trace.by_line()
        if (line.sectors is None) == (count == "bank conflicts")
        and memory in (None, line.memory)
        and access in (None, line.access)
    }
    if (total := sum(costs.values())) <= most:
        return
    of = f" in its {access}s" * bool(access) + f" for `{memory}`" * bool(memory)
    allowed = f"{most:,} would be enough" if most else "it needs none"
    report = [f"The numbers are right, but the kernel has {total:,} {count}{of}, and {allowed}."]
    ranked = sorted(costs, key=costs.__getitem__, reverse=True)
    for line in ranked[:3]:
        if 2 * costs[line] >= costs[ranked[0]]:
            where = f", on line {line.number}:\n{line.number:>5} | {line.code}"
            share = f"{costs[line]:,} come from the {line.access}s of `{line.memory}`"
            report.append(share + (where if line.number else "."))
    raise Wrong("\n".join([*report, remedy]))


def require_no_atomics(trace: Trace, remedy: str) -> None:
    if atomics := trace.counts["atomics"] + trace.counts["shared atomics"]:
        raise Wrong(
            f"The numbers are right, but it takes {atomics:,} atomics. Their order can change the "
            f"last digits of the result from one run to the next. {remedy}"
        )
