"""Draws models.png: how a greedy stack, a deep belief network and a deep Boltzmann machine differ."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, FancyBboxPatch

INK, SOFT, BLUE, ORANGE, GREY = "#1f2937", "#566273", "#2b6cb0", "#dd6b20", "#8592a3"
NAMES = ("v", "h₁", "h₂", "h₃")
SIZES = (5, 4, 4, 3)
LEVELS = (1.2, 2.9, 4.6, 6.3)
RADIUS, SPACING = 0.17, 0.56


def places(centre: float, layer: int) -> list[float]:
    return [centre + (unit - (SIZES[layer] - 1) / 2) * SPACING for unit in range(SIZES[layer])]


def note(axes: Axes, x: float, y: float, text: str, color: str = SOFT, align: str = "left") -> None:
    axes.text(x, y, text, color=color, fontsize=10, ha=align, va="center", linespacing=1.35)


def units(axes: Axes, centre: float, layer: int, y: float) -> None:
    fill = "#c3ccd8" if layer == 0 else "white"
    for x in places(centre, layer):
        axes.add_patch(Circle((x, y), RADIUS, facecolor=fill, edgecolor=INK, linewidth=1.2, zorder=3))
    axes.text(centre - 1.65, y, NAMES[layer], color=INK, fontsize=12, ha="center", va="center")


def arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], color: str, **style) -> None:
    axes.add_patch(FancyArrowPatch(start, end, arrowstyle="-|>", color=color, **style))


def undirected(axes: Axes, centre: float, layer: int, low: float, high: float) -> None:
    for below in places(centre, layer):
        for above in places(centre, layer + 1):
            axes.plot((below, above), (low, high), color=BLUE, linewidth=0.8)


def directed(axes: Axes, centre: float, layer: int, low: float, high: float) -> None:
    for below in places(centre, layer):
        for above in places(centre, layer + 1):
            arrow(axes, (above, high), (below, low), ORANGE, linewidth=0.7, mutation_scale=7, shrinkB=10)


def upward(axes: Axes, x: float, low: float, high: float) -> None:
    arrow(axes, (x, low), (x, high), GREY, linewidth=1.4, mutation_scale=12, linestyle=(0, (3, 1.5)))


def heading(axes: Axes, centre: float, title: str, summary: str) -> None:
    axes.text(centre + 0.4, 7.15, title, color=INK, fontsize=13, weight="bold", ha="center")
    axes.text(centre + 0.4, 0.55, summary, color=INK, fontsize=10, ha="center", va="top", linespacing=1.4)


def stack(axes: Axes, centre: float) -> None:
    heading(
        axes,
        centre,
        "Greedy stack",
        "Separate RBMs, trained from the bottom up.\nEach models the features of the last.",
    )
    for layer, low in enumerate((1.2, 3.3, 5.4)):
        high = low + 0.9
        frame = {"boxstyle": "round,pad=0.32,rounding_size=0.15", "facecolor": "#f1f4f8", "edgecolor": "none"}
        axes.add_patch(FancyBboxPatch((centre - 1.65, low), 2.85, 0.9, zorder=0, **frame))
        undirected(axes, centre, layer, low, high)
        units(axes, centre, layer, low)
        units(axes, centre, layer + 1, high)
        note(axes, centre + 1.65, low + 0.45, f"RBM {layer + 1}", BLUE)
        if layer < 2:
            upward(axes, centre, high + 0.3, high + 0.92)
            note(axes, centre + 0.2, high + 0.6, "features as data")


def belief_network(axes: Axes, centre: float) -> None:
    summary = "One model: an RBM over directed layers.\nGibbs at the top, then one pass down."
    heading(axes, centre, "Deep belief network", summary)
    for layer, y in enumerate(LEVELS):
        units(axes, centre, layer, y)
    for layer in (0, 1):
        directed(axes, centre, layer, LEVELS[layer], LEVELS[layer + 1])
        upward(axes, centre + 1.55, LEVELS[layer] + 0.1, LEVELS[layer + 1] - 0.1)
        note(axes, centre + 1.75, LEVELS[layer] + 1.05, "↓ generative", ORANGE)
        note(axes, centre + 1.75, LEVELS[layer] + 0.65, "↑ recognition")
    undirected(axes, centre, 2, LEVELS[2], LEVELS[3])
    note(axes, centre + 1.1, 5.45, "undirected\ntop RBM", BLUE)


def boltzmann_machine(axes: Axes, centre: float) -> None:
    summary = "One model, undirected throughout.\nGibbs and mean field in all layers."
    heading(axes, centre, "Deep Boltzmann machine", summary)
    for layer, y in enumerate(LEVELS):
        units(axes, centre, layer, y)
    for layer in range(3):
        undirected(axes, centre, layer, LEVELS[layer], LEVELS[layer + 1])
    note(axes, centre + 1.2, 3.75, "a middle layer\nhears both its\nneighbours", BLUE)


def main() -> None:
    figure = Figure((11.2, 5.4), dpi=140, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 17), ylim=(-0.4, 7.8), aspect="equal")
    axes.set_axis_off()
    stack(axes, 2.3)
    belief_network(axes, 7.7)
    boltzmann_machine(axes, 13.6)
    figure.savefig(Path(__file__).with_name("models.png"))


if __name__ == "__main__":
    main()
