"""Finds the table among the lines of a text file or a sheet: below any titles, and inside any margins."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np

from dbn.data.cells import is_gap_among_numbers, listed, looks_numeric, shown
from dbn.data.dataset import default_names
from dbn.data.readers.parsing.notation import TextTable, clean
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn

HEAD_ROWS, TITLE_ROWS = 200, 20
_NUMBER_WITH_COMMAS = re.compile(r"[+-]?\d+((,\d{3})+(\.\d+)?|(\.\d{3})*,\d+)")

Line = tuple[int, list[str]]


def usual_width(widths: list[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=counts.__getitem__, default=0)


def is_blank(row: list[str]) -> bool:
    """Whether a row is empty, or only dashes beside empty cells."""
    for cell in row:
        if cell.strip() not in ("", "-"):
            return False
    return not row or not all(map(str.strip, row))


def table_of(path: Path, lines: list[Line], settings: DataSettings, point_is_usual: bool = True) -> TextTable:
    """The table in numbered lines of cells."""
    blank = {number for number, row in lines if is_blank(row)}
    lines = [line for line in lines if line[0] not in blank]
    if not lines:
        raise DBNError(f"{path} is empty.")
    width = usual_width([len(row) for _, row in lines[:HEAD_ROWS]][::-1])
    titles = next((i for i, (_, row) in enumerate(lines[:TITLE_ROWS]) if not _is_title(row, width)), 0)
    if settings.header is not False:
        lines, titles = _with_whole_header(path, lines, titles, width)
    if settings.transpose:
        lines, titles = list(enumerate(_grid(path, lines[titles:], width).T.tolist(), 1)), 0
        width, blank = len(lines[0][1]), set()
    head = [[clean(cell) for cell in row] for _, row in lines[titles : titles + HEAD_ROWS]]
    has_header = _starts_with_names(path, head, settings) if settings.header == "auto" else settings.header
    # Without a header below it, a sparse first line may be data, and a short one the name of a lone column.
    is_lone = _NUMBER_WITH_COMMAS.fullmatch(",".join(lines[-1][1]))
    is_apart = lines[titles][0] - 1 in blank or all(len(row) != width for _, row in lines[:titles])
    if has_header or (is_apart and not is_lone):
        if titles and not has_header:
            warn(
                f"{path} is read from line {lines[titles][0]}: {shown(lines[0][1][0])} is taken for a title."
            )
        lines = lines[titles:]
    cells = _grid(path, lines, width)
    names = default_names(cells.shape[1])
    if has_header:
        names = [clean(cell) or f"Unnamed: {position}" for position, cell in enumerate(cells[0])]
        cells, lines = cells[1:], lines[1:]
    for position in np.flatnonzero(cells[:, 0] == names[0]):
        if len(names) > 1 and [clean(cell) for cell in cells[position]] == names:
            raise DBNError(f"{path}, line {lines[position][0]}, repeats the header. Remove that line.")
    numbers = [number for number, _ in lines]
    skipped = [
        number for number in sorted(blank) if numbers and numbers[0] - has_header <= number < numbers[-1]
    ]
    return TextTable(path, _told_apart(path, names, settings), cells, point_is_usual, numbers, skipped)


def _with_whole_header(path: Path, lines: list[Line], titles: int, width: int) -> tuple[list[Line], int]:
    """NumPy writes a `#` before the names, and R writes no name above the rows' own names."""
    (number, first), body = lines[titles], [row for _, row in lines[titles + 1 :]]
    above = lines[titles - 1][1] if titles else []
    if above[:1] == ["#"] and len(above) == width + 1 and looks_numeric(first[0]):
        return [(lines[titles - 1][0], above[1:]), *lines[titles:]], 0
    is_short = len(first) == width - 1 > 1 and not any(map(looks_numeric, first))
    is_full = is_short and all(len(row) == width for row in body) and any(row[-1].strip() for row in body)
    if is_full and len({row[0] for row in body}) == len(body) and any(map(looks_numeric, body[0])):
        warn(f"The header of {path} is one name short, so the first column is taken for the rows' names.")
        return [*lines[:titles], (number, ["", *first]), *lines[titles + 1 :]], titles
    return lines, titles


def _told_apart(path: Path, names: list[str], settings: DataSettings) -> list[str]:
    """A repeated name gets a number, as pandas gives it: `size`, `size.1`."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    problem = f"{path} has more than one column named {listed(repeated)}"
    # A second copy of the target among the inputs would give the answer away.
    if {name.casefold() for name in repeated} & {str(name).casefold() for name in settings.role_columns}:
        raise DBNError(f"{problem}, so the one to use is not clear. Rename the others.")
    if repeated:
        warn(f"{problem}. The later ones are numbered, such as '{repeated[0]}.1'.")
    taken, seen, unique = set(names), Counter[str](), []
    for name in names:
        while seen[name] and f"{name}.{seen[name]}" in taken:
            seen[name] += 1
        unique.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return unique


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
    for number, row in lines:
        if len(row) != width and (len(row) < width or any(map(str.strip, row[width:]))):
            raise DBNError(
                f"{path}, line {number}, has {len(row)} cells where other lines have {width}; it starts "
                f"with {shown(row[0])}. The file may be truncated or hold a note. Correct or remove the "
                "line, or set data.separator."
            )
    flat = chain.from_iterable(row[:width] for _, row in lines)
    cells = np.fromiter(flat, object, len(lines) * width).reshape(-1, width)
    first = next(position for position in range(width) if any(map(str.strip, cells[:, position])))
    return cells[:, first:]


def _starts_with_names(path: Path, head: list[list[str]], settings: DataSettings) -> bool:
    first, body = head[0], head[1:]
    if any(
        name in first for name in [*settings.role_columns, *settings.columns] if not looks_numeric(str(name))
    ):
        return True
    # pandas numbers the columns of an array when it saves one.
    counted = [cell for cell in first if cell]
    if len(counted) > 4 and counted == [str(position) for position in range(len(counted))]:
        return True
    new_words: list[str] = []
    repeated_words: list[str] = []
    for position, cell in enumerate(first):
        if is_gap_among_numbers(cell) or cell in (settings.gaps or ()) or looks_numeric(cell):
            continue
        below = [row[position] for row in body if position < len(row)]
        filled = [text for text in below if not is_gap_among_numbers(text)]
        if sum(map(looks_numeric, filled)) > len(filled) / 2:
            if 2 * sum(map(looks_numeric, first)) >= max(1, len(first) - 1):
                warn(
                    f"The first row of {path} is read as names, for {shown(cell)}. If wrong, set data.header."
                )
            return True
        (repeated_words if cell in below else new_words).append(cell)
    if not any(map(looks_numeric, first)):
        return len(new_words) > len(repeated_words)
    if new_words and body:
        warn(f"The first row of {path} is read as data. If it names the columns, set data.header: true.")
    return False
