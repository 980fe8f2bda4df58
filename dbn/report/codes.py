"""The section on an autoencoder's codes, beside those of PCA."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data import Rows
from dbn.data.encoders.targets import choose_task
from dbn.models import Generative
from dbn.models.autoencoder import Autoencoder
from dbn.report import charts
from dbn.report.blocks import Block, Picture, Table, number
from dbn.report.predictions import MOST_POINTS, rows_in

_PCA_ROWS = 10_000
Colors = tuple[np.ndarray | None, list[str] | None]
"""A class index or a quantity for each row, NaN if it has none; and the names of any classes."""


def target_colors(targets: pd.DataFrame | None, task: str) -> Colors:
    """A run without labels in its model may still have them in its data."""
    if targets is None or (column := targets.iloc[:, 0]).isna().all():
        return None, None
    if column.dtype.kind in "iuf" and choose_task(column.to_frame(), task) == "regression":
        return column.to_numpy(dtype=float, na_value=np.nan), None
    indices, classes = column.astype("string").factorize(sort=True)
    return np.where(indices < 0, np.nan, indices), classes.tolist()


def _principal_axes(rows: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """The mean, and (axes, columns). There are fewer than `count` axes if the rows do not have that many."""
    # Imported late, because it is slow to load and only an autoencoder needs it.
    from sklearn.utils.extmath import randomized_svd

    mean = rows.mean(0)
    centred = (rows - mean).cpu().numpy()
    *_, axes = randomized_svd(centred, min(count, *rows.shape), n_iter=7, random_state=seed)
    return mean, torch.from_numpy(axes.copy()).to(rows)


def _flattened(codes: np.ndarray) -> np.ndarray:
    if codes.shape[1] <= 2:
        return codes
    centred = codes - codes.mean(0)
    return centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T


def codes(
    coder: Autoencoder, model: Generative, train: Rows, rows: Rows, split: str, colors: Colors, seed: int
) -> Iterator[Block]:
    # Both methods get the same inputs, with any gaps filled by the model.
    fitted_on, shown = model.fill(train.sample(_PCA_ROWS)), rows.subsample(MOST_POINTS)
    size = model.layer_units[-1].size
    mean, axes = _principal_axes(fitted_on, size, seed)

    def projected(chunk: Tensor) -> Tensor:
        return (model.fill(chunk) - mean) @ axes.T

    points, (shades, classes) = rows.take(shown), colors
    own = _flattened(coder.encode(model, points).cpu().numpy())
    panels = {"Autoencoder": own, "PCA": projected(points)[:, :2].cpu().numpy()}
    caption = f"One dot for each of {rows_in(len(shown), split)}, placed by its codes."
    if size > 2:
        caption += f" The {size} codes are shown along their two main directions."
    if shades is not None:
        caption += f" The colour is the {'label' if classes else 'target, from dark to light'}."
    content = charts.codes(panels, None if shades is None else shades[shown.numpy()], classes)
    yield Picture("codes.png", "The codes beside PCA's", caption, content)

    caption = (
        f"What is lost on the way to the codes and back, in {rows_in(len(rows), split)}: the squared error "
        "of the encoded values, summed over a row. Lower is better. PCA was fitted on "
        f"{rows_in(len(fitted_on), 'train')}. This measures compression, not the generative model."
    )
    lines = [
        ["Autoencoder", str(size), number(rows.squared_error(partial(coder.reconstruct, model)))],
        ["PCA", str(len(axes)), number(rows.squared_error(lambda chunk: projected(chunk) @ axes + mean))],
    ]
    yield Table("Squared error", caption, ["Method", "Codes", "Squared error a row"], lines)
