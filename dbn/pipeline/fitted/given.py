"""Checks the values that `sample` is to hold fixed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dbn.data import Encoder, TargetEncoder
from dbn.data.cells import Lookup, listed, plain, shown, suggestion
from dbn.data.encoders.columns import Column
from dbn.errors import DBNError, warn

_FAR_DEVIATIONS, _ABSURD_DEVIATIONS = 5, 50


@dataclass
class Given:
    row: pd.DataFrame | None = None
    """One raw row, with a gap in every free column. None if no input is held."""
    target: dict[int, float] = field(default_factory=dict)
    """By its place among the targets, each held quantity or the position of the held class."""
    values: dict[Any, Any] = field(default_factory=dict)
    """The held values as samples show them, by column."""


def _number(name: Any, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise DBNError(f"given: {name!r} holds numbers, so it cannot be {shown(plain(value))}.")


def _check_distance(name: Any, number: float, deviations: float) -> None:
    message = f"given: {number:g} lies {abs(deviations):,.0f} deviations from the training mean of {name!r}"
    if abs(deviations) > _ABSURD_DEVIATIONS:
        raise DBNError(f"{message}. Check its units.")
    if abs(deviations) > _FAR_DEVIATIONS:
        warn(f"{message}, so these rows are guesses.")


def _value(column: Column, value: Any) -> Any:
    if column.kind == "ignore":
        raise DBNError(f"given: the model knows nothing of {column.name!r} ({column.detail()}).")
    if levels := [*column.levels, *column.pooled]:
        wanted = value if column.by_level else _number(column.name, value)
        if (code := Lookup.of(levels).find(wanted)) < 0:
            raise DBNError(
                f"given: {column.name!r} is never {shown(plain(value))}. It is {listed(levels, 20)}."
            )
        return levels[code]
    number = _number(column.name, value)
    if number < 0 and column.nonnegative:
        raise DBNError(f"given: {column.name!r} is never negative, so it cannot be {number:g}.")
    if column.family == "gaussian":
        bent = math.asinh((number - column.bend[0]) / column.bend[1]) if column.bend else number
        _check_distance(column.name, number, (bent - column.offset) / column.scale)
    elif column.kind == "probability" and not 0 <= number <= column.scale:
        raise DBNError(f"given: {column.name!r} lies in 0..{column.scale:g}, so it cannot be {number:g}.")
    return int(number) if column.whole and number.is_integer() else number


def read_given(given: Any, encoder: Encoder, target: TargetEncoder | None) -> Given:
    """`target` is that of the model which draws, if it can hold one fixed."""
    if not isinstance(given, Mapping):
        raise DBNError('given should be a dict from columns to values, such as {"island": "Dream"}.')
    columns = getattr(encoder, "columns", None) or [Column(name, "any") for name in encoder.spans]
    names, found = [*(column.name for column in columns), *(target.names if target else [])], Given()
    lookup, row = Lookup.of(names), {}
    for name, value in given.items():
        # The columns of an array are called x0, x1 and so on, and may be given by position.
        if (place := lookup.find(name)) < 0 and (place := lookup.find(f"x{name}")) < 0:
            advice = "" if target else " A target can be given only to a table model or to label units."
            raise DBNError(f"given: there is no column {name!r}. {suggestion(name, names)}{advice}")
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise DBNError(f"given: {name!r} needs one value. Leave the column out to have it drawn.")
        name, own = names[place], place - len(columns)
        if own < 0 or target is None:
            row[name] = found.values[name] = _value(columns[place], value)
        elif target.classes is None:
            found.target[own] = found.values[name] = number = _number(name, value)
            _check_distance(name, number, (number - target.mean[own]) / target.scale[own])
        else:
            found.target[own] = code = target.index(value)
            found.values[name] = target.classes[code]
    cells = {column.name: [row.get(column.name, np.nan)] for column in columns}
    return replace(found, row=pd.DataFrame(cells) if row else None)
