"""The rows of a table as series with one row for each step, oldest first."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import cell_name, distinct, folded, positions, spelling
from dbn.data.series.clock import JITTER, Clock
from dbn.data.series.dates import NUMBER, Times, readings
from dbn.data.series.times import refuse_backwards
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn

LONGEST_GAP, _MOST_STEPS_A_ROW = 10_000, 10
_MOST_IRREGULAR = 0.02
_CHANGE_MONTHS, _CHANGE_HOURS = (3, 4, 9, 10, 11), (0, 1, 2, 3, 23)


@dataclass(frozen=True)
class Panel:
    """The steps of all series, one series after another."""

    table: pd.DataFrame
    """A missing step is a blank row. It has neither the time nor the series' name."""
    names: list[Any]
    starts: np.ndarray
    """Where each series starts, and then where the last one ends."""
    rows: np.ndarray
    """For each step, the given row that it came from, or -1."""
    steps: np.ndarray
    """For each given row, its step."""
    times: Times
    clock: Clock

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def ages(self) -> np.ndarray:
        """How many steps of its series lie before each."""
        return np.arange(len(self.table)) - np.repeat(self.starts[:-1], self.lengths)


def _warn_of_look_alikes(names: list[Any], column: Any) -> None:
    looks = [folded(name).rstrip(".") for name in names]
    by_look = dict(zip(looks, names, strict=True))
    for name, look in zip(names, looks, strict=True):
        if by_look[look] != name:
            warn(
                f"{name!r} and {by_look[look]!r} in column {column!r} count as two series. If they are one, "
                "spell them alike."
            )
            return


