"""The parts of the page. All their text is plain, and the template escapes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

_MOST_COLUMNS = 12
_MOST_ENTRIES = 10


@dataclass(frozen=True)
class Card:
    title: str
    figure: str
    notes: Sequence[str]


@dataclass(frozen=True)
class Picture:
    kind: ClassVar = "picture"
    file: str
    title: str
    caption: str
    content: bytes
    row_labels: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    kind: ClassVar = "table"
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Text:
    kind: ClassVar = "text"
    title: str
    caption: str


Block = Picture | Table | Text


def number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return number(float(value)) if isinstance(value, float | np.floating) else str(value)


def shortened(text: Any, limit: int = 24) -> str:
    """One line of printable text that fits in a plot. The end stays, since names often differ only there."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return line if len(line) <= limit else f"{line[: limit - limit // 3 - 1]}…{line[-(limit // 3) :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_of(count: int, total: int, things: str) -> str:
    """A sentence for a caption, if something was left out."""
    return f" These are {count:,} of the {total:,} {things}." if count < total else ""


def _sparse_values(table: pd.DataFrame) -> np.ndarray | None:
    """The values of a table that is too wide to show, if they are mostly zeros."""
    if table.shape[1] <= _MOST_COLUMNS or any(dtype.kind not in "biuf" for dtype in set(table.dtypes)):
        return None
    values = np.nan_to_num(table.to_numpy(dtype=float))
    return values if np.count_nonzero(values) < values.size / 2 else None


def telling_columns(table: pd.DataFrame) -> list[int]:
    """The places of the few columns to show: the first that vary, or the fullest of a sparse table."""
    if (values := _sparse_values(table)) is not None:
        return sorted(np.argsort(-np.count_nonzero(values, axis=0), kind="stable")[:_MOST_COLUMNS].tolist())
    if table.shape[1] <= _MOST_COLUMNS:
        return list(range(table.shape[1]))
    varies = table.iloc[:, : 10 * _MOST_COLUMNS].nunique().to_numpy() > 1
    return sorted(np.argsort(~varies, kind="stable")[:_MOST_COLUMNS].tolist())


def _largest_entries(names: pd.Index, row: np.ndarray) -> str:
    count = np.count_nonzero(row)
    places = np.argsort(-np.abs(row), kind="stable")[: min(count, _MOST_ENTRIES)]
    entries = ", ".join(f"{names[place]}: {number(row[place])}" for place in places)
    return (entries or "all zero") + (f" and {count - len(places):,} more" if count > len(places) else "")


def row_table(title: str, caption: str, rows: pd.DataFrame, leading: dict[str, Iterable[Any]]) -> Table:
    """A few decoded rows, with the `leading` columns on their left."""
    if (values := _sparse_values(rows)) is not None:
        header, cells = ["Largest entries"], [[_largest_entries(rows.columns, row)] for row in values]
    else:
        shown = rows.iloc[:, telling_columns(rows)]
        header = [str(name) for name in shown.columns]
        cells = [list(map(cell, row)) for row in shown.itertuples(index=False, name=None)]
        caption += first_of(shown.shape[1], rows.shape[1], "columns")
    lines = [[*map(str, first), *rest] for *first, rest in zip(*leading.values(), cells, strict=True)]
    return Table(title, caption, [*leading, *header], lines)
