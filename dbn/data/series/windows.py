"""Sliding windows over a time series."""

import re

import numpy as np
import pandas as pd

from dbn.data.dataset import Dataset, default_names, dense_rows
from dbn.data.series.times import refuse_backwards
from dbn.data.settings import Window
from dbn.errors import DBNError

_LAG = re.compile(r"\[t(-[0-9]+)?\]$")
_MAX_CELLS = 2**29


def series_name(name: str) -> str:
    """The column that a lagged column such as `load[t-3]` was taken from."""
    return _LAG.sub("", name)


def windowed(series: Dataset, window: Window, *, forecast: bool = False) -> Dataset:
    """One row for each window, with columns `NAME[t-k]` up to `NAME[t]`, indexed by its last row.

    A window has the weight of the row that holds its target, or else that of its last row.
    With `forecast` the windows reach the end of the series, and targets that lie beyond it are missing.
    """
    table = series.inputs
    if not isinstance(table, pd.DataFrame):
        if table.ndim != 2:
            raise DBNError(f"data.window needs one row a time step, but the data has shape {table.shape}.")
        table = pd.DataFrame(dense_rows(table, slice(None)), columns=default_names(table.shape[1]))
    refuse_backwards(table)
    steps = len(table)
    ahead = 0 if forecast or series.targets is None else window.horizon
    if steps < window.size + ahead:
        raise DBNError(
            f"The series has {steps} rows, but one window needs {window.size + ahead}. "
            "Give more rows, or lower data.window.size."
        )
    # Counted back from the end, so that the newest window is always among them.
    ends = np.arange(steps - 1 - ahead, window.size - 2, -window.stride)[::-1]
    if len(ends) * window.size * table.shape[1] > _MAX_CELLS:
        raise DBNError(f"The windows would hold over {_MAX_CELLS:,} cells. Raise data.window.stride.")
    lagged = {
        f"{name}[t-{lag}]" if lag else f"{name}[t]": column.array.take(ends - lag)
        for name, column in table.items()
        for lag in reversed(range(window.size))
    }
    inputs = pd.DataFrame(lagged, index=ends)
    due = ends + (0 if series.targets is None else window.horizon)
    rows = np.minimum(due, steps - 1)
    targets = None if series.targets is None else series.targets.iloc[rows].set_axis(ends)
    weights = None if series.weights is None else series.weights[rows]
    return Dataset(inputs, targets, weights).without_labels(due >= steps)


def overlap(window: Window, *, has_target: bool) -> int:
    """How many of the following windows share a time step with a window or its target."""
    return (window.size + (window.horizon if has_target else 0) - 1) // window.stride
