"""Checks on what users hand to a model."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbn.errors import DBNError
from dbn.units import Units

MAX_WEIGHTS = 2**29


def check_weight_count(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise DBNError(
            f"This model would have {count:,} weights; the limit is {MAX_WEIGHTS:,}, which already takes "
            "about 8 GB to train. Use smaller hidden layers or fewer columns."
        )


def as_rows(values: Any, width: int, like: Tensor, what: str = "visible") -> Tensor:
    """`values` as a (rows, width) tensor with the dtype and device of `like`."""
    if not isinstance(values, Tensor):
        try:
            # A fresh array, as torch takes no data frame, reversed view or read-only array.
            values = torch.from_numpy(np.array(values, np.float64 if like.itemsize == 8 else np.float32))
        except (TypeError, ValueError) as error:
            raise DBNError(f"Expected {what} values as a dense table of numbers: {error}") from None
    rows = values.to(like)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise DBNError(f"Expected {what} values of shape (rows, {width}), but got {tuple(rows.shape)}.")
    return rows


def check_range(units: Units, values: Tensor) -> None:
    """Refuse values that the units cannot take. NaN passes, as a missing value."""
    for span, block in units.blocks:
        low, high = block.limits
        part = values[:, span]
        outside = ((part < low) | (part > high) | part.isinf()).any(0)
        if outside.any():
            index = int(outside.nonzero()[0])
            column = part[:, index][~part[:, index].isnan()]
            raise DBNError(
                f"Column {span.start + index} ranges from {column.min():g} to {column.max():g}, but "
                f"{block.name} units take finite values from {low:g} to {high:g}. Rescale it, or choose "
                "other units, such as gaussian."
            )


def check_complete(units: Units, values: Tensor) -> None:
    """Refuse missing values too. Rows that are in order cost one pass."""
    least, most = map(float, values.aminmax()) if values.numel() else (0, 0)
    if math.isnan(least):
        raise DBNError("Chains cannot start from NaN. Fill the gaps first.")
    if (
        len(units.blocks) > 1
        or not units.limits[0] <= least <= most <= units.limits[1]
        or math.isinf(most - least)
    ):
        check_range(units, values)


def check_label(label: int, classes: int) -> None:
    if not classes:
        raise DBNError("This model has no label units. Train it with `labels: true` under `model`.")
    if not 0 <= label < classes:
        raise DBNError(f"Label {label} is out of range: this model has labels 0 to {classes - 1}.")
