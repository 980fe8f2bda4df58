"""Recognises dates and times, be they text or numbers, and the way that they run."""

import re

import numpy as np
import pandas as pd

from dbn.data.cells import holds_numbers, is_numeric, listed
from dbn.errors import DBNError

_DATE_NAME = re.compile(
    r"(?i:(^|[\W_])(date(time)?|timestamp|epoch|unix(time)?|created|dob)([\W_\d]|$)|_at$|^(time|day)$)|Date\b"
)
_CLOCK_NAME = re.compile(r"(?i)t|year|quarter|month|week|day|hour|date|time(stamp)?([\W_]+(m?s|sec|min)\W?)?")
DIGIT_FORMATS = ("%Y%m", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_DATE_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute")
# The day on which spreadsheets start to count, as a MATLAB day and as a Julian day.
_DAY_ZERO = (693_960, 2_415_018)
_ROWS_READ = 500


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.search(name))


def as_dates(name: str, values: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """If these numbers may be dates, a number that rises with each, and whether they surely are dates."""
    low, high, is_named = values.min(), values.max(), is_date_name(name)
    if 10_000 < low <= high < 1e14 and not (values % 1).any():
        digits = pd.Series(pd.unique(values)[:_ROWS_READ]).astype(np.int64).astype(str)
        for form in DIGIT_FORMATS + ("%y%m%d",) * is_named:
            dates = pd.to_datetime(
                digits.str.zfill(len(form) + 2 * ("Y" in form)), format=form, errors="coerce"
            )
            if dates.dt.year.between(1900, 2100).all():
                return dates.rank().to_numpy(), is_named or len(digits) > 10
    # Spreadsheets count days from 1900; Unix time counts seconds, or fractions of one, from 1970.
    is_serial = 10_000 < low <= high < 60_000 if is_named else 30_000 < low <= high < min(50_000, 1.25 * low)
    is_serial |= any(25_000 < low - zero <= high - zero < 50_000 for zero in _DAY_ZERO)
    # A year and its day, such as 2018054.
    is_serial |= 1_950_000 < low <= high < 2_050_000 and np.isin(values % 1000, range(1, 367)).all()
    is_unix = any(
        (1e8 if is_named else 6e8) < low / unit <= high / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9)
    )
    return values if is_serial or is_unix else None, is_named and (is_serial or is_unix)


def refuse_backwards(table: pd.DataFrame) -> None:
    """Windows over a series that starts with its newest row would teach a model to predict the past."""
    index = table.index.to_frame(index=False)
    columns = [(f"column {name!r}", column) for name, column in table.items()]
    columns += [("the index", level) for name, level in index.items() if name or not is_numeric(level)]
    changes = [(place, *_steps(column.dropna())) for place, column in columns]
    numeric = {str(column.name).casefold(): column for _, column in columns if is_numeric(column)}
    if len(parts := [numeric[name] for name in _DATE_PARTS if name in numeric]) > 1:
        values = np.column_stack([part.to_numpy(dtype=float, na_value=np.nan) for part in parts])
        changes.append((f"the columns {listed(part.name for part in parts)}", _steps_of_parts(values), False))
    backwards = []
    for place, steps, are_dates in changes:
        forward, backward = (steps > 0).sum(), (steps < 0).sum()
        if are_dates and forward > 3 * backward:
            # Other times, such as that of sunrise, may well fall as the dates rise.
            return
        if backward > 3 * forward and (are_dates or backward > 2):
            backwards.append(place)
    if backwards:
        raise DBNError(
            f"The dates or times in {backwards[0]} run backwards, but a series needs the oldest row "
            "first. Name them in data.time, or sort the rows from oldest to newest."
        )


def _steps_of_parts(parts: np.ndarray) -> np.ndarray:
    """From row to row, the change in the first part of a date that changes, with the year first."""
    steps = np.diff(parts, axis=0)
    return steps[np.arange(len(steps)), (steps != 0).argmax(axis=1)]


def _steps(column: pd.Series) -> tuple[np.ndarray, bool]:
    """The first changes in a column of times, else none, and whether it surely holds dates."""
    name, none = str(column.name), (np.zeros(0), False)
    if is_numeric(column) and len(column):
        values = column.to_numpy(dtype=float)
        dates, is_sure = as_dates(name, values)
        steps = np.diff(values if dates is None else dates)
        steps = steps[steps != 0]
        if is_sure or not len(steps):
            return steps, is_sure
        are_years = 1800 < values.min() < values.max() < 2100 and (steps == -1).all()
        is_regular = (dates is not None or are_years) and (steps == np.median(steps)).mean() > 0.5
        return (steps, False) if (steps < 0).all() and (is_regular or _CLOCK_NAME.fullmatch(name)) else none
    if column.dtype.kind == "m":
        return _steps(column.dt.total_seconds().rename("time"))
    texts = column[column.astype(object) != column.astype(object).shift()][:_ROWS_READ].astype(str)
    texts = texts.str.replace(r"^([A-Za-z]{3,9})[-/ '](\d\d)$", r"\1 20\2", regex=True)
    if holds_numbers(texts) or not texts.str.contains(r"\d\D+\d|\d{4}").mean() > 0.9:
        return none
    readings = [
        pd.to_datetime(texts, format="mixed", dayfirst=d, errors="coerce", utc=True) for d in (False, True)
    ]
    if readings[0].isna().mean() > 0.1 and texts.str.replace(r"\d+", "0", regex=True).nunique() == 1:
        # Periods of one form that pandas does not know, such as 2019-W52 or Q4 2020.
        parts = np.array(
            [sorted(re.findall(r"\d+", text), key=lambda n: len(n) != 4) for text in texts], float
        )
        return (
            (_steps_of_parts(parts), False) if ((parts[:, 0] > 1800) & (parts[:, 0] < 2100)).all() else none
        )
    # Day and month in their right places make the shorter steps.
    changes = (dates.dropna().diff().dt.total_seconds().to_numpy()[1:] for dates in readings)
    return min(changes, key=lambda steps: np.abs(steps).sum()), not texts.str.match(r"\s*\d+:").any()
