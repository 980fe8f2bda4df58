"""The sections on what the model generates and what its units have learned."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dbn.report import charts, pictures
from dbn.report.blocks import (
    Block,
    Picture,
    Table,
    Text,
    counted,
    first_of,
    row_table,
    shortened,
    telling_columns,
)
from dbn.report.findings import Associations, Explanations, Findings, Images, Samples

_ACROSS = 12
_MOST_LABELS = 20
_SAMPLE_ROWS = 12
_NO_SINGLE_WEIGHT = (
    "A single weight is no such association, because two inputs meet through every hidden unit at once."
)


def _signs(images: Images) -> str:
    if pictures.has_color(images.shape):
        return "Mid-grey is zero, and a channel is brighter where it is positive."
    return "Red is positive and blue negative."


def _sample_picture(samples: Samples, images: Images) -> Picture:
    means = "Each pixel shows the mean that its value would be drawn from."
    if samples.labels is None:
        content = pictures.grid(images.tiles(samples.rows[: 5 * _ACROSS]), _ACROSS)
        return Picture("samples.png", "Samples", f"New images, each from its own chain. {means}", content)
    labels = list(dict.fromkeys(samples.labels.tolist()))
    shown = labels[:_MOST_LABELS]
    rows = [images.tiles(samples.rows[np.flatnonzero(samples.labels == one)[:_ACROSS]]) for one in shown]
    caption = (
        f"New images, each from its own chain with the label on the left held fixed. {means} They should "
        f"look like their label and differ from each other.{first_of(len(shown), len(labels), 'labels')}"
    )
    return Picture(
        "samples.png", "Samples by label", caption, pictures.sheet(rows), list(map(shortened, shown))
    )


def _sample_table(samples: Samples) -> Table:
    count = min(len(samples.rows), _SAMPLE_ROWS)
    chosen = np.arange(count) * len(samples.rows) // count
    caption = "New rows that the model made up, in the original columns and units."
    if samples.labels is None:
        return row_table("Sample rows", caption, samples.rows.iloc[chosen], {})
    caption += " Each was drawn with its label held fixed."
    return row_table(
        "Samples by label", caption, samples.rows.iloc[chosen], {"Label": samples.labels[chosen]}
    )


def _histograms(data: pd.DataFrame, draws: pd.DataFrame) -> Picture:
    columns = telling_columns(data)
    caption = (
        f"Each column in {counted(len(data), 'training row')} (grey) and in {counted(len(draws), 'sample')} "
        "(orange). The closer the two, the better the model has learned that column on its own."
        f"{first_of(len(columns), data.shape[1], 'columns')}"
    )
    content = charts.histograms(data.iloc[:, columns], draws.iloc[:, columns])
    return Picture("histograms.png", "Data against samples", caption, content)


def samples(findings: Findings) -> Iterator[Block]:
    images, chain = findings.images, findings.chain
    if findings.samples:
        yield _sample_picture(findings.samples, images) if images else _sample_table(findings.samples)
    if images and chain:
        caption = (
            f"{counted(len(chain.frames[0]), 'Gibbs chain')} with no label held, "
            f"{counted(chain.sweeps_apart, 'sweep')} from one frame to the next. A chain that mixes well "
            "drifts from one kind of image to another; one that only flickers is stuck in a mode."
        )
        content = pictures.animation(chain.frames, images.shape, _ACROSS, images.limits)
        yield Picture("chain.gif", "The chain in motion", caption, content)
    if findings.data_and_draws:
        yield _histograms(*findings.data_and_draws)


def features(findings: Findings) -> Iterator[Block]:
    if not (images := findings.images):
        return
    if findings.filters is not None:
        caption = (
            "The weights from the pixels to units of the first hidden layer, strongest first, each on its "
            f"own scale. {_signs(images)} Strokes and blobs are learned features; speckle is a unit that has "
            "learned little."
        )
        content = pictures.grid(pictures.signed_tiles(findings.filters, images.shape), _ACROSS)
        yield Picture("filters.png", "Filters", caption, content)
    if rows := findings.reconstructions:
        caption = (
            "Images, and what comes back from a layer's features. This shows what the layer keeps. It does "
            "not measure the model's quality: a model that merely copies would do best. Any missing pixels "
            "are orange."
        )
        content = pictures.sheet([images.tiles(row) for row in rows.values()])
        yield Picture("reconstructions.png", "Reconstructions", caption, content, list(rows))


def _explained_images(found: Explanations, images: Images) -> Iterator[Block]:
    filters = {
        number: pictures.signed_tiles(unit.weights, images.shape)[0] for number, unit in found.units.items()
    }
    rows = [
        np.stack([tile, *(filters[number] for number in active)])
        for tile, active in zip(images.tiles(found.rows), found.active.tolist(), strict=True)
    ]
    labels = [f"units {', '.join(map(str, active))}" for active in found.active.tolist()]
    caption = "A training image, then the filters of the first-layer units that it switches on most."
    yield Picture("active-units.png", "Units that a row switches on", caption, pictures.sheet(rows), labels)
    numbers = list(dict.fromkeys(found.active.T.ravel().tolist()))[: len(rows)]
    rows = [
        np.stack([filters[number], *images.tiles(np.asarray(found.units[number].images))])
        for number in numbers
    ]
    caption = (
        "A unit's filter, which shows the pixels that it answers to, then the images that excite it most "
        f"among {counted(found.searched, 'training row')}."
    )
    labels = [f"unit {number}" for number in numbers]
    yield Picture("unit-preferences.png", "What each unit answers to", caption, pictures.sheet(rows), labels)


def _explained_rows(found: Explanations) -> Iterator[Block]:
    active = [
        ", ".join(f"{number} ({activity:.2f})" for number, activity in zip(*pair, strict=True))
        for pair in zip(found.active.tolist(), found.activities.tolist(), strict=True)
    ]
    caption = (
        "Training rows, with the first-layer units that each switches on most and their activities. Rows "
        "count from 1: in the whole of a table, or among the training rows of an array."
    )
    leading = {"Row": found.row_names, "Units (activity)": active}
    yield row_table("Units that a row switches on", caption, found.rows, leading)  # type: ignore[arg-type]
    rows = [
        [str(number), ", ".join(f"{name} ({r:+.2f})" for name, r in unit.inputs), ", ".join(unit.row_names)]
        for number, unit in sorted(found.units.items())
    ]
    caption = (
        "For each of those units, the inputs that its activity follows most closely, with the correlation, "
        f"and the rows that excite it most among {counted(found.searched, 'training row')}."
    )
    yield Table("What each unit answers to", caption, ["Unit", "Inputs (correlation)", "Rows"], rows)


def _associations(found: Associations, images: Images | None) -> Iterator[Block]:
    title = "Associations under the model"
    source = f"in {counted(found.samples, 'sample')} from the model"
    noise = f"Values within ± {2 / found.samples**0.5:.2f} may be chance. {_NO_SINGLE_WEIGHT}"
    if images:
        caption = (
            f"Each tile shows how its black pixel is correlated with the others {source}, on its own scale. "
            f"{_signs(images)} {noise}"
        )
        content = pictures.grid(pictures.signed_tiles(found.correlations, images.shape), _ACROSS)
        yield Picture("associations.png", title, caption, content)
        return
    if len(found.names) < 2:
        yield Text(title, "There is only one input, so it has nothing to be associated with.")
        return
    caption = f"The correlation of each pair of inputs {source}: red go together, and blue apart. {noise}"
    caption += first_of(len(found.names), found.inputs, "inputs, those that vary most")
    yield Picture(
        "associations.png", title, caption, charts.correlation_matrix(found.correlations, found.names)
    )


def explanations(findings: Findings) -> Iterator[Block]:
    if found := findings.explanations:
        yield from _explained_images(found, findings.images) if findings.images else _explained_rows(found)
    if findings.associations:
        yield from _associations(findings.associations, findings.images)
