"""Hidden units that tell nothing about the data."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dbn.inference.checks.moments import unit_columns
from dbn.inference.inputs import CHUNK_VALUES, at_most
from dbn.units import Units

_ROWS = 2000
_NEAR_LIMIT = 0.01
_LEAST_RANGE = 1e-3
_SAME = 0.995
# Over fewer rows than this, units look idle or alike by chance.
_FEWEST_ROWS = 20
# A wide layer can spare many units, so only this share of useless ones is worth a warning.
_WORRYING_SHARE = 0.75


@dataclass(frozen=True)
class UnitHealth:
    """Counts of units. No unit is counted twice."""

    size: int
    rows: int
    dead: int
    """Off in every row."""
    saturated: int
    """Fully on in every row."""
    constant: int
    """The same in every row, at some level between."""
    duplicate: int
    """A copy or a mirror image of an earlier unit."""

    def warning(self, layer: int, inputs: int | None = None) -> str | None:
        """What is wrong with hidden layer `layer`, if anything. Few `inputs` need few units."""
        idle = self.dead + self.saturated + self.constant
        if self.rows < _FEWEST_ROWS:
            return None
        if idle >= _WORRYING_SHARE * self.size and self.size - idle < (inputs or self.size):
            advice = "Lower `learning_rate` or raise `weight_decay` under `pretrain`."
            if self.constant > idle / 2:
                advice = "Raise `epochs` or `learning_rate`, or lower `weight_decay`, under `pretrain`."
            return (
                f"{idle} of the {self.size} units in hidden layer {layer} ignore the data ({self.dead} dead, "
                f"{self.saturated} saturated, {self.constant} constant). {advice}"
            )
        distinct = self.size - idle - self.duplicate
        if self.duplicate >= _WORRYING_SHARE * self.size and 2 * distinct < (inputs or self.size):
            return (
                f"{self.duplicate} of the {self.size} units in hidden layer {layer} duplicate another. Raise "
                "`epochs` or lower `weight_decay` under `pretrain`, or make `model.hidden` smaller."
            )
        return None


@torch.no_grad()
def unit_health(features: Tensor, units: Units, geometry: dict[str, Any] | None = None) -> UnitHealth:
    """Judge a hidden layer by its features, (rows, units). A filter is one unit, seen at every place."""
    features = at_most(torch.as_tensor(features), _ROWS)
    if geometry:
        features = features.unflatten(1, (geometry["filters"], -1)).mT.flatten(0, 1)
        features = at_most(features, 20 * _ROWS)
    (low, high), (least, most) = units.limits, features.aminmax(dim=0)
    margin = _NEAR_LIMIT * (1 if units.is_real else high - low)
    dead = most < low + margin
    saturated = (least > high - margin) & ~dead
    constant = (most - least < _LEAST_RANGE) & ~dead & ~saturated
    live = unit_columns(features[:, ~(dead | saturated | constant)]).float()
    duplicate, step = 0, max(1, CHUNK_VALUES // features.shape[1])
    for start in range(0, live.shape[1], step):
        alike = (live[:, start : start + step].T @ live[:, : start + step]).abs() > _SAME
        duplicate += int(alike.tril(start - 1).any(1).sum())
    counts = int(dead.sum()), int(saturated.sum()), int(constant.sum()), duplicate
    return UnitHealth(features.shape[1], len(features), *counts)
