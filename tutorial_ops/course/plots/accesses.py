"""Which thread touched which element, drawn from the trace of a real kernel."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

from ...toolchain import Trace
from .canvas import BLUE, GREY, PALE_GREY, picture
from .footprint import (
    SECTOR_BYTES,
    WARP,
    Window,
    require_trace,
    sectors_of,
    threads_at,
    touches_of,
    window,
)

# Tints of Okabe and Ito's colours, pale enough to write on.
_TINTS = ("#a9d6f2", "#f7d488", "#9fdcc8", "#ecc6db", "#f8f2a8", "#efb38a")
_SECTORS_ACROSS, _MOST_SECTORS = 8, 64
_CELL = 0.2  # inches


def _colours(threads: set[tuple[int, int]]) -> tuple[dict[tuple[int, int], str], dict[str, str]]:
    """A colour for each (block, thread), and the legend: by warp, or by block if they are many."""
    warps = {(block, thread // WARP) for block, thread in threads}
    by_warp = len(warps) <= len(_TINTS) or len({block for block, _ in warps}) == 1
    groups = {
        (block, thread): f"block {block}, warp {thread // WARP}" if by_warp else f"block {block}"
        for block, thread in sorted(threads)
    }
    names = list(dict.fromkeys(groups.values()))
    tints = {name: _TINTS[i % len(_TINTS)] for i, name in enumerate(names)}
    legend = {name: tints[name] for name in names[: len(_TINTS)]}
    if len(names) > len(_TINTS):
        legend[f"{names[len(_TINTS)]}, and round again"] = _TINTS[0]
    return {thread: tints[name] for thread, name in groups.items()}, legend


def _draw_elements(axes: Axes, view: Window, touches: np.recarray, request: np.recarray) -> None:
    owners = threads_at(touches, view.offsets)
    colours, legend = _colours({next(iter(ts)) for ts in owners.values() if len(ts) == 1})
    requested = set(request.offset.tolist())
    for (row, column), offset in np.ndenumerate(view.offsets):
        if offset < 0:
            continue
        threads, x = owners.get(offset, set()), view.columns[column]
        if not threads:
            fill, ink, text = "white", GREY, "·"
            legend["· untouched"] = fill
        elif len(threads) > 1:
            fill, ink, text = GREY, "white", f"×{len(threads)}" if len(threads) < 1000 else "×1k+"
            legend["×n: touched by n threads"] = fill
        else:
            (thread,) = threads
            fill, ink, text = colours[thread], "black", str(thread[1])
        corner = (x - 0.5, row - 0.5)
        axes.add_artist(Rectangle(corner, 1, 1, fc=fill, ec="#cccccc", lw=0.5))
        axes.text(x, row, text, ha="center", va="center", color=ink, size=min(7, 18 / len(text)))
        if offset in requested:
            axes.add_artist(Rectangle(corner, 1, 1, fill=False, lw=1.4, zorder=2, clip_on=False))

    for cell in (*axes.patches, *axes.texts):
        cell.set_in_layout(False)  # they lie within the axes, and measuring them all is slow

    handles = [Patch(fc=fill, ec=GREY, lw=0.5, label=name) for name, fill in legend.items()]
    if requested:
        handles.append(Patch(fill=False, lw=1.4, label="in the request shown"))
    axes.figure.legend(handles=handles, loc="outside lower center", ncols=5, fontsize=8)
    axes.set_xticks([x for x in view.columns if x % 4 == 0 or len(view.columns) <= 8])
    axes.set_yticks(range(len(view.row_labels)), view.row_labels)
    axes.set_xlim(view.columns[0] - 0.5, view.columns[0] + max(len(view.columns), WARP) - 0.5)
    axes.set(ylim=(max(len(view.row_labels), 2) - 0.5, -0.5), ylabel=view.ylabel)
    axes.set_xlabel(view.xlabel, loc="left")
    axes.tick_params(labelsize=8, length=0)
    axes.spines[:].set_visible(False)


def _draw_sectors(axes: Axes, sectors: dict[int, set[int]], places: int, lines: int) -> None:
    for position, (sector, used) in enumerate(list(sectors.items())[:_MOST_SECTORS]):
        y, x = divmod(position, _SECTORS_ACROSS)
        for place in range(places):
            corner, fill = (x + 0.9 * place / places, y + 0.5), BLUE if place in used else PALE_GREY
            axes.add_artist(Rectangle(corner, 0.9 / places, 0.42, fc=fill, ec="white", lw=0.5))
        axes.add_artist(Rectangle((x, y + 0.5), 0.9, 0.42, fill=False, ec=GREY, lw=0.8))
        axes.text(x, y + 0.42, f"sector {sector:,}", size=7, color=GREY)
    axes.set(xlim=(-0.02, _SECTORS_ACROSS - 0.08), ylim=(lines, 0))
    axes.axis("off")


def _heading(request: np.recarray, sectors: dict[int, set[int]], places: int) -> str:
    if not sectors:
        return "There is no request to show."
    used = sum(map(len, sectors.values())) / (places * len(sectors))
    return (
        f"One request, by warp {request.thread[0] // WARP} of block {request.block[0]}, touches "
        f"{len(sectors)} sector{'s' * (len(sectors) != 1)} of {SECTOR_BYTES} bytes "
        f"and uses {used:.0%} (in blue)"
    )


def _argument(trace: Trace, name: str) -> Tensor:
    require_trace(trace)
    known = ", ".join(map(repr, trace.tensors)) or "none"
    if not isinstance(name, str):
        raise TypeError(f"tensor must be the name of one of the kernel's parameters: {known}.")
    if name not in trace.tensors:
        raise ValueError(f"The kernel was given no tensor named {name!r}. Its tensors: {known}.")
    if not trace.tensors[name].numel():
        raise ValueError(f"{name!r} has no elements to draw.")
    return trace.tensors[name]


def _nth_request(touches: np.recarray, n: int) -> np.recarray:
    requests = np.unique(touches.request)
    count = max(len(requests), 1)  # an untouched tensor can be drawn too
    if not isinstance(n, int) or not -count <= n < count:
        raise ValueError(f"request counts from 0, and there are {len(requests)}; got {n!r}.")
    return touches[touches.request == requests[n]] if len(requests) else touches


def accesses(
    trace: Trace, tensor: str, *, access: str | None = None, request: int = 0, title: str = ""
) -> None:
    """Draw which thread touched each element of the kernel's parameter named `tensor`.

    Under that come the sectors that one warp-wide request touches: `request` says which, counting
    those for this tensor. A large tensor is cropped to where that request begins. `access` keeps
    only the accesses of one sort: "load", "store" or "atomic".
    """
    argument = _argument(trace, tensor)
    touches = touches_of(trace, tensor, access)
    chosen = _nth_request(touches, request)
    view = window(argument, int(chosen.offset.min()) if len(chosen.offset) else 0)
    sectors, places = sectors_of(chosen, argument), SECTOR_BYTES // argument.element_size()

    lines = max(1, -(-min(len(sectors), _MOST_SECTORS) // _SECTORS_ACROSS))
    heights = [_CELL * max(len(view.row_labels), 2), 1.8 * _CELL * lines]
    title = title or f"The {access + 's' if access else 'accesses'} of {tensor}"
    with picture(title, width=9.0, height=1.9 + sum(heights)) as figure:
        figure.suptitle(title, fontsize=11)
        above, below = figure.subplots(2, 1, height_ratios=heights)
        _draw_elements(above, view, touches, chosen)
        _draw_sectors(below, sectors, places, lines)
        part = "part of " if (view.offsets >= 0).sum() < argument.numel() else ""
        heading = f"Which thread touched each element of {part}{tensor}, of shape"
        above.set_title(f"{heading} {tuple(argument.shape)}", fontsize=10, loc="left")
        below.set_title(_heading(chosen, sectors, places), fontsize=10, loc="left")
