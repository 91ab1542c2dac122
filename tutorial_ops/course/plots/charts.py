"""Line and bar charts."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .canvas import BLUE, COLOURS, GREY, RED, picture, to_numpy

_DASHES = ("-", "--", "-.", ":")


def lines(
    x: Any,
    curves: Mapping[str, Any],
    *,
    title: str,
    xlabel: str,
    ylabel: str,
    log: str = "",
    marks: Mapping[str, float] | None = None,
) -> None:
    """Draw each named curve against `x`.

    `log` names the logarithmic axes: "x", "y" or "xy". `marks` are labelled vertical lines. Where
    a curve is NaN or infinite, crosses along the top edge say so.
    """
    x = to_numpy(x)
    with picture(title) as figure:
        axes = figure.subplots()
        looks = zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES))
        broken = 0
        for (name, values), (colour, dashes) in zip(curves.items(), looks, strict=False):
            y = to_numpy(values)
            if y.shape != x.shape:
                raise ValueError(f"The curve {name!r} has shape {y.shape}, and x has {x.shape}.")
            marker = "o" if np.isfinite(y).sum() <= 16 else ""
            axes.plot(x, y, linestyle=dashes, color=colour, marker=marker, lw=2, label=name)
            if len(gaps := x[~np.isfinite(y)]):
                gaps = gaps[:: 1 + len(gaps) // 24]
                top = np.full_like(gaps, 0.97 - 0.05 * broken)
                edge = axes.get_xaxis_transform()
                axes.plot(gaps, top, "x", color=colour, transform=edge, label=f"{name}: not finite")
                broken += 1
        for label, position in (marks or {}).items():
            axes.axvline(position, color=GREY, lw=1, linestyle=":")
            axes.annotate(
                label,
                (position, 0.03),
                xycoords=("data", "axes fraction"),
                xytext=(-12, 0),
                textcoords="offset points",
                rotation=90,
                color=GREY,
                fontsize=9,
            )
        axes.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear")
        axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
        axes.margins(y=0.05 + 0.07 * broken)
        axes.grid()
        figure.legend(loc="outside right center")


def bars(values: Mapping[str, Any], *, title: str, xlabel: str, log: bool = False) -> None:
    """Draw a labelled horizontal bar for each named value, from the top down."""
    lengths = to_numpy(list(values.values()))
    finite = np.isfinite(lengths)
    with picture(title, height=1.1 + 0.36 * len(values)) as figure:
        axes = figure.subplots()
        drawn = axes.barh(list(values), np.where(finite, lengths, 0), 0.65, color=BLUE, log=log)
        labels = [f"{length:,.0f}" if length >= 1000 else f"{length:.3g}" for length in lengths]
        for text, is_finite in zip(axes.bar_label(drawn, labels, padding=4), finite, strict=True):
            text.set_color("black" if is_finite else RED)
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set(title=title, xlabel=xlabel)
