"""Turns columns of text into numbers, whichever decimal mark they were saved with."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import GAPS, holds_numbers, is_gap_among_numbers, is_numeric, shown
from dbn.data.checks.totals import summary_row
from dbn.data.settings import DataSettings
from dbn.errors import DBNError

_THOUSANDS = {".": ",'’ \u00a0\u202f", ",": ".'’ \u00a0\u202f"}
_PATTERNS = {
    mark: re.compile(
        rf"[+−-]?(?=[{mark}]?[0-9])([1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+|[0-9]*)"
        rf"([{mark}][0-9]*)?([eE][+-]?[0-9]+)?"
    )
    for mark, thousands in _THOUSANDS.items()
}
_TO_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(thousands, ""), mark: ".", "−": "-"})
    for mark, thousands in _THOUSANDS.items()
}
# Accountants write -5 as (5) or 5-.
_NEGATIVE = re.compile(r"^(?:\(([0-9][0-9.,]*)\)|([0-9][0-9.,]*)-)$")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
# Codes stay text where a number would lose their leading zeros or their last digits.
_CODE = re.compile(r"^(0[0-9]+|[0-9]{16,})$", re.MULTILINE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
# The apostrophe with which `write_table` keeps text from being run as a formula.
_unguarded = partial(re.compile(r"^'(?=[=+@-])").sub, "")


def clean(text: str) -> str:
    text = text.strip() if text.isascii() else unicodedata.normalize("NFC", text.strip())
    return _unguarded(text) if text.startswith("'") else text


def _is_plain(text: str) -> bool:
    return text.isascii() and not text.encode().translate(None, b"0123456789.eE+-\n")


class _TextColumn:
    """A column as texts, each of which is parsed once, and the `codes` that lead from them to its cells."""

    def __init__(self, name: str, cells: np.ndarray, settings: DataSettings) -> None:
        gaps = settings.gaps
        self.name, listed = name, GAPS if gaps is None else {"", *gaps}
        self.is_gap = is_gap_among_numbers if gaps is None else listed.__contains__
        self.codes: Any = slice(None)
        self.texts = cells.tolist()
        joined = "\n".join(self.texts)
        # Plain decimals need no cleaning, and repeat too seldom to be worth telling apart.
        if not (gaps is None and "." in joined and _is_plain(joined) and joined.count("\n") < len(cells)):
            self.codes, texts = pd.factorize(cells)
            self.texts = ["" if text in listed else text for text in map(clean, texts)]
            joined = "\n".join(self.texts)
        self.has_marks = "." in joined or "," in joined
        self.is_code = not self.has_marks and _CODE.search(joined) is not None
        self.plain_numbers = _parsed(self.texts) if _is_plain(joined) else None
        self.words = self.texts
        if self.plain_numbers is None and settings.columns.get(name) not in ("categorical", "binary"):
            self.texts = [_NEGATIVE.sub(r"-\1\2", text.translate(_FULL_WIDTH)) for text in self.texts]
        self.marks = self._possible_marks()

    def _filled(self) -> Iterable[str]:
        return (text for text in self.texts if not self.is_gap(text))

    def _possible_marks(self) -> set[str]:
        """The decimal marks with which every cell is a number."""
        if self.plain_numbers is not None:
            dotted = (text for text in self.texts if "." in text)
            return {".", ","} if all(map(_MAYBE_THOUSANDS.fullmatch, dotted)) else {"."}
        if not any(self._filled()):
            return set()
        return {mark for mark, pattern in _PATTERNS.items() if all(map(pattern.fullmatch, self._filled()))}

    def example(self, mark: str) -> str | None:
        """A cell that is one number if `mark` is decimal, and another if it groups thousands."""
        return next((text for text in self._filled() if mark in text), None) if len(self.marks) == 2 else None

    def own_mark(self, mark: str) -> str:
        """The table's decimal mark, unless this column reads only with the other. Words have none."""
        return mark if mark in self.marks else next(iter(self.marks), "")

    def values(self, mark: str) -> np.ndarray:
        if not self.marks or self.is_code:
            return self._words()
        mark = self.own_mark(mark)
        numbers = self.plain_numbers if mark == "." else None
        if numbers is None:
            table = _TO_PLAIN[mark]
            numbers = _parsed(["" if self.is_gap(t) else t.translate(table) for t in self.texts])
        assert numbers is not None
        return numbers[self.codes]

    def _words(self) -> np.ndarray:
        words = np.array([text or np.nan for text in self.words], dtype=object)
        if self.has_marks and holds_numbers(pd.Series(words[self.codes], dtype=object)):
            # Sound numbers are made plain, so that a later message points at the stray word and not at them.
            fits = {mark: [bool(_PATTERNS[mark].fullmatch(text)) for text in self.words] for mark in ".,"}
            mark = max(fits, key=lambda mark: sum(fits[mark]))
            if not all(fits[mark]) and sum(fits[mark]) > min(map(sum, fits.values())):
                words[fits[mark]] = [text.translate(_TO_PLAIN[mark]) for text in words[fits[mark]]]
        return words[self.codes]

    def require(self, mark: str) -> None:
        if self.marks and mark not in self.marks:
            text = next(text for text in self._filled() if not _PATTERNS[mark].fullmatch(text))
            raise DBNError(
                f"Column {self.name!r} holds {text!r}, but data.decimal is {mark!r}. "
                "Correct that setting, or set it to auto."
            )


