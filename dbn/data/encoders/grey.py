"""Recognises the values that suit Bernoulli units: shares from 0 to 1, and grey levels from 0 to 255."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import is_numeric, to_numbers
from dbn.data.dataset import dense_rows, issparse
from dbn.data.encoders.ranges import TOLERANCE, Extent
from dbn.randomness import subsample

_MIN_FLAT_IMAGE = 256
_MIN_SHARE_RANGE = 0.2
_MIN_GREY_COLUMNS = 32


def sample_rows(inputs: Any, count: int, version: int) -> np.ndarray:
    """At most `count` rows, which format 1 spaced evenly."""
    total, count = len(inputs), min(len(inputs), count)
    chosen = subsample(total, count).numpy() if version > 1 else np.arange(count) * total // count
    return dense_rows(inputs, chosen)


def are_shares(inputs: Any, extent: Extent, version: int) -> bool:
    """Bernoulli units cannot tell rows apart whose values fill only a sliver of 0..1."""
    if extent.whole or not extent.within(0, 1):
        return extent.within(0, 1)
    is_matrix = inputs.ndim == 2 and not issparse(inputs)
    rows = sample_rows(inputs, 1000, version) if is_matrix else np.array([[extent.low], [extent.high]])
    return not 0 < _typical_range(rows) < _MIN_SHARE_RANGE


def are_measurements(inputs: Any, *, is_table: bool) -> bool:
    """Whether values in 0..1 are quantities that happen to lie there, and neither bits nor grey levels."""
    is_wide = inputs.shape[1] >= _MIN_FLAT_IMAGE
    if issparse(inputs) or inputs.ndim != 2 or (is_wide and not is_table):
        return False
    rows = sample_rows(inputs, max(20, 2**20 // inputs.shape[1]), 2).astype(np.float32)
    is_between = (rows > TOLERANCE) & (rows < 1 - TOLERANCE)
    graded = rows[:, is_between.any(0)]
    if graded.shape[1] < _MIN_GREY_COLUMNS:
        return graded.size > 0
    greys = rows[is_between]
    # A measurement that is often zero keeps close to it, whereas ink spreads over the scale.
    is_inked = len(greys) <= 0.75 * (~np.isnan(graded)).sum() and 0.2 < np.median(greys) < 0.8
    were_bytes = np.abs(255 * greys - np.rint(255 * greys)).max() < 0.05
    return not (is_inked or were_bytes or (is_wide and len(np.unique(greys)) < 256))


def are_pixels(inputs: Any, extent: Extent, version: int, *, are_bytes: bool = False) -> bool:
    if issparse(inputs) or not (extent.whole and extent.within(0, 255)) or extent.high <= 1:
        return False
    if inputs.ndim == 2 and (inputs.shape[1] < _MIN_FLAT_IMAGE or extent.high <= 127):
        return False
    if are_bytes or inputs.dtype == np.uint8:
        return True
    if version == 1 or extent.high < 224:
        return False
    # Counts thin out long before 255, and a measurement keeps to a part of the scale.
    rows = sample_rows(inputs, max(20, 2**20 // prod(inputs.shape[1:])), version)
    return (rows >= 192).sum() >= 0.05 * (rows > 0).sum() and _typical_range(rows) >= 128


def pixel_columns(cells: dict[int, pd.Series]) -> set[int]:
    """The numbered columns with values in 0..255, if together they hold grey levels."""
    numbered = [i for i, c in cells.items() if is_numeric(c) and any(map(str.isdigit, str(c.name)))]
    chosen = [i for i in numbered if Extent().add(to_numbers(cells[i])).within(0, 255)]
    # A few others, such as a row number, may stand beside the pixels.
    if len(chosen) < max(_MIN_FLAT_IMAGE, 0.99 * len(numbered)):
        return set()
    values = np.array([to_numbers(cells[i]).astype(np.float32) for i in chosen]).T
    are_bytes = all(cells[i].dtype == np.uint8 or "pix" in str(cells[i].name).lower() for i in chosen)
    return set(chosen) if are_pixels(values, Extent().add(values), 2, are_bytes=are_bytes) else set()


def _typical_range(rows: np.ndarray) -> float:
    """The median range of the columns that vary, or 0."""
    ranges = np.fmax.reduce(rows) - np.fmin.reduce(rows)
    return float(np.median(ranges[ranges > 0])) if (ranges > 0).any() else 0.0
