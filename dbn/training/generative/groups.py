"""The groups among binary rows, and whether they lie so far apart that Gibbs chains would stick in one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dbn.units import Units

_ROUNDS, _POWER_STEPS = 4, 6
# Halves of one bell lie 2.7 of their deviations apart, and halves of an even spread 3.5.
_FAR_APART = 6.0


@dataclass(frozen=True)
class Groups:
    """A mixture of independent `units`, fitted to `rows`, each of which is a member of one group."""

    units: Units
    rows: Tensor
    members: Tensor

    @property
    def _one_hot(self) -> Tensor:
        return (self.members[:, None] == self.members.unique()).to(self.rows)

    @property
    def counts(self) -> Tensor:
        return self._one_hot.sum(0)

    @property
    def means(self) -> Tensor:
        """(groups, units). One neutral row in each group keeps any value from being ruled out."""
        neutral = self.units.mean(torch.zeros_like(self.rows[:1]))
        return (self._one_hot.T @ self.rows + neutral) / (self.counts[:, None] + 1)

    def field_of(self, means: Tensor) -> Tensor:
        return self.units.match(means, torch.ones_like(means))[0]

    def _scores(self) -> Tensor:
        fields = torch.stack([self.field_of(mean) for mean in self.means])
        own = (self.counts / len(self.rows)).log() - self.units.log_normalizer(fields).sum(1)
        return self.rows @ fields.T + own

    def merit(self) -> float:
        """The likelihood, less the Bayesian information criterion's price of the groups."""
        price = self.rows.shape[1] * len(self.counts) * math.log(len(self.rows)) / 2
        return float(self._scores().amax(1).sum()) - price

    def split(self) -> "Groups":
        """Halve the group that spreads most along one direction, and let the rows choose again."""
        best, members = 0.0, self.members
        for group in self.members.unique():
            own = (self.members == group).nonzero()[:, 0]
            places = _along_main_direction(self.rows[own])
            if (spread := float(places.square().sum())) > best:
                best, members = spread, self.members.index_fill(0, own[places > 0], self.members.max() + 1)
        groups = Groups(self.units, self.rows, members)
        for _ in range(_ROUNDS):
            groups = Groups(self.units, self.rows, groups._scores().argmax(1))
        return groups

    @property
    def are_far_apart(self) -> bool:
        """Whether some group cannot be reached from another by steps between groups that touch."""
        one_hot, counts, places = self._one_hot, self.counts, self.rows @ self.means.T
        # [row, other]: the row's place on the line from another group's mean to that of its own.
        along = (places * one_hot).sum(1, keepdim=True) - places
        centres = one_hot.T @ along / counts[:, None]
        variances = one_hot.T @ (along - one_hot @ centres).square() / counts[:, None]
        touch = (centres + centres.T).square() <= _FAR_APART**2 * (variances + variances.T) / 2
        return not torch.linalg.matrix_power(touch.to(places), len(counts)).all()


def _along_main_direction(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(0)
    direction = centred[centred.square().sum(1).argmax()]
    for _ in range(_POWER_STEPS):
        direction = torch.nn.functional.normalize((centred @ direction) @ centred, dim=0)
    return centred @ direction


def find_groups(units: Units, rows: Tensor, most: int) -> Groups:
    """`rows` have no gaps."""
    groups = Groups(units, rows, torch.zeros(len(rows), dtype=torch.int64, device=rows.device))
    for _ in range(most - 1):
        if (more := groups.split()).merit() <= groups.merit():
            break
        groups = more
    return groups
