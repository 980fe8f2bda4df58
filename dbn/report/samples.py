"""The section on what the model generates."""

import numpy as np
import pandas as pd
from torch import Generator, Tensor

from dbn.inference.animation import chain_frames
from dbn.models import Generative
from dbn.randomness import subsample
from dbn.report import charts, pictures
from dbn.report.blocks import Block, Picture, counted, first_of, row_table, shortened, telling_columns
from dbn.report.display import Display

ACROSS = 12
_MOST_LABELS = 20
_FRAMES, _CHAIN_SWEEPS = 40, 400
_ANIMATED_VALUES = 2**16


def drawn(display: Display, encoded: Tensor, labels: np.ndarray | None) -> Block:
    """Samples, and the label that each was drawn with."""
    if not display.is_image:
        chosen = subsample(len(encoded), ACROSS)
        rows = display.table(encoded[chosen])
        caption = "New rows that the model made up, in the original columns and units."
        if labels is None:
            return row_table("Sample rows", caption, rows, {})
        caption += " Each was drawn with its label held fixed."
        return row_table("Samples by label", caption, rows, {"Label": labels[chosen.numpy()]})
    means = "Each pixel shows the mean that its value would be drawn from."
    if labels is None:
        content = pictures.grid(display.tiles(encoded[: 5 * ACROSS]), ACROSS)
        return Picture("samples.png", "Samples", f"New images, each from its own chain. {means}", content)
    names = list(dict.fromkeys(labels.tolist()))
    shown = names[:_MOST_LABELS]
    lines = [display.tiles(encoded[np.flatnonzero(labels == one)[:ACROSS]]) for one in shown]
    caption = (
        f"New images, each from its own chain with the label on the left held fixed. {means} They should "
        f"look like their label and differ from each other.{first_of(len(shown), len(names), 'labels')}"
    )
    return Picture(
        "samples.png", "Samples by label", caption, pictures.sheet(lines), [*map(shortened, shown)]
    )


def histograms(data: pd.DataFrame, draws: pd.DataFrame) -> Picture:
    columns = telling_columns(data)
    caption = (
        f"Each column in {counted(len(data), 'training row')} (grey) and in {counted(len(draws), 'sample')} "
        "(orange). The closer the two, the better the model has learned that column on its own."
        f"{first_of(len(columns), data.shape[1], 'columns')}"
    )
    content = charts.histograms(data.iloc[:, columns], draws.iloc[:, columns])
    return Picture("histograms.png", "Data against samples", caption, content)


def moving_chains(display: Display, model: Generative, generator: Generator) -> Picture:
    count = min(2 * ACROSS, max(1, _ANIMATED_VALUES // display.encoder.size))
    frames = map(display.encoder.decode, chain_frames(model, count, _CHAIN_SWEEPS, None, generator, _FRAMES))
    caption = (
        f"{counted(count, 'Gibbs chain')} with no label held, {_CHAIN_SWEEPS // _FRAMES} sweeps from one "
        "frame to the next. A chain that mixes well drifts from one kind of image to another; one that only "
        "flickers is stuck in a mode."
    )
    content = pictures.animation(list(frames), display.shape, ACROSS, display.limits)
    return Picture("chain.gif", "The chain in motion", caption, content)
