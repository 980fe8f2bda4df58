"""What a cell of a table means: a gap, a number or a word."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dbn.errors import DBNError

GAPS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "?"})
# Among words these may be real categories; among numbers they can only be gaps.
_GAPS_AMONG_NUMBERS = {gap.casefold() for gap in GAPS} | {"none", "-", "--", "–", "—", ".", "n.a.", "\\n"}
MAX_CELL_LENGTH = 131_072  # As in the csv module.
_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[(+−-]?[$€£¥]?\s?[+−-]?[0-9][0-9.,'’\s]*[%$€£¥-]?\)?")
_DATE = re.compile(
    r"([0-9]{4}([-/.])[0-9]{1,2}\2[0-9]{1,2}|[0-9]{1,2}([-/. ])([0-9]{1,2}|[A-Za-z]{3,9})\3([0-9]{2}){1,2}"
    r"|[A-Za-z]{3,9} [0-9]{1,2}, [0-9]{4})([ T][0-9]{1,2}:.*)?"
)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def looks_numeric(text: str) -> bool:
    """Whether a person would read a number here, be it `1,5`, `$3` or `12%`."""
    return is_number(text) or (_DRESSED_NUMBER.fullmatch(text) is not None and not is_date(text))


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def is_gap_among_numbers(text: str) -> bool:
    return text.casefold() in _GAPS_AMONG_NUMBERS


def plain(value: Any) -> Any:
    """A cell as a value that JSON can hold."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return value if isinstance(value, bool | int | float | str) else str(value)


def spelling(value: Any) -> str:
    """A cell as text, the same for 3 and 3.0."""
    value = plain(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def folded(value: Any) -> str:
    """A cell as text that ignores letter case, spacing and how a number is written."""
    text = " ".join(unicodedata.normalize("NFKC", spelling(value)).casefold().split())
    if is_number(text) and len(text) < 16:
        return spelling(float(text))
    return {"true": "1", "false": "0"}.get(text, text)


class Lookup:
    """Finds a value by its exact spelling or, where that is unambiguous, by its folded one."""

    def __init__(self, pairs: Iterable[tuple[Any, int]]) -> None:
        self._exact = {spelling(value): code for value, code in pairs}

    @cached_property
    def _folded(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for text, code in self._exact.items():
            key = folded(text)
            codes[key] = code if codes.get(key, code) == code else -1
        return codes

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Lookup":
        return cls((value, position) for position, value in enumerate(values))

    def find(self, value: Any) -> int:
        """The value's code, or -1."""
        code = self._exact.get(spelling(value))
        return self._folded.get(folded(value), -1) if code is None else code


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each cell's place among the column's distinct values (-1 where it is empty), and those values."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:
        raise DBNError(
            f"Column {column.name!r} holds lists or other objects. Give each cell one number or word."
        ) from None
    cells = [plain(value) for value in values]
    for code, cell in enumerate(cells):
        if isinstance(cell, str) and len(cell) > MAX_CELL_LENGTH:
            place = cell_name(column, int(np.argmax(codes == code)))
            raise DBNError(f"{place} is past the limit of {MAX_CELL_LENGTH:,} characters. Shorten the cell.")
    return codes, cells


def with_gaps(table: pd.DataFrame, gaps: list[str] | None) -> pd.DataFrame:
    """A copy with NaN in the cells that `gaps` lists. A number matches however it is written."""
    if gaps is None:
        return table
    words, numbers = {"", *map(str.strip, gaps)}, {float(gap) for gap in gaps if is_number(gap.strip())}
    table = table.copy(deep=False)
    for position, (_, column) in enumerate(table.items()):
        if is_numeric(column):
            found = column.isin(numbers).to_numpy()
        else:
            codes, values = distinct(column)
            texts = map(spelling, values)
            found = np.array([t in words or (is_number(t) and float(t) in numbers) for t in texts] + [False])
            found = found[codes]
        if found.any():
            table.isetitem(position, column.mask(found).infer_objects())
    return table


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def to_numbers(column: pd.Series, advice: str = "") -> np.ndarray:
    """The column as float64, with NaN in its gaps. A cell that is no finite number is an error."""
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, values = distinct(column)
        texts = [str(int(value) if isinstance(value, bool) else value).strip() for value in values]
        words = [i for i, text in enumerate(texts) if not (is_number(text) or is_gap_among_numbers(text))]
        if words:
            word = next((i for i in words if not looks_numeric(texts[i])), words[0])
            fix = "Correct that cell, or list it in data.gaps if it marks a missing value"
            if looks_numeric(texts[word]):
                fix = "Write numbers like -12.5, with no units and one decimal mark (data.decimal)"
            place = cell_name(column, int(np.argmax(codes == word)))
            raise DBNError(f"{place} holds {shown(texts[word])}, which is not a plain number. {fix}{advice}.")
        numbers = np.array([float(text) if is_number(text) else np.nan for text in texts] + [np.nan])[codes]
    if np.isinf(numbers).any():
        place = cell_name(column, int(np.argmax(np.isinf(numbers))))
        raise DBNError(f"{place} is infinite (inf). Give a finite number, or list the cell in data.gaps.")
    return numbers


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is meant to be numeric, even if a few of its cells are words."""
    if is_numeric(column):
        return True
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    codes, values = distinct(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(values))
    texts = [spelling(value) for value in values]
    numeric = np.array([looks_numeric(text) for text in texts], dtype=bool)
    words = ~numeric & np.array([not is_gap_among_numbers(text) for text in texts], dtype=bool)
    if not numeric.any():
        return False
    share = counts[numeric].sum() / counts[numeric | words].sum()
    # Scales such as 2, 3, 4, "5 or more" and codes such as 113803, "PC 17599" are not numeric.
    many_numbers_few_words = numeric.sum() > 10 and words.sum() <= 10
    return bool(share >= 0.9 or many_numbers_few_words or (share > 0.5 and counts[words].sum() <= 2))


def cell_name(column: pd.Series, position: int) -> str:
    """Where a cell is, in words. The index still holds a row's first position after a split."""
    label = plain(column.index[position])
    row = f"data row {label + 1}" if isinstance(label, int) else f"row {label!r}"
    return f"Column {plain(column.name)!r}, {row},"


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(values: Iterable[Any], limit: int = 8) -> str:
    texts = [shown(plain(value)) for value in values]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def suggestion(name: Any, names: Iterable[Any]) -> str:
    known = [str(other) for other in names]
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The columns are {listed(known)}."


def positions(names: Any, wanted: Sequence[str | int], source: Any = None, key: str = "") -> list[int]:
    """Where each wanted name or position is. An absent one is -1, or an error that names `key` if given."""
    lookup, found = Lookup.of(names), []
    for name in wanted:
        place = lookup.find(name)
        if place < 0 and isinstance(name, int) and -len(names) <= name < len(names):
            place = name % len(names)
        if place < 0 and key:
            raise DBNError(f"{source} has no column {name!r} ({key}). {suggestion(name, names)}")
        found.append(place)
    return found
