"""What the layers of a convolutional model see, in pixels."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dbn.couplings import Coupling
from dbn.report import pictures
from dbn.report.blocks import Picture, first_of
from dbn.report.charts import Panels
from dbn.report.samples import ACROSS

_MOST_SHOWN, _MOST_CURVES, _CURVES_ACROSS = 72, 24, 6


@torch.no_grad()
def projected(couplings: Sequence[Coupling], most: int) -> Tensor:
    """The top layer's strongest filters or units as (count, channels, *sides), cut to what they can see.

    Each is the sum of the filters below it, weighted and shifted as its own weights say.
    """
    top = couplings[-1]
    strengths = top.weight.flatten(1).norm(dim=1) if top.geometry else top.weight.norm(dim=0)
    chosen = strengths.argsort(descending=True)[:most]
    values = top.weight.new_zeros(len(chosen), top.shape[1]).scatter_(1, top.uses * chosen[:, None], 1)
    for coupling in reversed(couplings):
        values = coupling.down(values, values.new_zeros(coupling.shape[0]))
    inputs = couplings[0].geometry["inputs"]
    reach = top.geometry["kernel"] if top.geometry else inputs[1:]
    for own in (below.geometry for below in reversed(couplings[:-1]) if top.geometry):
        reach = [side * own["pool"] + kernel - 1 for side, kernel in zip(reach, own["kernel"], strict=True)]
    return values.view(-1, *inputs)[(slice(None), slice(None), *map(slice, reach))].cpu()


def _curves(signals: np.ndarray) -> bytes:
    chart = Panels(len(signals), _CURVES_ACROSS, (1.4, 1.0))
    for axes, channels in zip(chart.axes, signals, strict=False):
        axes.plot(channels.T, linewidth=1)
        axes.set_yticks([])
    return chart.png()


def filter_pictures(couplings: Sequence[Coupling], signs: str) -> Iterator[Picture]:
    """One for each layer. Each coupling goes to the pooled units, and has no labels."""
    are_signals = len(couplings[0].geometry["inputs"]) == 2
    for layer, coupling in enumerate(couplings, 1):
        shown = projected(couplings[:layer], _MOST_CURVES if are_signals else _MOST_SHOWN).numpy()
        what = "filters" if coupling.geometry else "units"
        caption = f"The {what} of hidden layer {layer}, strongest first, each on its own scale. "
        if layer > 1:
            caption += (
                "Each is projected down through the layers below, which shows roughly what it looks for. "
            )
        caption += "Each channel has a line." if are_signals else signs
        caption += first_of(len(shown), coupling.shape[1] // coupling.uses, what)
        if are_signals:
            content = _curves(shown)
        else:
            images = np.moveaxis(shown, 1, -1)
            content = pictures.grid(pictures.signed_tiles(images, images.shape[1:]), ACROSS)
        file, title = (
            (f"layer-{layer}.png", f"What layer {layer} sees") if layer > 1 else ("filters.png", "Filters")
        )
        yield Picture(file, title, caption, content)
