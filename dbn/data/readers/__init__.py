"""One file format a file.

A format is a module here with `SUFFIXES` and `read(path, settings)`, which gives a TextTable, a DataFrame, an
array, or a dict from splits to their inputs and labels. With a `SIGNATURE`, a pattern for a file's first
bytes, it is also found under the names that text files have. With `pieces`, queries read it in parts.
"""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from dbn.data.cells import with_gaps
from dbn.data.readers.parsing.files import format_of, starts_with
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.settings import NAMED_SETS, DataSettings
from dbn.errors import DBNError

_PLAIN_TEXT = rb"\s*+[^<\0][^\0]*$"


@cache
def formats() -> dict[str, ModuleType]:
    """The reader of each suffix."""
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__) if not module.ispkg]
    return {suffix: reader for reader in map(import_module, names) for suffix in reader.SUFFIXES}


def _reader(path: Path, settings: DataSettings) -> ModuleType:
    """A file that no format knows is a text table."""
    if not path.exists():
        raise DBNError(f"{path} does not exist. Check the path.")
    text = formats()[".txt"]
    reader = formats().get(format_of(path), text)
    # Many programs export text under the name .xls. A real workbook has zero bytes, and HTML is no table.
    if reader is text or (format_of(path) == ".xls" and starts_with(path, _PLAIN_TEXT, settings.encoding)):
        signed = (other for other in formats().values() if hasattr(other, "SIGNATURE"))
        reader = next((one for one in signed if starts_with(path, one.SIGNATURE, settings.encoding)), text)
    return reader


def read_file(path: Path, settings: DataSettings) -> Any:
    """What the file's format reads."""
    return _reader(path, settings).read(path, settings)


def pieces_of(source: str, settings: DataSettings) -> Iterable[str | TextTable]:
    """Sources that together hold the rows of this one. A long text table is never in memory at once."""
    path = Path(source).expanduser()
    if source in NAMED_SETS or not path.is_file() or settings.window or settings.transpose:
        return [source]
    reader = _reader(path, settings)
    return reader.pieces(path, settings) if hasattr(reader, "pieces") else [source]


def read_table(
    path: str | Path | TextTable, settings: DataSettings | None = None, *, as_typed: bool = False
) -> pd.DataFrame:
    """A file as a table: numeric columns as numbers, the others as text, gaps as NaN; or all `as_typed`."""
    settings = settings or DataSettings()
    table = path if isinstance(path, TextTable) else read_file(Path(path).expanduser(), settings)
    if isinstance(table, TextTable):
        table = table.as_typed() if as_typed else table.parsed(settings)
    if not isinstance(table, pd.DataFrame):
        raise DBNError(f"{path} is not a table. Save it as .csv, .tsv, .xlsx or .parquet.")
    return table if as_typed else with_gaps(table, settings.gaps)
