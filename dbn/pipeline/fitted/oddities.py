"""Which cells make a row odd, and which training rows are too odd to learn from."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.data import Rows
from dbn.data.cells import Lookup
from dbn.data.dataset import default_names, dense_rows
from dbn.errors import DBNError, caught_warnings

_MOST_COLUMNS = 500
_NEIGHBOURS, _REFERENCE_ROWS = 0.1, 1000
"""A cluster with less than that share of the rows has to look outside itself for neighbours."""
_FENCE, _MOST_DROPPED = 2.0, 0.15


def odd_columns(fitted: Any, inputs: Any, top: int) -> pd.DataFrame:
    """Each cell in turn is hidden and filled, and the row is scored again."""
    names, encoder = list(fitted.encoder.spans), fitted.encoder
    if not isinstance(top, Integral) or top < 1:
        raise DBNError(f"`top` must be a whole number of at least 1, not {top!r}.")
    if encoder.image_shape or len(names) > _MOST_COLUMNS or not encoder.allow_gaps:
        raise DBNError(
            f"Odd columns are named in tables of up to {_MOST_COLUMNS} columns that may have gaps."
        )
    scores, parts = fitted.score_samples(inputs), []
    own = [str(column.name) for column in getattr(encoder, "columns", [])] or default_names(encoder.size)
    table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(dense_rows(inputs, slice(None)))
    places = Lookup.of(table.columns)
    places = places if all(places.find(name) >= 0 for name in names) else Lookup.of(own)
    with caught_warnings(silent=True):
        for name in names:
            place, mended = places.find(name), table.copy()
            mended.isetitem(place, np.full(len(table), np.nan))
            expected = fitted.impute(mended).iloc[:, place]
            mended.isetitem(place, expected)
            found = {"value": table.iloc[:, place].astype(object), "expected": expected.astype(object)}
            part = pd.DataFrame({key: cells.to_numpy() for key, cells in found.items()}, dtype=object)
            parts.append(part.assign(column=name, gain=fitted.score_samples(mended) - scores))
    cells = pd.concat(parts).rename_axis("row").reset_index().dropna(subset="value")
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
