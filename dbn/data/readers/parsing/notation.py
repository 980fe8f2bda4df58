"""Turns columns of text into numbers, whichever decimal mark they were saved with."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dbn.data.cells import GAPS, holds_numbers, is_gap_among_numbers, is_numeric, shown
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
_UNUSUAL = re.compile(r"[^0-9.eE+\n-]")
# Accountants write -5 as (5) or 5-.
_NEGATIVE = re.compile(r"^(?:\(([0-9][0-9.,]*)\)|([0-9][0-9.,]*)-)$")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
# Codes stay text where a number would lose their leading zeros or their last digits.
_CODE = re.compile(r"^(0[0-9]+|[0-9]{16,})$", re.MULTILINE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
# The apostrophe with which `write_table` keeps text from being run as a formula.
_FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")
_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "average", "mean"}


def clean(text: str) -> str:
    text = text.strip() if text.isascii() else unicodedata.normalize("NFC", text.strip())
    return _FORMULA_GUARD.sub("", text) if text.startswith("'") else text


class _TextColumn:
    """A column as its distinct texts, so that each is parsed once."""

    def __init__(self, name: str, cells: np.ndarray, settings: DataSettings) -> None:
        gaps = settings.gaps
        self.name, listed = name, GAPS if gaps is None else {"", *gaps}
        self.is_gap = is_gap_among_numbers if gaps is None else listed.__contains__
        self.codes, texts = pd.factorize(cells)
        self.texts = ["" if text in listed else text for text in map(clean, texts)]
        joined = "\n".join(self.texts)
        self.has_marks = "." in joined or "," in joined
        self.is_code = _CODE.search(joined) is not None and not self.has_marks
        self.plain_numbers = None if _UNUSUAL.search(joined) else _parsed(self.texts)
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

    def values(self, mark: str) -> np.ndarray:
        if not self.marks or self.is_code:
            return self._words()
        mark = mark if mark in self.marks else next(iter(self.marks))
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
        return np.array([float(text or "nan") for text in texts])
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

    def __post_init__(self) -> None:
        if not self.cells.size:
            raise DBNError(f"{self.path} has no rows of data.")

    def as_typed(self) -> pd.DataFrame:
        return pd.DataFrame(self.cells, columns=self.names).map(lambda c: _FORMULA_GUARD.sub("", c.strip()))

    def parsed(self, settings: DataSettings) -> pd.DataFrame:
        """A column becomes numeric if all of it reads as numbers."""
        columns = [_TextColumn(name, self.cells[:, k], settings) for k, name in enumerate(self.names)]
        mark = _decimal_mark(columns, self.point_is_usual) if settings.decimal == "auto" else settings.decimal
        for column in columns if settings.decimal != "auto" else ():
            column.require(mark)
        table = pd.DataFrame({column.name: column.values(mark) for column in columns}).infer_objects()
        if self.lines and self._ends_in_totals(table):
            place = f"{'column' if settings.transpose else 'line'} {self.lines[-1]}"
            raise DBNError(
                f"{self.path}, {place}, is a summary row ({shown(', '.join(self.cells[-1]))}). Remove it, or "
                "move it up if it is an example."
            )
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

    def _ends_in_totals(self, table: pd.DataFrame) -> bool:
        """By the last row's first word, or by numbers that are the sums of their columns."""
        place, word = next(((k, c) for k, c in enumerate(self.cells[-1]) if c.strip()), (0, ""))
        if len(table) > 2 and word.strip().casefold().rstrip(":") in _SUMMARY_WORDS:
            return word not in self.cells[:-1, place]
        numbers = table.select_dtypes("number")
        above, last = numbers.iloc[:-1], numbers.iloc[-1]
        # A sum that one row could reach by chance proves nothing.
        telling = last.notna() & (above.sum().abs() > 1.5 * above.abs().max())
        is_sum = np.isclose(last[telling].astype(float), above.sum()[telling].astype(float), rtol=0.005)
        return len(table) > 4 and 2 * is_sum.sum() >= max(1, telling.sum(), last.count() / 2)


def _decimal_mark(columns: list[_TextColumn], point_is_usual: bool) -> str:
    proven = {mark for column in columns if len(column.marks) == 1 for mark in column.marks}
    if len(proven) == 1:
        return proven.pop()
    for column in columns:
        text = column.has_marks and (column.example(",") or (not point_is_usual and column.example(".")))
        if text:
            raise DBNError(
                f"In column {column.name!r}, {text!r} could be a decimal number or have a thousands mark. "
                'Set data.decimal to "." or ",".'
            )
    return "."
