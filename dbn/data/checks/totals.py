"""Finds a row of sums or means at the end of a table."""

import pandas as pd

_WORDS = {"total", "totals", "grand total", "sum", "average", "mean"}
_LAST_ROWS, _MOST_COLUMNS = 3, 50


def summary_row(table: pd.DataFrame) -> int | None:
    """The position of the first of the last rows that sums up the rows above it."""
    numbers = table.select_dtypes("number", exclude="timedelta").iloc[:, :_MOST_COLUMNS].astype(float)
    for row in range(max(2, len(table) - _LAST_ROWS), len(table)):
        cells = table.iloc[row]
        places = [k for k, cell in enumerate(cells) if str(cell).strip().casefold().rstrip(":") in _WORDS]
        places = [k for k in places if not table.iloc[:row, k].isin([cells.iloc[k]]).any()]
        if places and row == len(table) - 1 and cells.iloc[: places[0]].isna().all():
            return row
        if row > 3 and _sums_up(numbers.iloc[row], numbers.iloc[:row], has_word=bool(places)):
            return row
    return None


def _sums_up(row: pd.Series, above: pd.DataFrame, has_word: bool) -> bool:
    sums, off_mean = above.sum(), (row - above.mean()).abs() / above.std()
    # A sum that one row could reach by chance proves nothing.
    telling = row.notna() & (sums.abs() > 1.5 * above.abs().max())
    is_sum = telling & ((row - sums).abs() <= 0.005 * sums.abs())
    if has_word or is_sum.any():
        return 2 * (is_sum | (off_mean < 0.01)).sum() >= max(1, telling.sum(), row.count() / 2)
    # Examples lie near the mean too, so means alone count only if all of them are exact.
    return off_mean.count() > 1 and off_mean.max() < 1e-6 and not above.eq(row).any(axis=None)
