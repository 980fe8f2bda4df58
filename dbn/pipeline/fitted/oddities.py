"""Which cells make a row odd, and which training rows are too odd to learn from."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.data import Dataset, Rows, Splits
from dbn.data.cells import Lookup
from dbn.data.dataset import dense_rows
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.errors import DBNError, caught_warnings
from dbn.modes import plain_modes
from dbn.pipeline.fitted.table import table_fitter
from dbn.training.generative.greedy import PretrainSettings
from dbn.training.session import Session

_MOST_COLUMNS = 500
_NEIGHBOURS, _REFERENCE_ROWS = 0.1, 1000
"""A cluster with less than that share of the rows has to look outside itself for neighbours."""
_FENCE, _MOST_DROPPED = 2.0, 0.15
_FOLDS, _HELD_OUT_ROWS = 5, 200


def odd_columns(fitted: Any, inputs: Any, top: int) -> pd.DataFrame:
    """Each cell in turn is hidden and filled, and the row is scored again."""
    encoder, columns = fitted.encoder, getattr(fitted.encoder, "columns", [])
    # A word that differs from a column's only one lowers the score too.
    names = [*encoder.spans, *(str(one.name) for one in columns if one.kind == "constant" and one.by_level)]
    if not isinstance(top, Integral) or top < 1:
        raise DBNError(f"`top` must be a whole number of at least 1, not {top!r}.")
    if isinstance(encoder, SequenceEncoder):
        raise DBNError(
            "To see which sites make a sequence odd, use `score_mutations` or `score --mutations`."
        )
    if encoder.image_shape or len(names) > _MOST_COLUMNS:
        raise DBNError(f"Odd columns are named only in tables of up to {_MOST_COLUMNS} columns.")
    scores, parts = fitted.score_samples(inputs), []
    fitted = replace(fitted, encoder=replace(encoder, allow_gaps=True))
    table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(dense_rows(inputs, slice(None)))
    places = Lookup.of(table.columns)
    if any(places.find(name) < 0 for name in encoder.spans):
        places = Lookup.of([column.name for column in columns] or names)
    with caught_warnings(silent=True):
        filled = fitted.impute(table)
        for name in (name for name in names if places.find(name) >= 0):
            place, mended = places.find(name), table.copy()
            mended.isetitem(place, np.full(len(table), np.nan))
            mended.isetitem(place, fitted.impute(mended).iloc[:, place])
            value, kept, expected = (
                one.iloc[:, place].to_numpy(object, na_value=np.nan) for one in (table, filled, mended)
            )
            part = pd.DataFrame({"value": value, "expected": expected}, dtype=object)
            # Filling changes gaps alone, however they are spelled.
            parts.append(part.assign(column=name, gain=fitted.score_samples(mended) - scores)[value == kept])
    cells = pd.concat(parts).rename_axis("row").reset_index()
    cells = cells.sort_values(["row", "gain"], ascending=[True, False]).groupby("row").head(top)
    return cells[["row", "column", "value", "expected", "gain"]].reset_index(drop=True)


def typical_rows(rows: Rows) -> np.ndarray:
    """Which encoded rows are not far from the bulk. Likelihood cannot tell: it rewards any tight cluster."""
    reference = rows.sample(_REFERENCE_ROWS)
    middle = reference.nanmedian(0).values.nan_to_num()
    reference, rank = reference.where(~reference.isnan(), middle), max(1, round(_NEIGHBOURS * len(reference)))
    parts = (part.where(~part.isnan(), middle) for chunk in rows.chunks() for part in chunk.split(4096))
    nearest = (torch.cdist(part, reference).kthvalue(min(rank + 1, len(reference))).values for part in parts)
    distances = torch.cat(list(nearest)).cpu().numpy()
    low, high, least = np.quantile(distances, [0.25, 0.75, 1 - _MOST_DROPPED])
    return distances <= max(high + _FENCE * (high - low), least)


@plain_modes()
def held_out_scores(fitted: Any, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The positions of some training rows, and their scores under table models that never saw them."""
    folds = np.array_split(np.random.default_rng(0).permutation(len(dataset)), _FOLDS)
    folds, scores = folds[: math.ceil(_HELD_OUT_ROWS / len(folds[0]))], []
    own = {key: value for key, value in fitted.stage_settings("pretrain").items() if key != "search"}
    epochs = PretrainSettings(**own).for_layer(0).epochs
    typical = np.flatnonzero(typical_rows(fitted.encoder.encode(dataset.inputs)))
    for fold in folds:
        others = Splits(dataset.subset(np.setdiff1d(typical, fold)))
        table = table_fitter(others, fitted.encoder, "auto", epochs, Session(fitted.config["seed"]))()
        scores.append(replace(fitted, table=table).score_samples(dataset.subset(fold)))
    return np.concatenate(folds), np.concatenate(scores)
