"""Writes tables that are safe to open in a spreadsheet."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from gzip import GzipFile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from dbn.data.cells import is_number
from dbn.data.digits import lines_of
from dbn.data.readers.parsing.files import format_of, require_extra
from dbn.data.sequences.alignment import FASTA, NAME, SEQUENCE, column_of
from dbn.errors import DBNError
from dbn.files import atomically

_FORMULA = re.compile(r"\s*[=+@-].", re.DOTALL)
_MAYBE_FORMULA = re.compile(r"\0\s*(?:[=@]|[+-](?![0-9]+\.?[0-9]*\0))")
"""Searches a whole column, which has a NUL between its cells."""
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
_CACHED_VALUES = 2**14


def write_table(
    parts: pd.DataFrame | Iterable[pd.DataFrame], path: str | Path, *, has_features: bool = False
) -> None:
    """Write a table, or its rows in parts, in the format that the suffix names. No half-written file is left.

    `has_features` says that it ends in float32 columns which no person will read.
    """
    path, parts = Path(path), [parts] if isinstance(parts, pd.DataFrame) else parts
    kind, zipped = format_of(path), path.suffix.lower() == ".gz"
    if kind not in (".csv", ".tsv", *FASTA, *(() if zipped else (".parquet", ".xlsx"))):
        raise DBNError(f"Cannot write a table to {path}. Use .csv, .tsv, .csv.gz, .parquet or .xlsx.")
    with atomically(path) as draft, draft.open("wb") as file:
        if kind == ".parquet":
            require_extra("parquet", "pyarrow")
            pd.concat(parts).rename(columns=str).to_parquet(file, index=False)
        elif kind == ".xlsx":
            _write_sheet(pd.concat(parts), file)
        else:
            with GzipFile(path.stem, "wb", fileobj=file) if zipped else nullcontext(file) as packed:
                separator = "\t" if kind == ".tsv" else ","
                packed.writelines(_fasta(parts) if kind in FASTA else _text(parts, separator, has_features))


def _fasta(parts: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """Any columns besides the name follow it in the title, as in `label=2`."""
    require_extra("sequences", "biopython", "Bio")
    from Bio.Seq import Seq
    from Bio.SeqRecord import SeqRecord

    table = pd.concat(parts)
    sequence, name = column_of(table, SEQUENCE), column_of(table, NAME)
    if sequence is None:
        raise DBNError("Only aligned sequences can be written as FASTA. Write a .csv file.")
    for number, row in enumerate(table.to_dict("records"), 1):
        letters, title = Seq(row.pop(sequence)), str(row.pop(name, f"sample_{number}"))
        notes = " ".join(f"{key}={value}" for key, value in row.items())
        yield SeqRecord(letters, title, description=notes).format("fasta-2line").encode()


def _text(parts: Iterable[pd.DataFrame], separator: str, has_features: bool) -> Iterator[bytes]:
    # The lines of features end in a line feed on every system.
    options: Any = {"sep": separator, "index": False, "lineterminator": "\n" if has_features else None}
    for number, part in enumerate(parts):
        if not number:
            yield _without_formulas(part.iloc[:0]).to_csv(**options).encode()
        others = np.flatnonzero(part.dtypes != np.float32).max(initial=-1) + 1
        values = part.iloc[:, others:].to_numpy()
        if not (has_features and values.size and np.isfinite(values).all()):
            yield _without_formulas(part).to_csv(header=False, **options).encode()
            continue
        step = max(1, _CACHED_VALUES // values.shape[1])
        blocks = (lines_of(values[row : row + step], separator) for row in range(0, len(values), step))
        if not others:
            yield from blocks
            continue
        # A cell may hold line breaks, so a mark that none holds shows where each row's features go.
        mark, leading = secrets.token_hex(), _without_formulas(part.iloc[:, :others])
        leading.insert(int(others), mark, mark)
        starts = leading.to_csv(header=False, **options).encode().split(f"{mark}\n".encode())
        yield b"".join(map(bytes.__add__, starts, b"".join(blocks).splitlines(keepends=True)))


def _guarded(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell.strip())
    return f"'{cell}" if is_formula else cell


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.rename(columns=_guarded)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "OU":
            continue
        cells = frame.iloc[:, position].astype(object)
        texts = [cell for cell in cells.tolist() if isinstance(cell, str)]
        if _MAYBE_FORMULA.search("\0".join(["", *texts, ""])):
            frame.isetitem(position, cells.map(_guarded))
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
