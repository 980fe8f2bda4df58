"""Text tables: CSV, TSV, and cells parted by spaces or any other separator."""

import csv
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import Path

from dbn.data.cells import MAX_CELL_LENGTH, is_gap_among_numbers, looks_numeric
from dbn.data.readers.parsing.files import format_of, opened
from dbn.data.readers.parsing.grid import HEAD_ROWS, TITLE_ROWS, Line, is_blank, table_of, usual_width
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.settings import DataSettings
from dbn.errors import DBNError

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
_PIECE_CELLS, _PIECE_ROWS = 2**18, 2000
_SEVERAL_NUMBERS = re.compile(r"[-+.\deE]*\d\.?(\s+[-+.\d][-+.\deE]*)+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})*([.,]\d*)?")


def read(path: Path, settings: DataSettings) -> TextTable:
    return next(pieces(path, settings, is_whole=True))


def pieces(path: Path, settings: DataSettings, *, is_whole: bool = False) -> Iterator[TextTable]:
    """The table, some thousands of rows at a time.

    Every piece is read below the file's first lines, so that all agree on the header.
    """
    texts = _texts(path, settings.encoding)
    first = list(islice(texts, HEAD_ROWS))
    separator = _separator(path, first) if settings.separator == "auto" else settings.separator
    lines = _lines(path, chain(first, texts), separator)
    head, done = list(islice(lines, HEAD_ROWS + TITLE_ROWS)), 0
    width = max(1, usual_width([len(row) for _, row in head]))
    # Only the whole file tells an empty margin from a column that fills up later.
    has_sides = all(any(len(row) == width and row[side].strip() for _, row in head) for side in (0, -1))
    count = max(_PIECE_ROWS, _PIECE_CELLS // width) if has_sides and not is_whole else None
    ahead: list[Line] = []
    while ahead or not done:
        body = [*head, *ahead, *islice(lines, count)]
        # Blank lines at the end of a piece would not be reported.
        while body and is_blank(body[-1][1]) and (line := next(lines, None)):
            body.append(line)
        ahead = list(islice(lines, HEAD_ROWS))
        table = table_of(path, body, settings, point_is_usual=separator != ";")
        last_seen = head[-1][0] if done else 0
        repeated = bisect(table.lines, last_seen)
        blank = [number for number in table.blank_lines if number > last_seen]
        table = replace(table, repeated=repeated, start=done, blank_lines=blank, is_last=not ahead)
        if (done or ahead) and table.has_open_mark(settings):
            # Any other row of the file may settle it.
            yield replace(read(path, settings), repeated=done, start=done)
            return
        if repeated < len(table.cells):
            yield table
        done += len(table.cells) - repeated


def _texts(path: Path, encoding: str) -> Iterator[str]:
    with opened(path, "a text table", encoding) as file:
        for text in file:
            # A table that was copied from a Markdown page keeps its fence. DOS ends a file with Ctrl-Z.
            yield "" if text.startswith("```") and len(text) < 12 else text.rstrip("\x1a")


def _lines(path: Path, texts: Iterable[str], separator: str) -> Iterator[Line]:
    """Each row with the number of its first line."""
    (texts, behind), start = tee(texts), 0
    try:
        for end, row in _rows(texts, separator):
            own = next(behind)
            if end > start + 1 and _swallows_rows([own, *islice(behind, end - start - 1)], row, separator):
                raise DBNError(
                    f"{path}, line {start + 1}, opens a quote that takes the rows up to line {end} into one "
                    'cell. Remove the quote, or write it twice inside a quoted cell: """like this".'
                )
            yield start + 1, row
            start = end
    except csv.Error:
        raise DBNError(
            f"{path}, line {start + 1}, opens a quote that is never closed, or has a cell past the limit of "
            f"{MAX_CELL_LENGTH:,} characters. Correct the line."
        ) from None


def _rows(texts: Iterable[str], separator: str) -> Iterator[Line]:
    """Each row with the number of its last line. A space as the separator stands for any run of blanks."""
    if separator == " ":
        texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
    # The csv module takes one character, so a control character stands in for more.
    mark = separator if len(separator) == 1 else "\x1f"
    texts = texts if mark == separator else (text.replace(separator, mark) for text in texts)
    reader = csv.reader(texts, delimiter=mark, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, row if mark == separator else [cell.replace(mark, separator) for cell in row]


def _swallows_rows(texts: list[str], row: list[str], separator: str) -> bool:
    """Whether most lines of a row are whole rows themselves, with as many cells and as many numbers."""
    text = "".join(texts)
    if text.count('"') % 2 == 1 and row[-1].endswith(("\n", "\r")):
        return True
    # Where other commas have no space after them, one before a space and a word is prose.
    if separator == "," and re.search(r",\S", text):
        text = re.sub(r", (?=[^\W\d])", " ", text)
    lines = [line.replace('"', "") for line in text.splitlines() if line.strip()]
    numbers, whole = sum(looks_numeric(cell.strip()) for cell in row), 0
    for _, cells in _rows(lines, separator):
        # A text may break its line after a comma, so the last cell is no gap.
        gaps = sum(is_gap_among_numbers(cell.strip()) for cell in cells[:-1])
        whole += len(cells) >= len(row) and gaps + sum(looks_numeric(c.strip()) for c in cells) >= numbers
    return 2 * whole > len(lines)


def _separator(path: Path, texts: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    head = [text for text in texts if text.strip()]

    def cut(separator: str) -> list[list[str]]:
        try:
            return [row for _, row in _rows(head, separator)]
        except csv.Error:
            return []

    def agreement(separator: str) -> float:
        widths = [len(row) for row in cut(separator)]
        width = usual_width(widths)
        return widths.count(width) / len(widths) if width > 1 else 0

    # The comma comes late, because it is also a decimal mark.
    best = max(["\t", ";", "|", ",", "::"], key=agreement)
    best = best if agreement(best) else "\t" if format_of(path) == ".tsv" else ","
    if agreement(" ") < max(agreement(best), 0.5):
        return best
    may_be_one = " " not in head[0].strip() or head[0].rstrip(" \r\n").endswith(best)
    if may_be_one and all(_THOUSANDS.fullmatch(text.strip().rstrip(best)) for text in head[1:]):
        raise DBNError(
            f"In {path}, {head[-1].strip()!r} could be one number or several. Set data.separator to "
            '" " for several, or else to the mark that ends the lines or to ";".'
        )
    # Spaces also stand inside words, dates and long numbers, so they need a sign in their favour.
    cells = [cell.strip() for row in cut(best) for cell in row]
    parts_numbers = any(_SEVERAL_NUMBERS.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells)
    if agreement(best):
        return " " if parts_numbers or (best == "\t" and agreement(" ") > agreement(best)) else best
    numbers = [looks_numeric(cell) for row in cut(" ") for cell in row]
    is_wide = len(cut(" ")[-1]) > 2 and format_of(path) not in (".csv", ".tsv")
    return " " if is_wide or 2 * sum(numbers) > len(numbers) else best
