"""Charts as PNG bytes.

Panels are placed by hand, because matplotlib's layout engines draw every figure twice. It is slow to load, so
it is imported only when a chart is drawn.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dbn.report.blocks import cell, shortened
from dbn.report.pictures import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curve = tuple[Sequence[float], Sequence[float]]

DOTS_PER_INCH = 144
BLUE, ORANGE, GREY, INK = "#2b6cb0", "#dd6b20", "#a0aab6", "#2d3748"
# Without this, a `$` in a column's name or a label would start a formula.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "color": INK}
STAND_INS = "Names"
"""The note in a chart's file that lists the names for which numbers stand."""
_standing_in: ContextVar[tuple[str, ...]] = ContextVar("names in the chart being drawn", default=())
_MOST_BARS = 8
_MOST_NAMED = 40


class Panels:
    """A figure of `count` equal panels. Sizes are in inches."""

    def __init__(
        self, count: int, columns: int, size: tuple[float, float], left: float = 0.9, below: float = 0.5
    ) -> None:
        from matplotlib.figure import Figure

        columns = min(count, columns)
        rows, across, down = math.ceil(count / columns), left + size[0] + 0.2, below + size[1] + 0.35
        width, height = columns * across, rows * down
        self.figure = Figure((width, height), dpi=DOTS_PER_INCH, facecolor="white")
        self.figure.set_layout_engine("none")
        self.axes: list[Axes] = []
        for row, column in (divmod(place, columns) for place in range(count)):
            corner = (left + column * across) / width, (below + (rows - 1 - row) * down) / height
            axes = self.figure.add_axes((*corner, size[0] / width, size[1] / height))
            axes.spines[["top", "right"]].set_visible(False)
            axes.spines[["left", "bottom"]].set_color(GREY)
            axes.tick_params(labelsize=8, color=GREY, labelcolor=INK, length=3)
            axes.locator_params(nbins=4)
            axes.ticklabel_format(useOffset=False)
            self.axes.append(axes)

    def png(self) -> bytes:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        canvas = FigureCanvasAgg(self.figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        notes, names = PngInfo(), _standing_in.get()
        notes.add_itxt(STAND_INS, json.dumps(names))
        _standing_in.set(())
        return saved(image, "PNG", pnginfo=notes, compress_level=3, dpi=(DOTS_PER_INCH, DOTS_PER_INCH))


def _label(text: Any, limit: int = 24) -> str:
    """A name that the font cannot draw, as in Chinese, becomes a number. The page lists it under the
    chart."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font, line = get_font(findfont(FontProperties())), shortened(text, limit)
    if all(font.get_char_index(ord(letter)) for letter in line):
        return line
    _standing_in.set(names := tuple(dict.fromkeys([*_standing_in.get(), str(text)])))
    return f"[{names.index(str(text)) + 1}]"


def name_axes(axes: Axes, title: str, across: str = "", up: str = "") -> None:
    # A given height spares matplotlib the search for one.
    axes.set_title(_label(title, 38), fontsize=9.5, y=1.0, **_PLAIN)
    axes.set_xlabel(across, fontsize=8.5, **_PLAIN)
    axes.set_ylabel(up, fontsize=8.5, **_PLAIN)


def curves(panels: Sequence[tuple[str, str, dict[str, Curve]]], runs: Sequence[str] = ()) -> bytes:
    """Each panel is a title, the name of its figure, and a curve for each split, or for each of the
    `runs`."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    chart = Panels(len(panels), 3, (2.05 if len(panels) > 2 else 3.4, 1.8))
    for axes, (title, figure, lines) in zip(chart.axes, panels, strict=True):
        for split, (epochs, values) in lines.items():
            color, marker = ORANGE if split == "validation" else BLUE, "o" if len(epochs) < 5 else ""
            color = f"C{runs.index(split)}" if runs else color
            axes.plot(epochs, values, color=color, marker=marker, markersize=4, linewidth=1.5)
        if figure == "error":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        if any(lines):
            for text in axes.legend(axes.lines, [*map(_label, lines)], fontsize=8, frameon=False).get_texts():
                text.set(**_PLAIN)
        name_axes(axes, title, "epoch", figure)
    return chart.png()


def against(panels: Sequence[tuple[str, Any, Any]], across: str, up: str) -> bytes:
    """Each panel is a title and two series that ought to be equal."""
    chart = Panels(len(panels), 3, (2.05, 2.05) if len(panels) > 2 else (2.7, 2.7))
    for axes, (title, first, second) in zip(chart.axes, panels, strict=True):
        size, alpha = (5, 0.7) if len(first) < 100 else (3, 0.4)
        axes.plot(first, second, "o", color=BLUE, markersize=size, alpha=alpha, mew=0)
        ends = (*axes.get_xlim(), *axes.get_ylim())
        margin = 0.03 * (max(ends) - min(ends))
        limits = min(ends) - margin, max(ends) + margin
        axes.plot(limits, limits, color=GREY, linewidth=1, zorder=0)
        axes.set(xlim=limits, ylim=limits)
        name_axes(axes, title, across, up)
    return chart.png()


def _bars(axes: Axes, data: pd.Series, draws: pd.Series) -> None:
    shares = [values.map(cell).value_counts(normalize=True) for values in (data, draws)]
    levels = sorted(shares[0].add(shares[1], fill_value=0).nlargest(_MOST_BARS).index)
    places = np.arange(len(levels))
    for share, shift, color in zip(shares, (-0.2, 0.2), (GREY, ORANGE), strict=True):
        axes.bar(places + shift, share.reindex(levels, fill_value=0), 0.4, color=color)
    names = [_label(level, 11) for level in levels]
    is_crowded = len(names) * max(map(len, names), default=0) > 27
    style: dict[str, Any] = {"rotation": 30, "ha": "right", "fontsize": 7} if is_crowded else {}
    axes.set_xticks(places, names, **(_PLAIN | style))


def _steps(axes: Axes, data: np.ndarray, draws: np.ndarray) -> None:
    # A few wild values would squeeze all the others into one bin, so they join the outer bins.
    ends = np.concatenate([np.quantile(values, (0.005, 0.995)) for values in (data, draws) if len(values)])
    margin = max(0.0 if np.ptp(ends) else 0.5, 1e-12 * np.abs(ends).max())
    edges = np.linspace(ends.min() - margin, ends.max() + margin, 21)
    for values, filled, color in ((data, True, GREY), (draws, False, ORANGE)):
        shares = np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / max(1, len(values))
        axes.stairs(shares, edges, fill=filled, color=color, linewidth=0 if filled else 1.5)
    axes.locator_params("x", nbins=3)


def histograms(data: pd.DataFrame, draws: pd.DataFrame) -> bytes:
    """A panel for each column: the data in grey, and the samples in orange."""
    chart = Panels(data.shape[1], 4, (1.85, 1.15), left=0.3, below=0.55)
    for place, axes in enumerate(chart.axes):
        pair = [table.iloc[:, place].replace([np.inf, -np.inf], np.nan).dropna() for table in (data, draws)]
        if all(one.dtype.kind in "iuf" for one in pair) and max(one.nunique() for one in pair) > _MOST_BARS:
            _steps(axes, *(one.to_numpy(dtype=float) for one in pair))
        else:
            _bars(axes, *pair)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        name_axes(axes, _label(data.columns[place]))
    return chart.png()


def _matrix(values: np.ndarray, names: Sequence[str], **colors: Any) -> tuple[Panels, Axes]:
    labels = [_label(name) for name in names] if len(names) <= _MOST_NAMED else []
    longest = max(map(len, labels), default=0)
    side, room = min(5.6, 1.4 + 0.24 * len(names)), 0.5 + 0.075 * longest
    chart = Panels(1, 1, (side, side), left=room, below=room if longest > 2 else 0.5)
    axes = chart.axes[0]
    axes.imshow(values, interpolation="nearest", **colors)
    axes.set_xticks(range(len(labels)), labels, rotation=90 * (longest > 2), **_PLAIN)
    axes.set_yticks(range(len(labels)), labels, **_PLAIN)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return chart, axes


def confusion(counts: np.ndarray, names: Sequence[str]) -> bytes:
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    # The root lets rare mistakes show.
    chart, axes = _matrix(np.sqrt(shares), names, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts) if len(names) <= 15 else ():
        color = "white" if shares[row, column] > 0.35 else INK
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=8, color=color)
    name_axes(axes, "", "predicted", "true")
    return chart.png()


