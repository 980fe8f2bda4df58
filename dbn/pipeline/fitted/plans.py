"""The future values that a forecast is given, set at their steps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dbn.data import DataSettings
from dbn.data.cells import Lookup, listed, positions, suggestion
from dbn.data.series.clock import JITTER, Clock
from dbn.data.series.dates import Times, readings
from dbn.data.series.panel import Panel, with_time_column
from dbn.errors import DBNError
from dbn.pipeline.fitted.series import table_of


def _steps(times: pd.DataFrame, future: Times, clock: Clock, settings: DataSettings) -> np.ndarray:
    given = readings(times, clock.form, settings.time_format)[0]
    # A time without an offset is on the history's clock.
    given = given if given.zone else replace(given, offsets=future.offsets[:1])
    exact = (clock.ticks(given) - clock.ticks(future)[0]) / clock.step
    steps = np.rint(exact).astype(int)
    is_inside = (steps >= 0) & (steps < len(future.wall))
    if (np.abs(exact - steps) > JITTER).any() or len(set(steps)) < len(steps) or not is_inside.any():
        raise DBNError(
            "given: its times should be steps of the forecast, once each, from "
            f"{clock.shown(future.wall)[0]} on."
        )
    return steps


def plans(
    given: Any, names: list[Any], panel: Panel, futures: list[Times], settings: DataSettings
) -> list[pd.DataFrame]:
    """For each series, a row for each step ahead with these columns, and NaN for what is free."""
    horizon, tables = len(futures[0].wall), []
    if isinstance(given, Mapping):
        lists = {key: [own] * horizon if np.ndim(own) == 0 else list(own) for key, own in given.items()}
        given = pd.DataFrame({key: pd.Series(own) for key, own in lists.items()})
    table = with_time_column(table_of(given, settings), settings)
    of_time, of_name, places = (
        positions(table.columns, keys) for keys in (settings.times, [settings.series or ""], names)
    )
    for extra in table.columns[np.setdiff1d(np.arange(table.shape[1]), [*of_time, *of_name, *places])[:1]]:
        raise DBNError(f"given: there is no column {extra!r}. {suggestion(extra, names)}")
    owners = np.full(len(table), -1)
    if of_name[0] >= 0:
        cells, lookup = table.iloc[:, of_name[0]], Lookup.of(panel.names)
        for unknown in cells[(owners := np.array([lookup.find(cell) for cell in cells])) < 0][:1]:
            raise DBNError(
                f"given: there is no series {unknown!r} in the data, which has {listed(panel.names)}."
            )
    for index, future in enumerate(futures):
        own = table[(owners == index) | (owners < 0)]
        is_timed = of_time and min(of_time) >= 0 and len(own)
        steps = _steps(own.iloc[:, of_time], future, panel.clock, settings) if is_timed else range(len(own))
        own = own.set_axis(steps).reindex(range(horizon))
        columns = {name: own.iloc[:, k] if k >= 0 else np.nan for name, k in zip(names, places, strict=True)}
        tables.append(pd.DataFrame(columns, own.index))
    return tables
