"""The ways in which a column of times can be read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import GAPS, cell_name, holds_numbers, spelling, to_numbers
from dbn.data.series.times import DIGIT_FORMATS, is_date_name
from dbn.errors import DBNError

DAY = 86_400
NUMBER, _STAMP, _EXCEL = "number", "timestamp", "excel"
_UNIX = {"unix s": 1, "unix ms": 1e3, "unix us": 1e6, "unix ns": 1e9}
_AMOUNTS = ("hour", "minute", "second", "hours", "minutes")
_EXCEL_EPOCH = 25_569
_ORDERS = [
    "Ymd",
    "dmY",
    "mdY",
    "dmy",
    "mdy",
    "dbY",
    "dby",
    "bdY",
    "dBY",
    "BdY",
    "Ybd",
    "Ym",
    "mY",
    "bY",
    "by",
    "BY",
    "Yb",
    "Y",
]
_DATE_FORMATS = (*(" ".join(f"%{part}" for part in order) for order in _ORDERS), "%Y%m%d", "%Y %m %d %H")
_CLOCK = re.compile(
    r"^(?P<date>.*?)(?:(?:^|[ T,]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?"
    r"(?P<half>[AP]M)? ?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Times:
    form: str
    """How the cells were read."""
    wall: np.ndarray
    """The seconds since 1970 that the local clock shows, or plain numbers."""
    offsets: np.ndarray
    """The seconds by which that clock is ahead of UTC."""
    zone: Any = None


def _seconds(stamps: pd.Series) -> np.ndarray:
    return (stamps - pd.Timestamp(0).as_unit("s")).dt.total_seconds().to_numpy(float, na_value=np.nan)


def _of_stamps(stamps: pd.Series, form: str) -> Times:
    wall = _seconds(stamps.dt.tz_localize(None))
    if stamps.dt.tz is None:
        return Times(form, wall, np.zeros(len(wall)))
    return Times(form, wall, wall - _seconds(stamps.dt.tz_convert(None)), stamps.dt.tz)


def _of_numbers(values: np.ndarray, name: str, form: str | None) -> Iterator[Times]:
    """A number is a date if its digits spell one, or if its column's name and its size both say so."""
    zeros, low, high = np.zeros(len(values)), values.min(), values.max()
    if form in DIGIT_FORMATS or (not form and 10_000 < low <= high < 1e14 and not (values % 1).any()):
        digits = pd.Series(values.astype(np.int64)).astype(str)
        readings = [
            _of_stamps(pd.to_datetime(digits.str.zfill(len(own) + 2), format=own, errors="coerce"), own)
            for own in ([form] if form else DIGIT_FORMATS)
        ]
        if dates := [one for one in readings if (np.abs(one.wall) < 130 * 366 * DAY).all()]:
            yield from dates
            return
    if not form and is_date_name(name):
        found = [own for own, unit in _UNIX.items() if 1e8 < low / unit <= high / unit < 4e9]
        form = _EXCEL if 10_000 < low <= high < 80_000 else next(iter(found), None)
    if form == _EXCEL:
        yield Times(form, np.rint((values - _EXCEL_EPOCH) * DAY), zeros)
    elif form in _UNIX:
        yield Times(form, values / _UNIX[form], zeros)
    else:
        yield Times(NUMBER, values, zeros)


def _of_texts(texts: pd.Series, form: str | None) -> Iterator[Times]:
    texts = texts.str.replace(
        r"(?i)^(\d{4})\W?Q([1-4])$", lambda q: f"{q[1]} {3 * int(q[2]) - 2}", regex=True
    )
    parts = texts.str.extract(_CLOCK)
    number = {key: pd.to_numeric(parts[key]).fillna(0).to_numpy(float) for key in _AMOUNTS}
    is_halved, is_late = parts["half"].notna().to_numpy(), parts["half"].str.upper().eq("PM").fillna(False)
    hour = np.where(is_halved, number["hour"] % 12 + 12 * is_late.to_numpy(bool), number["hour"])
    clock = 3600 * hour + 60 * number["minute"] + number["second"]
    offsets = np.where(parts["sign"].eq("-").fillna(False), -1, 1) * (
        3600 * number["hours"] + 60 * number["minutes"]
    )
    codes, days = pd.factorize(
        parts["date"].fillna("?").str.replace(r"[-/., ]+", " ", regex=True).str.strip()
    )
    zone = pd.Timestamp(0, tz="UTC").tz if parts["sign"].notna().any() else None
    if list(days) == [""]:
        yield Times("clock", clock, offsets)
        return
    for own in [form] if form in _DATE_FORMATS else _DATE_FORMATS:
        wall = _seconds(pd.Series(pd.to_datetime(days, format=own, errors="coerce")))
        if not np.isnan(wall).all():
            yield Times(own, wall[codes] + clock, offsets, zone)


def readings(columns: pd.DataFrame, form: str | None, given_format: str | None) -> list[Times]:
    """All that fit every row and differ. `form` is that of the training data; several columns are joined."""
    cells, name = columns.iloc[:, 0], " ".join(map(str, columns.columns))
    for _, column in columns.items():
        is_blank = column.isna() | (column.dtype.kind == "O" and column.astype(str).str.strip().isin(GAPS))
        for row in np.flatnonzero(is_blank)[:1]:
            raise DBNError(f"{cell_name(column, row)} has no time. Give it one, or remove the row.")
    cells = cells.dt.to_timestamp() if isinstance(cells.dtype, pd.PeriodDtype) else cells
    cells = cells.dt.total_seconds() if cells.dtype.kind == "m" else cells
    if columns.shape[1] == 1 and cells.dtype.kind == "M":
        return [_of_stamps(cells, _STAMP)]
    found: list[Times] = []
    if columns.shape[1] == 1 and holds_numbers(cells) and not given_format:
        return list(_of_numbers(to_numbers(cells), name, form))
    words = [
        column.map(spelling).astype(str).str.removesuffix(" 00:00:00" * (columns.shape[1] > 1))
        for _, column in columns.items()
    ]
    texts = words[0].str.cat(words[1:], sep=" ") if len(words) > 1 else words[0]
    if given_format:
        try:
            is_zoned = "%z" in given_format
            found = [
                _of_stamps(pd.to_datetime(texts, format=given_format, errors="coerce", utc=is_zoned), _STAMP)
            ]
        except (ValueError, re.error) as error:
            raise DBNError(f"data.time_format cannot be used: {error}") from None
    else:
        found = list(_of_texts(texts, form))
        found = found if any(not np.isnan(one.wall).any() for one in found) else list(_of_texts(texts, None))
    whole = {one.wall.tobytes(): one for one in reversed(found) if not np.isnan(one.wall).any()}
    if not whole:
        row = int(min((np.isnan(one.wall) for one in found), key=np.sum, default=np.ones(1)).argmax())
        raise DBNError(
            f"{cell_name(cells, row)} holds {texts.iloc[row]!r:.60}, which cannot be read as a time like the "
            'others. Mend it, or set data.time_format, as in "%d/%m/%Y %H:%M".'
        )
    return list(whole.values())
