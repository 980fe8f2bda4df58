"""Checks the values that `sample` is to hold fixed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dbn.data import Encoder, TargetEncoder
from dbn.data.cells import Lookup, listed, plain, shown, suggestion
from dbn.data.encoders.array import ArrayEncoder
from dbn.data.encoders.columns import Column
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.encoders.table import TableEncoder
from dbn.errors import DBNError, warn

_FAR_DEVIATIONS, _ABSURD_DEVIATIONS = 5, 50
_NO_LABELS = (
    "To draw a chosen label, train with `labels: true` under `model`. For a table, a target of classes is "
    "enough, unless you give `method` or `means`."
)


@dataclass
class Given:
    columns: list[Column]
    inputs: dict[int, Any] = field(default_factory=dict)
    """The held values, by their place among `columns`."""
    target: dict[int, Any] = field(default_factory=dict)
    """By its place among the targets, each held quantity or the position of the held class."""
    labels: dict[Any, Any] = field(default_factory=dict)
    """The held targets as samples show them."""

    @property
    def row(self) -> pd.DataFrame:
        """One raw row, with a gap in every free column."""
        return pd.DataFrame({one.name: [self.inputs.get(k, np.nan)] for k, one in enumerate(self.columns)})

    def written_into(self, rows: Any) -> Any:
        """Encoding rounds numbers and pools rare categories, but held values come back as they were given."""
        if isinstance(rows, pd.DataFrame):
            held = {self.columns[place].name: value for place, value in self.inputs.items()}
            # The sites of a sequence are no columns of their own.
            for name, value in ({name: held[name] for name in held if name in rows} | self.labels).items():
                rows[name] = value
            return rows
        for place, value in self.inputs.items():
            rows[(slice(None), *np.unravel_index(place, rows.shape[1:]))] = value
        return rows


def _number(name: Any, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise DBNError(f"given: {name!r} holds numbers, so it cannot be {shown(plain(value)):.40}.")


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
                f"given: {column.name!r} is never {shown(plain(value))}. It is {listed(levels, 21)}."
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
    if column.whole and not number.is_integer():
        warn(f"given: {column.name!r} was a whole number in every training row, but is held at {number:g}.")
    return int(number) if column.whole and number.is_integer() else number


def _columns(encoder: Encoder) -> list[Column]:
    if isinstance(encoder, TableEncoder | SequenceEncoder):
        return encoder.columns
    if isinstance(encoder, ArrayEncoder) and encoder.family == "bernoulli" and not encoder.offset:
        scales = np.broadcast_to(encoder.scale, encoder.size).tolist()
        return [
            Column(name, "probability", scale=top) for name, top in zip(encoder.spans, scales, strict=True)
        ]
    return [Column(name, "any") for name in encoder.spans]


def _unknown(name: Any, names: list[Any], target: TargetEncoder | None) -> DBNError:
    advice = "A target can be held only by label units, or by a table model without `method` and `means`."
    advice = f"The target is {listed(target.names)}." if target else advice
    return DBNError(f"given: there is no column {name!r}. {suggestion(name, names)} {advice}")


def read_given(given: Any, label: Any, encoder: Encoder, target: TargetEncoder | None) -> Given:
    """`target` is that of the model which draws, if it can hold one fixed."""
    if not isinstance(given, Mapping | pd.Series | None):
        raise DBNError('given should be a dict from columns to values, such as {"island": "Dream"}.')
    found = Given(columns := _columns(encoder))
    names = [*(column.name for column in columns), *(target.names if target else [])]
    lookup = Lookup.of(names)
    if label is not None:
        if target is None:
            raise DBNError(_NO_LABELS)
        found.target[0] = target.index(label)
    for name, value in () if given is None else given.items():
        # The columns of an array are called x0, x1 and so on, and may be given by position.
        if (place := lookup.find(name)) < 0 and (place := lookup.find(f"x{name}")) < 0:
            if isinstance(encoder, SequenceEncoder):
                raise DBNError(f"given: there is no site {name!r}. Sites run from 1 to {encoder.sites}.")
            raise _unknown(name, names, target)
        name, own = names[place], place - len(columns)
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise DBNError(f"given: {name!r} needs one value. Leave the column out to have it drawn.")
        if place in found.inputs or own in found.target:
            raise DBNError(f"{name!r} is given twice. Leave one out.")
        if own < 0 or target is None:
            found.inputs[place] = _value(columns[place], value)
        elif target.classes is None:
            found.target[own] = found.labels[name] = number = _number(name, value)
            _check_distance(name, number, (number - target.mean[own]) / target.scale[own])
        else:
            found.target[own] = code = target.index(value)
            found.labels[name] = target.classes[code]
    return found