def _parsed(texts: list[str]) -> np.ndarray | None:
    with suppress(ValueError, OverflowError):
        return np.array([int(text) for text in texts], dtype=np.int64)
    with suppress(ValueError):
        return np.fromiter(map(float, [text or "nan" for text in texts]), float, len(texts))
    return None


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are still text."""

    path: Path
    names: list[str]
    cells: np.ndarray
    point_is_usual: bool = True
    """Whether 1.234 is a decimal number unless the table shows otherwise."""
    lines: Sequence[int] = ()
    """The line of each row in a file that people type into, and that may so end in a row of totals."""
    blank_lines: Sequence[int] = ()
    categorical: Sequence[str] = ()
    repeated: int = 0
    """How many rows at the top belong to an earlier piece of the file. They only guide the reading."""
    start: int = 0
    """How many rows the earlier pieces had."""
    is_last: bool = True
    _read: dict[str, list[_TextColumn]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not self.cells.size:
            raise DBNError(f"{self.path} has no rows of data.")

    def __str__(self) -> str:
        return str(self.path)

    def _own_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table.iloc[self.repeated :]
        return table.set_axis(pd.RangeIndex(self.start, self.start + len(table)))

    def as_typed(self) -> pd.DataFrame:
        texts = [_unguarded(text) if "'" in text else text for text in map(str.strip, self.cells.flat)]
        cells = np.array(texts, dtype=object).reshape(self.cells.shape)
        return self._own_rows(pd.DataFrame(cells, columns=self.names, dtype=object))

    def _texts(self, settings: DataSettings) -> list[_TextColumn]:
        if (key := repr((settings.gaps, settings.columns))) not in self._read:
            self._read[key] = [_TextColumn(n, self.cells[:, k], settings) for k, n in enumerate(self.names)]
        return self._read[key]

    def has_open_mark(self, settings: DataSettings) -> bool:
        """Whether a cell such as 1.234 reads in two ways, and no column settles which."""
        columns = self._texts(settings)
        is_settled = settings.decimal != "auto" or len(_proven_marks(columns)) == 1
        return not is_settled and any(column.has_marks and len(column.marks) == 2 for column in columns)

    def _columns(self, settings: DataSettings) -> tuple[list[_TextColumn], str]:
        columns = self._texts(settings)
        mark = _decimal_mark(columns, self.point_is_usual) if settings.decimal == "auto" else settings.decimal
        return columns, mark

    def decimal_marks(self, settings: DataSettings) -> dict[str, str]:
        columns, mark = self._columns(settings)
        return {column.name: column.own_mark(mark) for column in columns}

    def parsed(self, settings: DataSettings) -> pd.DataFrame:
        """A column becomes numeric if all of it reads as numbers."""
        columns, mark = self._columns(settings)
        for column in columns if settings.decimal != "auto" else ():
            column.require(mark)
        table = pd.DataFrame({column.name: column.values(mark) for column in columns}).infer_objects()
        if self.lines and self.is_last and (row := summary_row(table)) is not None:
            place = f"{'column' if settings.transpose else 'line'} {self.lines[row]}"
            raise DBNError(
                f"{self.path}, {place}, is a summary row ({shown(', '.join(self.cells[row]))}). Remove it, "
                "or move it to the top if it is an example."
            )
        table = self._own_rows(table)
        first = table.iloc[:, 0]
        # The header of the turned file names the examples.
        if (
            settings.transpose
            and not is_numeric(first)
            and first.is_unique
            and first.name not in settings.targets
        ):
            table = table.set_index(first.name)
        return table.astype(dict.fromkeys(self.categorical, "category")) if self.categorical else table


def _proven_marks(columns: list[_TextColumn]) -> set[str]:
    return {mark for column in columns if len(column.marks) == 1 for mark in column.marks}


def _decimal_mark(columns: list[_TextColumn], point_is_usual: bool) -> str:
    if len(proven := _proven_marks(columns)) == 1:
        return proven.pop()
    for column in columns:
        text = column.has_marks and (column.example(",") or (not point_is_usual and column.example(".")))
        if text:
            raise DBNError(
                f"In column {column.name!r}, {text!r} could be a decimal number or have a thousands mark. "
                'Set data.decimal to "." or ",".'
            )
    return "."