def series_codes(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """In the order of the names, so that the order of the rows plays no part."""
    codes, values = distinct(cells)
    for row in np.flatnonzero(codes < 0)[:1]:
        raise DBNError(f"{cell_name(cells, row)} names no series. Give it one, or remove the row.")
    by_spelling = {spelling(value): value.strip() if isinstance(value, str) else value for value in values}
    names = sorted(
        by_spelling.values(),
        key=lambda name: (isinstance(name, str), name if isinstance(name, int | float) else str(name)),
    )
    _warn_of_look_alikes(names, cells.name)
    places = {spelling(name): place for place, name in enumerate(names)}
    return np.array([places[spelling(value)] for value in values])[codes], names


@dataclass(frozen=True)
class _Order:
    times: Times
    clock: Clock
    order: np.ndarray
    follows: np.ndarray

    @classmethod
    def of(cls, times: Times, codes: np.ndarray, ties: np.ndarray, clock: Clock | None) -> "_Order":
        order = np.lexsort((ties, times.wall - times.offsets, codes))
        follows = np.diff(codes[order]) == 0
        return cls(times, clock or Clock.of(times, order, follows), order, follows)

    @property
    def strides(self) -> np.ndarray:
        """The steps from each ordered row to the next, and 1 into another series."""
        return np.where(self.follows, np.diff(self.clock.ticks(self.times)[self.order]) / self.clock.step, 1)

    @property
    def untidiness(self) -> int:
        return int((np.abs(self.strides - 1) > JITTER).sum())

    def pair(self, place: int) -> str:
        first, second = self.clock.shown(self.times.wall[self.order[place : place + 2]])
        return f"{first} and {second} (data rows {self.order[place] + 1} and {self.order[place + 1] + 1})"


def _ordered(
    columns: pd.DataFrame, codes: np.ndarray, ties: np.ndarray, clock: Clock | None, settings: DataSettings
) -> _Order:
    found = readings(columns, clock.form if clock else None, settings.time_format)
    if clock and (found[0].form == NUMBER) != (clock.form == NUMBER):
        kinds = ("numbers", "dates") if clock.form == NUMBER else ("dates", "numbers")
        raise DBNError("The model's times are {}, but these are {}.".format(*kinds))
    best, *others = sorted(
        (_Order.of(one, codes, ties, clock) for one in found), key=lambda one: one.untidiness
    )
    if others and others[0].untidiness == best.untidiness:
        row = int((best.times.wall != others[0].times.wall).argmax())
        both = (str(Clock(unit="second").shown(one.times.wall[[row]])[0].date()) for one in (best, others[0]))
        raise DBNError(
            f"{cell_name(columns.iloc[:, 0], row)} holds {columns.iloc[row, 0]!r}, which may be "
            f"{' or '.join(both)}. "
            'Say which by data.time_format, as in "%d/%m/%Y" or "%m/%d/%Y".'
        )
    return best


def _checked_strides(found: _Order, ties: np.ndarray) -> np.ndarray:
    """Whole steps. A row that repeats another's time has the stride 0."""
    exact, clock = found.strides, found.clock
    strides = np.rint(exact).astype(np.int64)
    is_off = np.abs(exact - strides) > JITTER
    if is_off.sum() > _MOST_IRREGULAR * len(strides):
        raise DBNError(
            f"The times have no regular step: the usual one is {clock}, but {is_off.sum():,} are no multiple "
            f"of it, as between {found.pair(int(is_off.argmax()))}. Resample the series to one step, or "
            "remove data.time to take the rows as they stand."
        )
    clashes = np.flatnonzero((strides == 0) & (ties[found.order[1:]] != ties[found.order[:-1]]))
    if len(clashes):
        is_change = np.zeros(len(clashes), bool)
        if clock.seconds <= 3600:
            wall = found.times.wall[found.order]
            stamps = clock.shown(wall[clashes])
            is_change = (
                stamps.month.isin(_CHANGE_MONTHS)
                & stamps.hour.isin(_CHANGE_HOURS)
                & (stamps.day_of_week >= 5)
            )
        for place in clashes[~is_change][:1]:
            raise DBNError(
                f"Two different rows have the same time: {found.pair(place)}. If they belong to different "
                "series, name that column in data.series. Otherwise keep one of them."
            )
        warn(
            f"An hour repeats where the clocks went back, as in {found.pair(clashes[0])}. One row of each "
            "such pair is used. To use both, give the times with their offsets, as in 02:00+02:00."
        )
    total = int(strides.sum())
    if strides.max(initial=0) > LONGEST_GAP or total > LONGEST_GAP + _MOST_STEPS_A_ROW * len(strides):
        raise DBNError(
            f"With a step of {clock}, {total - len(strides):,} steps are missing, {strides.max() - 1:,} of "
            f"them between {found.pair(int(strides.argmax()))}. The limit is {LONGEST_GAP:,} in one gap, and "
            f"{_MOST_STEPS_A_ROW} for each row in all. Mend that time, or make two series by data.series."
        )
    return strides


def with_time_column(table: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    """The times may be the table's index."""
    if len(settings.times) != 1 or positions(table.columns, settings.times)[0] >= 0:
        return table
    is_timed = table.index.name == settings.times[0] or isinstance(
        table.index, pd.DatetimeIndex | pd.PeriodIndex
    )
    return table.rename_axis(settings.times[0]).reset_index() if is_timed else table


def arranged(table: pd.DataFrame, settings: DataSettings, clock: Clock | None = None) -> Panel:
    """`clock` is that of the training data. New rows without a column of names are one series."""
    wanted = [*settings.times, *([] if settings.series is None else [settings.series])]
    table = with_time_column(table, settings)
    of_time = positions(table.columns, settings.times, "The data", "data.time")
    of_name = [
        k
        for k in positions(table.columns, wanted[len(of_time) :], "The data", "" if clock else "data.series")
        if k >= 0
    ]
    codes, names = series_codes(table.iloc[:, of_name[0]]) if of_name else (np.zeros(len(table), int), [None])
    values = table.iloc[:, np.setdiff1d(np.arange(table.shape[1]), of_time + of_name)].reset_index(drop=True)
    if not values.shape[1]:
        raise DBNError("The data has no columns besides its times and the names of its series.")
    if of_time:
        ties = pd.util.hash_pandas_object(values, index=False).to_numpy()
        found = _ordered(table.iloc[:, of_time], codes, ties, clock, settings)
        strides = _checked_strides(found, ties)
    else:
        refuse_backwards(table[codes == codes[0]])
        counts = pd.Series(codes).groupby(codes).cumcount().to_numpy(float) + 1
        found = _Order.of(Times(NUMBER, counts, 0 * counts), codes, counts, clock or Clock())
        strides = np.ones(len(table) - 1, np.int64)
    places, order = np.concatenate([[0], strides.cumsum()]), found.order
    rows, steps = np.full(places[-1] + 1, -1), np.empty_like(places)
    steps[order], (taken, firsts) = places, np.unique(places, return_index=True)
    rows[taken] = order[firsts]
    latest = np.maximum.accumulate(np.where(rows >= 0, np.arange(len(rows)), 0))
    wall = found.clock.after(found.times.wall[rows[latest]], np.arange(len(rows)) - latest)
    times = replace(found.times, wall=wall, offsets=found.times.offsets[rows[latest]])
    starts = np.concatenate([[0], places[1:][~found.follows], [len(rows)]])
    return Panel(values.reindex(rows).reset_index(drop=True), names, starts, rows, steps, times, found.clock)
