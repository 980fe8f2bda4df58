"""Writes tables that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from dbn.data.cells import is_number
from dbn.data.readers.parsing.files import format_of, require_extra
from dbn.errors import DBNError
from dbn.files import atomically

_FORMULA = re.compile(r"\s*[=+@-].", re.DOTALL)
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write `frame` without its index, in the format that the suffix names. No half-written file is left."""
    path = Path(path)
    kind, zipped = format_of(path), path.suffix.lower() == ".gz"
    if kind not in ((".csv", ".tsv") if zipped else (".csv", ".tsv", ".parquet", ".xlsx")):
        raise DBNError(f"Cannot write a table to {path}. Use .csv, .tsv, .csv.gz, .parquet or .xlsx.")
    with atomically(path) as draft, draft.open("wb") as file:
        if kind == ".parquet":
            require_extra("parquet", "pyarrow")
            frame.rename(columns=str).to_parquet(file, index=False)
        elif kind == ".xlsx":
            _write_sheet(frame, file)
        else:
            packing = {"method": "gzip", "filename": path.stem} if zipped else None
            separator = "\t" if kind == ".tsv" else ","
            _without_formulas(frame).to_csv(file, sep=separator, index=False, compression=packing)


def _guarded(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell.strip())
    return f"'{cell}" if is_formula else cell


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.rename(columns=_guarded)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            frame.isetitem(position, frame.iloc[:, position].astype(object).map(_guarded))
    return frame


def _write_sheet(frame: pd.DataFrame, file: BinaryIO) -> None:
    require_extra("excel", "openpyxl")
    from openpyxl import Workbook
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise DBNError(f"Excel holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Write a .csv file.")
    book = Workbook()
    sheet = book.active
    try:
        sheet.append([str(name) for name in frame.columns])
        for row in frame.itertuples(index=False, name=None):
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    except (IllegalCharacterError, TypeError, ValueError):
        raise DBNError("The table has a cell that Excel cannot hold. Write a .csv file.") from None
    for cells in sheet.iter_rows():
        for cell in cells:
            # openpyxl takes text that starts with = for a formula.
            if isinstance(cell.value, str):
                cell.data_type = "s"
    book.save(file)
