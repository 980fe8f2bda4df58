"""Sliding windows over a time series."""

import re

import numpy as np
import pandas as pd

from dbn.data.dataset import Dataset, default_names, dense_rows
from dbn.data.series.panel import arranged
from dbn.data.series.times import refuse_backwards
from dbn.data.settings import DataSettings, Window
from dbn.errors import DBNError

_LAG = re.compile(r"\[(t(-[0-9]+)?|f[0-9]+)\]$")
_MAX_CELLS = 2**29


def series_name(name: str) -> str:
    """The column that a lagged column such as `load[t-3]` was taken from."""
    return _LAG.sub("", name)


def windowed(
    series: Dataset, window: Window, *, forecast: bool = False, settings: DataSettings | None = None
) -> Dataset:
    """One row for each window, with columns `NAME[t-k]` up to `NAME[t]`, indexed by its last row.

    A window has the weight of the row that holds its target, or else that of its last row.
    With `forecast` the windows reach the end of the series, and targets that lie beyond it are missing.
    The `settings` may order the rows by time, and divide them into series that no window joins.
    """
    table = series.inputs
    if not isinstance(table, pd.DataFrame):
        if table.ndim != 2:
            raise DBNError(f"data.window needs one row a time step, but the data has shape {table.shape}.")
        table = pd.DataFrame(dense_rows(table, slice(None)), columns=default_names(table.shape[1]))
    given, starts = np.arange(len(table)), np.array([0, len(table)])
    if settings and (settings.times or settings.series is not None):
        panel = arranged(table, settings)
        table, given, starts = panel.table, panel.rows, panel.starts
    else:
        refuse_backwards(table)
    ahead = 0 if forecast or series.targets is None else window.horizon
    if (steps := np.diff(starts).max()) < window.size + ahead:
        raise DBNError(
            f"The series has {steps} rows, but one window needs {window.size + ahead}. "
            "Give more rows, or lower data.window.size."
        )
    # The last windows are held out, so in training the series come in no order of their names.
    order = np.arange(len(starts) - 1) if forecast else np.random.default_rng(0).permutation(len(starts) - 1)
    # Counted back from the end, so that the newest window is always among them.
    runs = [
        np.arange(starts[k + 1] - 1 - ahead, starts[k] + window.size - 2, -window.stride)[::-1] for k in order
    ]
    ends, limits = np.concatenate(runs), np.repeat(starts[order + 1], [*map(len, runs)])
    ends, limits = ends[given[ends] >= 0], limits[given[ends] >= 0]
    if len(ends) * window.size * table.shape[1] > _MAX_CELLS:
        raise DBNError(f"The windows would hold over {_MAX_CELLS:,} cells. Raise data.window.stride.")
    lagged = {
        f"{name}[t-{lag}]" if lag else f"{name}[t]": column.array.take(ends - lag)
        for name, column in table.items()
        for lag in reversed(range(window.size))
    }
    inputs = pd.DataFrame(lagged, index=given[ends])
    due = ends + (0 if series.targets is None else window.horizon)
    rows = given[np.minimum(due, limits - 1)]
    targets = None if series.targets is None else series.targets.iloc[rows].set_axis(inputs.index)
    weights = None if series.weights is None else series.weights[rows]
    return Dataset(inputs, targets, weights).without_labels((due >= limits) | (rows < 0))


def overlap(window: Window, *, has_target: bool) -> int:
    """How many of the following windows share a time step with a window or its target."""
    return (window.size + (window.horizon if has_target else 0) - 1) // window.stride
