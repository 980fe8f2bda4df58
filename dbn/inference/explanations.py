"""What hidden units answer to, and which visible variables go together."""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.inference.checks.moments import affordable_samples, correlations, liveliest, unit_columns
from dbn.inference.inputs import as_deep, at_most, checked_rows, chunks
from dbn.models import Model
from dbn.randomness import given_or_fresh

_CORRELATED_ROWS = 5000
_ASSOCIATION_PRODUCTS = 1e11
_ASSOCIATION_SAMPLES = 4000
MAX_ASSOCIATED = 200


class ActiveUnits(NamedTuple):
    """Both are (rows, top), most active first."""

    units: Tensor
    activities: Tensor


class Preferences(NamedTuple):
    """All are (units, top), strongest first."""

    inputs: Tensor
    """The visible columns that each unit's activity follows most closely, up or down."""
    correlations: Tensor
    """The signed correlation of the unit with each of those columns, over the rows."""
    rows: Tensor
    """The rows in which each unit is most active."""
    activities: Tensor

    def inputs_in_words(self, names: list[str]) -> list[str]:
        return [
            ", ".join(f"{names[column]} ({strength:+.2f})" for column, strength in zip(*pair, strict=True))
            for pair in zip(self.inputs.tolist(), self.correlations.tolist(), strict=True)
        ]


class Associations(NamedTuple):
    columns: Tensor
    """The visible columns that are covered: all, or those that vary most if there are too many."""
    correlations: Tensor
    """(columns, columns). The error of each is at most about 1 / √samples."""
    samples: int


def _check_top(top: int) -> None:
    if top < 1:
        raise DBNError(f"`top` must be at least 1, not {top}.")


@torch.no_grad()
def active_units(model: Model, visible: Any, *, layer: int | None = None, top: int = 5) -> ActiveUnits:
    """The units of hidden layer `layer` (from 1; by default the last) that each row switches on most."""
    _check_top(top)
    deep = as_deep(model)
    features = (deep.transform(p, layer=layer) for p in chunks(checked_rows(deep, visible), deep.widest))
    best = [part.topk(min(top, part.shape[1])) for part in features]
    return ActiveUnits(torch.cat([part.indices for part in best]), torch.cat([part.values for part in best]))


@torch.no_grad()
def unit_preferences(model: Model, rows: Any, *, layer: int | None = None, top: int = 5) -> Preferences:
    """The inputs and the rows that each unit of hidden layer `layer` answers to."""
    _check_top(top)
    deep = as_deep(model)
    rows = checked_rows(deep, rows)
    size = deep.layer_units[deep.layer_number(layer)].size
    activities, indices = rows.new_empty(size, 0), rows.new_empty(size, 0, dtype=torch.long)
    for part in chunks(torch.arange(len(rows), device=rows.device), deep.widest):
        activities = torch.cat([activities, deep.transform(rows[part], layer=layer).T], 1)
        activities, kept = activities.topk(min(top, activities.shape[1]))
        indices = torch.cat([indices, part.expand(size, -1)], 1).gather(1, kept)
    sample = at_most(rows, _CORRELATED_ROWS)
    columns, inputs, strengths = unit_columns(sample), [], []
    for part in chunks(deep.transform(sample, layer=layer).T, rows.shape[1]):
        followed = unit_columns(part.T).T @ columns
        inputs.append(followed.abs().topk(min(top, rows.shape[1])).indices)
        strengths.append(followed.gather(1, inputs[-1]))
    return Preferences(torch.cat(inputs), torch.cat(strengths), indices, activities)


def associations_in(samples: Tensor) -> Associations:
    columns = liveliest(samples, MAX_ASSOCIATED)
    return Associations(columns, correlations(samples[:, columns]), len(samples))


@torch.no_grad()
def associations(model: Model, *, generator: Generator | None = None) -> Associations:
    """The correlations between visible variables in samples from the model, for 200 columns at most.

    No single weight is such an association: two variables meet through every hidden unit at once.
    """
    deep = as_deep(model)
    generator = given_or_fresh(generator, deep.reference.device)
    return associations_in(affordable_samples(deep, _ASSOCIATION_PRODUCTS, _ASSOCIATION_SAMPLES, generator))
