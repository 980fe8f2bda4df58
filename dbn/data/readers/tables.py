"""Reads CSV, TSV, Excel and Parquet files as tables."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from dbn.data.cells import is_gap_among_numbers, listed, looks_numeric, shown
from dbn.data.dataset import default_names
from dbn.data.readers.notation import clean, typed_table
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".xlsx", ".xlsm")
_EXTRAS = {"parquet": "pyarrow", "excel": "openpyxl"}
_HEAD_ROWS = 200
_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "average", "mean"}

Line = tuple[int, list[str]]


def format_of(path: Path) -> str:
    """The suffix that names the file's format, which may lie under a `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def require_extra(extra: str) -> None:
    if find_spec(_EXTRAS[extra]) is None:
        raise DBNError(
            f"{extra.title()} files need the `{extra}` extra of this package: pip install {_EXTRAS[extra]}"
        )


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Report any failure to read `path` as one message."""
    if not path.exists():
        raise DBNError(f"{path} does not exist. Check the path.")
    try:
        yield
    except DBNError:
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise DBNError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise DBNError(f"{path} does not fit in memory. A .npy file is read a batch at a time.") from None
    except Exception as error:  # Each format's library has its own family of errors for a damaged file.
        raise DBNError(f"{path} is truncated, damaged or not {what} ({error}). Save it again.") from None


def read_table(path: str | Path, settings: DataSettings | None = None) -> pd.DataFrame:
    """A file as a table: numeric columns as numbers, the others as text, gaps as NaN."""
    path, settings = Path(path), settings or DataSettings()
    kind = format_of(path)
    if kind == ".parquet":
        require_extra("parquet")
        with reading(path, "a Parquet file"):
            table = pd.read_parquet(path)
        if table.empty:
            raise DBNError(f"{path} has no rows of data.")
        return table.reset_index(drop=all(name is None for name in table.index.names))
    if kind in (".xlsx", ".xlsm"):
        return _table(path, _sheet_lines(path), settings, point_is_usual=True)
    if kind not in TEXT_SUFFIXES and path.exists():
        raise DBNError(f"{path} is not a table that can be read. Save it as .csv, .tsv, .xlsx or .parquet.")
    with reading(path, "a CSV file"):
        try:
            separator = _separator(path, settings) if settings.separator == "auto" else settings.separator
            lines = _text_lines(path, separator, settings)
        except UnicodeError:
            raise _wrong_encoding(path, settings) from None
    return _table(path, lines, settings, point_is_usual=separator != ";")


def _wrong_encoding(path: Path, settings: DataSettings) -> DBNError:
    return DBNError(
        f"{path} is not {settings.encoding.removesuffix('-sig')} text. Save it as UTF-8, or set "
        "data.encoding to its encoding (Excel on Windows writes cp1252, or utf-16 for Unicode text)."
    )


def _open(path: Path, settings: DataSettings) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=settings.encoding, newline="")
    return path.open(encoding=settings.encoding, newline="")


def _separator(path: Path, settings: DataSettings) -> str:
    """The character that cuts the most lines into the same number of cells."""
    with _open(path, settings) as file:
        head = [line for line in islice(file, _HEAD_ROWS) if line.strip()]
    # UTF-16 without its mark decodes as UTF-8, with a NUL beside each letter.
    if head and head[0].count("\0") > 1:
        raise _wrong_encoding(path, settings)

    def agreement(separator: str) -> float:
        try:
            widths = [len(row) for row in csv.reader(head, delimiter=separator, skipinitialspace=True)]
        except csv.Error:
            return 0
        width = _usual(widths)
        return widths.count(width) / len(widths) if width > 1 else 0

    # The comma comes last, because it is also a decimal mark.
    best = max("\t;|,", key=agreement)
    return best if agreement(best) else "\t" if format_of(path) == ".tsv" else ","


def _usual(widths: list[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=counts.__getitem__, default=0)


def _text_lines(path: Path, separator: str, settings: DataSettings) -> list[Line]:
    lines: list[Line] = []
    with _open(path, settings) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        start = 1
        for row in reader:
            # A quote that is never closed swallows the lines after it into one cell.
            if reader.line_num > start and row[-1].endswith(("\n", "\r")) and row[-1].count(separator) > 1:
                raise DBNError(f"{path}, line {start}, opens a quote that is never closed. Correct the line.")
            if not _is_blank(row):
                lines.append((start, row))
            start = reader.line_num + 1
    return lines


def _is_blank(row: list[str]) -> bool:
    """Whether a row is empty, or only dashes beside empty cells."""
    if any(cell.strip() not in ("", "-") for cell in row):
        return False
    return not row or not all(map(str.strip, row))


def _sheet_lines(path: Path) -> list[Line]:
    require_extra("excel")
    with reading(path, "an Excel workbook"):
        sheet = pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="openpyxl")
    rows = (["" if pd.isna(cell) else str(cell) for cell in row] for row in sheet.to_numpy())
    return [(number, row) for number, row in enumerate(rows, 1) if not _is_blank(row)]


def _table(path: Path, lines: list[Line], settings: DataSettings, *, point_is_usual: bool) -> pd.DataFrame:
    if not lines:
        raise DBNError(f"{path} is empty.")
    width = _usual([len(row) for _, row in lines[:_HEAD_ROWS]][::-1])
    titles = next((i for i, (_, row) in enumerate(lines[:20]) if not _is_title(row, width)), 0)
    head = [[clean(cell) for cell in row] for _, row in lines[titles : titles + _HEAD_ROWS]]
    has_header = _starts_with_names(path, head, settings) if settings.header == "auto" else settings.header
    # Without a header below it, a sparse first line may just as well be data.
    if has_header:
        lines = lines[titles:]
    cells = _grid(path, lines, width)
    names = default_names(cells.shape[1])
    if has_header:
        names = [clean(cell) or f"Unnamed: {position}" for position, cell in enumerate(cells[0])]
        cells = cells[1:]
    if len(cells) == 0:
        raise DBNError(f"{path} has a header but no rows of data.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DBNError(
            f"{path} has more than one column named {listed(repeated)}. Rename them, or set "
            "data.header to false if the first row is data."
        )
    _refuse_other_rows(path, lines[-len(cells) :], names, cells)
    return typed_table(names, cells, settings.decimal, point_is_usual=point_is_usual)


def _is_title(row: list[str], width: int) -> bool:
    filled = [cell for cell in map(str.strip, row) if cell]
    if width == 1 or looks_numeric(filled[0]):
        return False
    is_short = len(row) < width - 1 or (len(filled) <= 2 and width > 4)
    is_comment = row[0].startswith("#") and len(row) != width
    return is_short or is_comment or (len(filled) == 1 and (width > 2 or bool(row[0].strip())))


def _grid(path: Path, lines: list[Line], width: int) -> np.ndarray:
    """The lines as a rectangle, without the empty columns that a spreadsheet leaves at its sides."""
    while width > 1 and not any(len(row) >= width and row[width - 1].strip() for _, row in lines):
        width -= 1
    cells = np.empty((len(lines), width), dtype=object)
    for position, (number, row) in enumerate(lines):
        if len(row) < width or any(map(str.strip, row[width:])):
            raise DBNError(
                f"{path}, line {number}, has {len(row)} cells where other lines have {width}; it starts "
                f"with {shown(row[0])}. The file may be truncated or hold a note. Correct or remove the "
                "line, or set data.separator."
            )
        cells[position] = row[:width]
    first = next(position for position in range(width) if any(map(str.strip, cells[:, position])))
    return cells[:, first:]


def _starts_with_names(path: Path, head: list[list[str]], settings: DataSettings) -> bool:
    first, body = head[0], head[1:]
    named = [*settings.targets, settings.weight, *settings.columns]
    named += settings.ratings.names if settings.ratings else []
    if any(name in first for name in named if not looks_numeric(str(name)) and name):
        return True
    # pandas numbers the columns of an array when it saves one.
    counted = [cell for cell in first if cell]
    if len(counted) > 4 and counted == [str(position) for position in range(len(counted))]:
        return True
    new_words: list[str] = []
    repeated_words: list[str] = []
    for position, cell in enumerate(first):
        if is_gap_among_numbers(cell) or looks_numeric(cell):
            continue
        below = [row[position] for row in body if position < len(row)]
        filled = [text for text in below if not is_gap_among_numbers(text)]
        if sum(map(looks_numeric, filled)) > len(filled) / 2:
            return True
        (repeated_words if cell in below else new_words).append(cell)
    if not any(map(looks_numeric, first)):
        return len(new_words) > len(repeated_words)
    if new_words and body:
        message = f"The first row of {path} is read as data. If it names the columns, set data.header: true."
        warn(message)
    return False


def _refuse_other_rows(path: Path, lines: list[Line], names: list[str], cells: np.ndarray) -> None:
    """A repeated header or a row of totals would pass for an example."""
    for position in np.flatnonzero(cells[:, 0] == names[0]):
        if len(names) > 1 and [clean(cell) for cell in cells[position]] == names:
            raise DBNError(f"{path}, line {lines[position][0]}, repeats the header. Remove that line.")
    word = cells[-1, 0].strip()
    if len(cells) > 2 and word.casefold().rstrip(":") in _SUMMARY_WORDS and word not in cells[:-1, 0]:
        raise DBNError(f"{path}, line {lines[-1][0]}, is a summary row ({word!r}). Remove that line.")
