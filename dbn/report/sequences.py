"""The sections on a model of aligned sequences: its motifs, its contacts and its statistics."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dbn.inference.checks.sequences import agreement, frequencies, pair_correlations
from dbn.report.blocks import Picture, counted
from dbn.report.charts import BLUE, GREY, INK, ORANGE, Panels, name_axes

_LOGOS, _STRONGEST, _MOST_LETTERS, _LOGO_SITES = 6, 2, 250, 60
_APART = 5
_PROTEIN_COLORS = {"KRH": BLUE, "DE": "#c53030", "STNQ": "#805ad5", "GP": ORANGE, "C": "#2f855a", "-": GREY}
_NUCLEIC_COLORS = {"A": "#2f855a", "C": BLUE, "G": ORANGE, "TU": "#c53030", "-": GREY}


def _draw_logo(axes: Any, weights: np.ndarray, symbols: str) -> None:
    """`weights` is (sites, symbols). Of a long family, only the sites with the greatest are shown."""
    from matplotlib.collections import PathCollection
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Affine2D

    sites = np.sort(np.argsort(-np.abs(weights).max(1))[:_LOGO_SITES])
    weights, palette = weights[sites], _PROTEIN_COLORS if len(symbols) > 5 else _NUCLEIC_COLORS
    glyphs = [TextPath((0, 0), letter, 1, FontProperties(weight="bold")) for letter in symbols]
    boxes, paths, colors = [glyph.get_extents() for glyph in glyphs], [], []
    ends = np.zeros((len(sites), 2))
    for place in np.argsort(np.abs(weights), axis=None)[-_MOST_LETTERS:]:
        site, code = divmod(place, len(symbols))
        height, box, side = weights[site, code], boxes[code], int(weights[site, code] > 0)
        width = 0.3 if symbols[code] == "I" else 0.9
        move = Affine2D().translate(-box.x0, -box.y0).scale(width / box.width, abs(height) / box.height)
        paths.append(
            glyphs[code].transformed(move.translate(site - width / 2, ends[site, side] + min(height, 0)))
        )
        colors.append(next((color for letters, color in palette.items() if symbols[code] in letters), INK))
        ends[site, side] += height
    axes.add_collection(PathCollection(paths, facecolors=colors, linewidths=0))
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.set(xlim=(-1, len(sites)), ylim=(1.05 * ends.min() - 1e-6, 1.05 * ends.max() + 1e-6))
    axes.set_xticks(range(len(sites)), sites + 1, rotation=90, fontsize=6)


def logos(weights: Tensor, symbols: str) -> Picture:
    """`weights` is (units, inputs)."""
    table = weights.detach().cpu().unflatten(1, (-1, len(symbols)))
    table = (table - table.mean(2, keepdim=True)).numpy()
    power = np.square(table).sum(2) + 1e-30
    ranked, breadth = np.argsort(-power.sum(1)), power.sum(1) ** 2 / np.square(power.astype(float)).sum(1)
    others = ranked[_STRONGEST : max(_LOGOS, len(ranked) // 2)]
    shown = [*ranked[:_STRONGEST], *others[np.argsort(breadth[others])][: _LOGOS - _STRONGEST]]
    chart = Panels(len(shown), 1, (7.4, 1.1), left=0.6, below=0.3)
    for axes, unit in zip(chart.axes, shown, strict=True):
        _draw_logo(axes, table[unit], symbols)
        name_axes(axes, f"unit {unit}", up="weight")
    caption = (
        "The two strongest hidden units, and then the strong units that involve the fewest sites. A letter's "
        "height is its weight, and a grey block is a gap. The letters above the line tend to occur together, "
        "and so do those below it."
    )
    return Picture("logos.png", "Weight logos", caption, chart.png())


def contact_map(couplings: pd.DataFrame) -> Picture:
    values, count = couplings.to_numpy(), len(couplings)
    first, second = np.triu_indices(count, _APART)
    top = np.argsort(-values[first, second])[:count]
    chart = Panels(1, 1, (4.6, 4.6), left=0.7)
    axes, ends = chart.axes[0], (0.5, count + 0.5)
    peak = max(values[first, second].max(initial=0), 1e-9)
    axes.imshow(
        np.tril(values), "Blues", vmin=0, vmax=peak, extent=(*ends, *ends[::-1]), interpolation="nearest"
    )
    axes.plot(
        second[top] + 1, first[top] + 1, "o", color=ORANGE, markersize=min(6, max(2, 260 / count)), mew=0
    )
    name_axes(axes, "", "site", "site")
    caption = (
        f"Below the diagonal, the direct coupling of each pair of sites. Above it, the {len(top)} strongest "
        f"pairs that lie at least {_APART} sites apart. In a large family, most of those touch in the folded "
        "molecule."
    )
    return Picture("contacts.png", "Contact map", caption, chart.png())


def drawn_against_real(real: Tensor, weight: Tensor, drawn: Tensor, symbols: int) -> Picture:
    panels = {
        "Frequencies": (frequencies(real, weight), frequencies(drawn)),
        "Pair correlations": (pair_correlations(real, symbols, weight), pair_correlations(drawn, symbols)),
    }
    chart = Panels(2, 2, (2.7, 2.7))
    for axes, (title, (first, second)) in zip(chart.axes, panels.items(), strict=True):
        # Nearly all pairs lie in one blot at zero.
        shown = (first.abs() + second.abs()).topk(min(len(first), 20_000)).indices
        axes.plot(first[shown], second[shown], "o", color=BLUE, markersize=2.5, alpha=0.4, mew=0)
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1, zorder=0)
        name_axes(axes, f"{title}, r = {agreement(first, second):.2f}", "training sequences", "samples")
    caption = (
        "How often each letter stands at each site, and how much more often than by chance two letters occur "
        f"together, in {counted(len(real), 'training sequence')} and in {counted(len(drawn), 'sample')}. A "
        "good model keeps to the line; few samples scatter around it."
    )
    return Picture("statistics.png", "Samples against the family", caption, chart.png())
