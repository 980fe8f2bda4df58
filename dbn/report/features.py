"""The sections on what the hidden units have learned. `weights` are the first layer's, (units, inputs)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbn.inference.checks.moments import correlations, liveliest, unit_columns
from dbn.inference.explanations import active_units, unit_preferences
from dbn.inference.inputs import at_most
from dbn.models import Generative
from dbn.models.autoencoder import Autoencoder
from dbn.randomness import subsample
from dbn.report import charts, pictures
from dbn.report.blocks import Block, Picture, Table, Text, counted, first_of, row_table
from dbn.report.display import Display
from dbn.report.samples import ACROSS

_FILTERS = 60
_EXPLAINED_ROWS = 6
_ASSOCIATED = 24
_MAPPED_INPUTS, _MAPPED_UNITS = 64, 32


def filters(display: Display, weights: Tensor) -> Picture:
    caption = (
        "The weights from the pixels to units of the first hidden layer, strongest first, each on its own "
        f"scale. {display.signs} Strokes and blobs are learned features; speckle has learned little."
    )
    strongest = weights[weights.norm(dim=1).argsort(descending=True)[:_FILTERS]]
    return Picture("filters.png", "Filters", caption, pictures.grid(display.signed(strongest), ACROSS))


def weight_map(weights: Tensor, names: list[str]) -> Iterator[Picture]:
    """Only if every input can be named."""
    if len(names) > _MAPPED_INPUTS:
        return
    units = weights.norm(dim=1).argsort(descending=True)[:_MAPPED_UNITS]
    caption = (
        "The weights from the encoded columns to the first hidden layer, strongest units first. Columns of "
        f"one colour switch a unit on together.{first_of(len(units), len(weights), 'units')}"
    )
    content = charts.weight_map(weights[units].detach().cpu().numpy().T, names, units.tolist())
    yield Picture("weights.png", "Weights", caption, content)


def reconstructions(
    display: Display, model: Generative, coder: Autoencoder | None, rows: Tensor, name: str
) -> Picture:
    shown = {name: rows}
    for layer in range(1, len(model.layer_units)):
        shown[f"layer {layer}"] = model.inverse_transform(model.transform(rows, layer=layer), layer=layer)
    if coder is not None:
        shown["autoencoder"] = coder.reconstruct(model, rows)
    caption = (
        "Images, and what comes back from a layer's features. This shows what the layer keeps. It does not "
        "measure the model's quality: a model that merely copies would do best. Missing pixels are orange."
    )
    content = pictures.sheet(list(map(display.tiles, shown.values())))
    return Picture("reconstructions.png", "Reconstructions", caption, content, list(shown))


def explained_images(display: Display, model: Generative, weights: Tensor, rows: Tensor) -> Iterator[Block]:
    examples, liked = at_most(rows, _EXPLAINED_ROWS), unit_preferences(model, rows, layer=1, top=ACROSS - 1)
    active = active_units(model, examples, layer=1, top=6).units
    pairs = zip(examples, active, strict=True)
    lines = [np.vstack([display.tiles(row[None]), display.signed(weights[units])]) for row, units in pairs]
    labels = [f"units {', '.join(map(str, units))}" for units in active.tolist()]
    caption = "A training image, then the filters of the first-layer units that it switches on most."
    yield Picture("active-units.png", "Units that a row switches on", caption, pictures.sheet(lines), labels)

    numbers = list(dict.fromkeys(active.T.flatten().tolist()))[: len(lines)]
    lines = [np.vstack([display.signed(weights[k]), display.tiles(rows[liked.rows[k]])]) for k in numbers]
    caption = (
        "A unit's filter, which shows the pixels that it answers to, then the images that excite it most "
        f"among {counted(len(rows), 'training row')}."
    )
    labels = [f"unit {number}" for number in numbers]
    yield Picture("unit-preferences.png", "What each unit answers to", caption, pictures.sheet(lines), labels)


def explained_rows(display: Display, model: Generative, rows: Tensor, names: np.ndarray) -> Iterator[Block]:
    chosen, liked = subsample(len(rows), _EXPLAINED_ROWS), unit_preferences(model, rows, layer=1, top=4)
    active = active_units(model, rows[chosen], layer=1, top=3)
    texts = [
        ", ".join(f"{number} ({activity:.2f})" for number, activity in zip(*pair, strict=True))
        for pair in zip(active.units.tolist(), active.activities.tolist(), strict=True)
    ]
    caption = (
        "Training rows, with the first-layer units that each switches on most and their activities. Rows "
        "count from 1: in the whole of a table, or among the training rows of an array."
    )
    leading: Any = {"Row": names[chosen.numpy()], "Units (activity)": texts}
    yield row_table("Units that a row switches on", caption, display.table(rows[chosen]), leading)

    inputs, units = liked.inputs_in_words(display.encoder.names), active.units.unique().tolist()
    lines = [[str(k), inputs[k], ", ".join(names[liked.rows[k].tolist()])] for k in units]
    caption = (
        "For each of those units, the inputs that its activity follows most closely, with the correlation, "
        f"and the rows that excite it most among {counted(len(rows), 'training row')}."
    )
    yield Table("What each unit answers to", caption, ["Unit", "Inputs (correlation)", "Rows"], lines)


def associated_inputs(display: Display, draws: Tensor) -> Block:
    title, source = "Associations under the model", f"in {counted(len(draws), 'sample')} from the model"
    noise = (
        f"Values within ± {2 / len(draws) ** 0.5:.2f} may be chance. A single weight is no such association, "
        "because two inputs meet through every hidden unit at once."
    )
    if display.is_image:
        chosen, pixels = at_most(liveliest(draws, max(1, draws.shape[1] // 2)), ACROSS), unit_columns(draws)
        # A pixel's correlation with itself would drown the others.
        found = (pixels[:, chosen].T @ pixels).scatter(1, chosen[:, None], torch.nan)
        caption = (
            f"Each tile shows how its black pixel is correlated with the others {source}, on its own scale. "
            f"{display.signs} {noise}"
        )
        return Picture("associations.png", title, caption, pictures.grid(display.signed(found), ACROSS))
    chosen, names = liveliest(draws, _ASSOCIATED), display.encoder.names
    if len(names) < 2:
        return Text(title, "There is only one input, so it has nothing to be associated with.")
    caption = f"The correlation of each pair of inputs {source}: red go together, and blue apart. {noise}"
    caption += first_of(len(chosen), len(names), "inputs, those that vary most")
    matrix, shown = correlations(draws[:, chosen]).cpu().numpy(), [names[k] for k in chosen.tolist()]
    return Picture("associations.png", title, caption, charts.correlation_matrix(matrix, shown))
