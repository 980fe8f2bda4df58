"""Turns columns of text into numbers, whichever decimal mark they were saved with."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from dbn.data.cells import GAPS, holds_numbers, is_gap_among_numbers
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
# Codes stay text where a number would lose their leading zeros or their last digits.
_CODE = re.compile(r"^(0[0-9]+|[0-9]{16,})$", re.MULTILINE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
# The apostrophe with which `write_table` keeps text from being run as a formula.
_FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")


def clean(text: str) -> str:
    text = text.strip() if text.isascii() else unicodedata.normalize("NFC", text.strip())
    return _FORMULA_GUARD.sub("", text) if text.startswith("'") else text


class _TextColumn:
    """A column as its distinct texts, so that each is parsed once."""

    def __init__(self, name: str, cells: np.ndarray) -> None:
        self.name = name
        self.codes, texts = pd.factorize(cells)
        self.texts = [clean(text) for text in texts]
        joined = "\n".join(self.texts)
        self.has_marks = "." in joined or "," in joined
        self.is_code = _CODE.search(joined) is not None and not self.has_marks
        self.plain_numbers = None if _UNUSUAL.search(joined) else _parsed(self.texts)
        self.marks = self._possible_marks()

    def _filled(self) -> Iterable[str]:
        return (text for text in self.texts if not is_gap_among_numbers(text))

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
            numbers = _parsed(["" if is_gap_among_numbers(t) else t.translate(table) for t in self.texts])
        assert numbers is not None
        return numbers[self.codes]

    def _words(self) -> np.ndarray:
        words = np.array([np.nan if text in GAPS else text for text in self.texts], dtype=object)
        if self.has_marks and holds_numbers(pd.Series(words[self.codes], dtype=object)):
            # Sound numbers are made plain, so that a later message points at the stray word and not at them.
            fits = {mark: [bool(_PATTERNS[mark].fullmatch(text)) for text in self.texts] for mark in ".,"}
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


def typed_table(names: list[str], cells: np.ndarray, decimal: str, *, point_is_usual: bool) -> pd.DataFrame:
    """A table from a grid of text. A column becomes numeric if all of it reads as numbers."""
    columns = [_TextColumn(name, cells[:, position]) for position, name in enumerate(names)]
    if decimal == "auto":
        decimal = _decimal_mark(columns, point_is_usual)
    else:
        for column in columns:
            column.require(decimal)
    return pd.DataFrame({column.name: column.values(decimal) for column in columns}).infer_objects()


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
