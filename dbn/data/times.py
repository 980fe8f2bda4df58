"""Recognises dates and times, be they text or numbers, and the way that they run."""

import re

import numpy as np
import pandas as pd

from dbn.data.cells import holds_numbers, is_numeric
from dbn.errors import DBNError

_DATE_NAME = re.compile(
    r"(?i:(^|[\W_])(date(time)?|timestamp|epoch|unix(time)?|created|dob)([\W_\d]|$)|_at$|^(time|day)$)|Date\b"
)
_CLOCK_NAME = re.compile(r"(?i)t|year|quarter|month|week|day|hour|date|time(stamp)?([\W_]+(m?s|sec|min)\W?)?")
_DIGIT_FORMATS = ("%Y%m", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_ROWS_READ = 500


def as_dates(name: str, values: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """If these numbers may be dates, a number that rises with each, and whether they surely are dates."""
    low, high, is_named = values.min(), values.max(), bool(_DATE_NAME.search(name))
    if 10_000 < low <= high < 1e14 and not (values % 1).any():
        digits = pd.Series(pd.unique(values)[:_ROWS_READ]).astype(np.int64).astype(str)
        for form in _DIGIT_FORMATS + ("%y%m%d",) * is_named:
            dates = pd.to_datetime(
                digits.str.zfill(len(form) + 2 * ("Y" in form)), format=form, errors="coerce"
            )
            if dates.dt.year.between(1900, 2100).all():
                return dates.rank().to_numpy(), is_named or len(digits) > 10
    # Spreadsheets count days from 1900; Unix time counts seconds, or fractions of one, from 1970.
    is_serial = 10_000 < low <= high < 60_000 if is_named else 30_000 < low <= high < min(50_000, 1.25 * low)
    is_unix = any(
        (1e8 if is_named else 6e8) < low / unit <= high / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9)
    )
    return values if is_serial or is_unix else None, is_named and (is_serial or is_unix)


def refuse_backwards(table: pd.DataFrame) -> None:
    """Windows over a series that starts with its newest row would teach a model to predict the past."""
    index = table.index.to_frame(index=False)
    columns = [(f"column {name!r}", column) for name, column in table.items()]
    columns += [("the index", level) for name, level in index.items() if name or not is_numeric(level)]
    backwards = []
    for place, column in columns:
        steps, are_dates = _steps(column.dropna())
        forward, backward = (steps > 0).sum(), (steps < 0).sum()
        if are_dates and forward > 3 * backward:
            # Other times, such as that of sunrise, may well fall as the dates rise.
            return
        if backward > 3 * forward and (are_dates or backward > 2):
            backwards.append(place)
    if backwards:
        raise DBNError(
            f"The dates or times in {backwards[0]} run backwards, but data.window needs the oldest row "
            "first. Sort the rows from oldest to newest."
        )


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
    if holds_numbers(texts) or not texts.str.contains(r"\d\D+\d|\d{4}").mean() > 0.9:
        return none
    readings = (
        pd.to_datetime(texts, format="mixed", dayfirst=d, errors="coerce", utc=True) for d in (False, True)
    )
    # Day and month in their right places make the shorter steps.
    changes = (dates.dropna().diff().dt.total_seconds().to_numpy()[1:] for dates in readings)
    return min(changes, key=lambda steps: np.abs(steps).sum()), not texts.str.match(r"\s*\d+:").any()
