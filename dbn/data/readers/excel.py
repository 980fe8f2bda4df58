"""Excel workbooks, old and new."""

from pathlib import Path

import pandas as pd

from dbn.data.cells import Lookup, listed
from dbn.data.readers.parsing.files import format_of, opened, require_extra
from dbn.data.readers.parsing.grid import table_of
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn

SUFFIXES = (".xlsx", ".xlsm", ".xls")


def read(path: Path, settings: DataSettings) -> TextTable:
    engine = "calamine" if format_of(path) == ".xls" else "openpyxl"
    require_extra("excel", "python_calamine" if engine == "calamine" else engine)
    with opened(path, "an Excel workbook") as file, pd.ExcelFile(file, engine=engine) as book:
        sheet = pd.read_excel(
            book, _sheet_name(book, path, settings), header=None, dtype=object, na_filter=False
        )
    rows = (["" if pd.isna(cell) else str(cell) for cell in row] for row in sheet.to_numpy())
    return table_of(path, list(enumerate(rows, 1)), settings)


def _sheet_name(book: pd.ExcelFile, path: Path, settings: DataSettings) -> str:
    names = book.sheet_names
    if settings.sheet is not None:
        if (place := Lookup.of(names).find(settings.sheet)) >= 0:
            return names[place]
        if len(names) > 1:
            raise DBNError(f"{path} has no sheet {settings.sheet!r} (data.sheet), only {listed(names)}.")
        warn(f"{path} has no sheet {settings.sheet!r} (data.sheet), so its only sheet is read.")
    if book.engine == "calamine":
        hidden = {sheet.name for sheet in book.book.sheets_metadata if "Hidden" in str(sheet.visible)}
    else:
        hidden = {sheet.title for sheet in book.book.worksheets if sheet.sheet_state != "visible"}
    filled = [
        name for name in names if len(names) == 1 or pd.read_excel(book, name, header=None, nrows=200).size
    ]
    first, *others = sorted(filled or names[:1], key=hidden.__contains__)
    if others or first in hidden:
        rest = f"To read {listed(others)} instead, set data.sheet." if others else "It is hidden."
        warn(f"The sheet {first!r} of {path} is read. {rest}")
    return first
