"""Recognises columns of numbers that measure nothing: identifiers, running numbers and dates."""

import re

import numpy as np

from dbn.data.series.times import as_dates
from dbn.data.series.windows import series_name

IDENTIFIER, DATES = "like an identifier", "dates or times"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|rownames?|row|no|nr)$|^id[\W_]|^unnamed: )|[a-z]I[dD]$"
)


def is_identifier(name: str, values: np.ndarray) -> bool:
    """The rule for columns that have a name, and the only one of format 1."""
    if len(values) < 10:
        return False
    unique = np.unique(values)
    count, steps = len(unique), np.diff(unique)
    if series_name(name) != name and count == len(values) and np.ptp(steps) < 0.05 * steps.mean():
        # The clock of a time series, whose later values all lie outside the training range.
        return True
    if (values % 1 != 0).any():
        return False
    if _ID_NAME.search(series_name(name)):
        return count > 0.9 * len(values)
    # Row numbers: no repeats, and no more holes than holding out other splits leaves.
    return count == len(values) >= 50 and np.ptp(values) < 1.5 * count


def suspicion(name: str, values: np.ndarray) -> tuple[str, bool]:
    """What the numbers look like if not like measurements, and whether that is sure."""
    unique, rows = np.unique(values), len(values)
    count, steps, is_whole = len(unique), np.diff(unique), not (unique % 1).any()
    if count < 3:
        return "", False
    dates, are_dates = as_dates(series_name(name), values)
    is_sorted = count == rows >= 10 and abs(np.sign(np.diff(values)).sum()) == rows - 1
    # Measurements are rarely exact to eight digits, and all of one length.
    is_long = count == rows and unique[0] >= 1e7 and len(f"{unique[0]:.0f}") == len(f"{unique[-1]:.0f}")
    is_suspect = (
        is_whole and count >= 20 and (is_sorted or is_long or bool(_ID_NAME.search(series_name(name))))
    )
    is_running = False
    if count > 0.9 * rows and steps.max() < 1e9 * steps.min():
        strides = steps / steps.min()
        if np.abs(strides - strides.round()).max() < 0.01:
            # Measurements with so few possible values would repeat far more often than these do.
            is_suspect |= rows**2 / (2 * strides.sum()) > 8 + 5 * (rows - count)
            is_running = strides.sum() < 1.5 * count and (is_sorted or count == rows >= 20 or count >= 50)
    is_sure = are_dates or (is_running and is_whole)
    return DATES if dates is not None else IDENTIFIER if is_running or is_suspect else "", is_sure