def correlation_matrix(correlations: np.ndarray, names: Sequence[str]) -> bytes:
    chart, axes = _matrix(correlations, names, cmap="RdBu_r", vmin=-1, vmax=1)
    inch = DOTS_PER_INCH / axes.bbox.height
    scale = axes.inset_axes((1 - 1.3 * inch, 1 + 0.06 * inch, 1.3 * inch, 0.08 * inch))
    chart.figure.colorbar(axes.images[0], scale, location="top", ticks=(-1, 0, 1))
    scale.tick_params(labelsize=7, length=0, pad=1, labelcolor=INK)
    return chart.png()


def weight_map(weights: np.ndarray, names: Sequence[str], units: Sequence[int]) -> bytes:
    """`weights` is (inputs, units)."""
    labels, reach = [_label(name) for name in names], max(np.abs(weights).max(), 1e-9)
    size = max(2, 0.2 * len(units)), max(0.6, 0.2 * len(names))
    chart = Panels(1, 1, size, left=0.4 + 0.075 * max(map(len, labels)))
    (axes,) = chart.axes
    axes.imshow(weights, interpolation="nearest", aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.set_xticks(range(len(units)), [*map(str, units)], fontsize=6)
    axes.set_yticks(range(len(labels)), labels, **_PLAIN)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    name_axes(axes, f"From −{reach:.2g} (blue) to {reach:.2g} (red)", "hidden unit")
    return chart.png()


def codes(panels: dict[str, np.ndarray], colors: np.ndarray | None, classes: Sequence[str] | None) -> bytes:
    """Each panel has one or two columns. Class names stand at the middle of their rows."""
    from matplotlib import colormaps

    chart = Panels(len(panels), 2, (3.6, 3.4), left=0.7)
    shades: Any = BLUE
    if colors is not None:
        if classes:
            palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
            shades = palette(np.nan_to_num(colors).astype(int) % palette.N)
        else:
            shades = colormaps["viridis"](pd.Series(colors).rank(pct=True).to_numpy())
        shades[np.isnan(colors)] = (0.7, 0.7, 0.7, 1)
    for axes, (title, points) in zip(chart.axes, panels.items(), strict=True):
        is_line = points.shape[1] == 1
        if is_line:
            points = np.column_stack([points, np.arange(len(points))])
        axes.scatter(points[:, 0], points[:, 1], 18 if len(points) < 500 else 8, shades, alpha=0.7, lw=0)
        for index, name in enumerate(classes if classes and len(classes) <= 20 else ()):
            if (members := np.asarray(colors) == index).any():
                box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": palette(index), "alpha": 0.9}
                x, y = np.median(points[members], axis=0)
                axes.text(x, y, _label(name, 14), ha="center", va="center", fontsize=8, bbox=box, **_PLAIN)
        name_axes(axes, title, up="row" * is_line)
    return chart.png()
