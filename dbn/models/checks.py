"""Checks on what users hand to a model."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dbn.errors import DBNError
from dbn.units import Units

M = TypeVar("M", bound=torch.nn.Module)
MAX_WEIGHTS, MAX_MAP_UNITS = 2**29, 2**22


def check_weight_count(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise DBNError(
            f"This model would have {count:,} weights; the limit is {MAX_WEIGHTS:,}, which already takes "
            "about 8 GB to train. Use smaller hidden layers or fewer columns."
        )


def as_rows(values: Any, width: int, like: Tensor, what: str = "visible") -> Tensor:
    """`values` as a (rows, width) tensor with the dtype and device of `like`. Images are flattened."""
    if not isinstance(values, Tensor):
        try:
            values = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values
            # A fresh array, as torch takes no data frame, reversed view or read-only array.
            values = torch.from_numpy(np.array(values, np.float64 if like.itemsize == 8 else np.float32))
        except (TypeError, ValueError) as error:
            raise DBNError(f"Expected {what} values as a dense table of numbers: {error}") from None
    rows = values.to(like)
    rows = rows.flatten(1) if rows.ndim > 2 and rows.shape[1:].numel() == width else rows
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


def chain_start(units: Units, values: Any, steps: int, like: Tensor) -> Tensor:
    """`values` as rows from which Gibbs chains can run."""
    if not isinstance(steps, Integral) or steps < 0:
        raise DBNError(f"steps must be a whole number from 0, not {steps!r}.")
    rows = as_rows(values, units.size, like)
    # On a GPU, looking at the values would make the host wait.
    if rows.is_cpu:
        check_complete(units, rows)
    return rows


def with_parameters(model: M, own: Iterable[Tensor], given: Sequence[Tensor]) -> M:
    """`model` with the `given` tensors copied into its `own`, in the dtype and on the device of the first."""
    first = given[0]
    model.to(first.device, first.dtype if first.is_floating_point() else None)
    for parameter, values in zip(own, given, strict=True):
        parameter.detach().copy_(values.detach())
        if not values.isfinite().all():
            raise DBNError("The parameters hold NaN or infinity.")
    return model
