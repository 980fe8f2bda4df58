"""Fits a mixture by expectation-maximisation. Missing real values are drawn afresh in every round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Generator, Tensor

from dbn.models.table.mixture import Mixture

_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Prior:
    """How far each group is drawn towards the others. The counts are in rows."""

    ridge: float = 0.01
    """The share of its usual variance that is added to every column."""
    pooling: float = 30.0
    """Rows with the covariance that the groups have on average."""
    smoothing: float = 1.0
    """Rows with the categories of the whole table."""


@dataclass(frozen=True)
class Cells:
    """Rows as a `Mixture` takes them, with a weight each."""

    rows: Tensor
    weights: Tensor
    categories: Sequence[int]
    floor: Tensor
    """The least variance of each real column in any group."""

    def take(self, chosen: Tensor) -> "Cells":
        return replace(self, rows=self.rows[chosen], weights=self.weights[chosen])

    @cached_property
    def one_hot(self) -> Tensor:
        return self.rows[:, len(self.floor) :].nan_to_num()

    def normalized(self, counts: Tensor) -> Tensor:
        """Counts of categories as shares of their own column."""
        parts = [part / part.sum(-1, keepdim=True) for part in counts.split(self.categories, -1)]
        return torch.cat([counts[..., :0], *parts], -1)


@dataclass(frozen=True)
class Fit:
    """The sums that a mixture is made of, and the real values of the rows with their gaps drawn."""

    cells: Cells
    filled: Tensor
    mass: Tensor
    centre: Tensor
    scatter: Tensor
    counts: Tensor

    @classmethod
    def of(cls, cells: Cells, filled: Tensor, shares: Tensor) -> "Fit":
        """`shares` is how much of each row belongs to each group."""
        shares = shares * cells.weights[:, None]
        shares = shares[:, shares.sum(0) > min(0.5, float(shares.sum(0).max()) / 2)]
        mass, scatters = shares.sum(0), []
        centre = shares.T @ filled / mass[:, None]
        for own, middle in zip(shares.T, centre, strict=True):
            members = (own > 1e-4).nonzero()[:, 0]
            away = filled[members] - middle
            scatters.append((away.T * own[members]) @ away)
        return cls(cells, filled, mass, centre, torch.stack(scatters), shares.T @ cells.one_hot)

    @classmethod
    def single(cls, cells: Cells) -> "Fit":
        return cls.of(
            cells, cells.rows[:, : len(cells.floor)].nan_to_num(), torch.ones_like(cells.rows[:, :1])
        )

    def split(self, groups: int, generator: Generator) -> "Fit":
        """Groups around rows that lie far apart, as k-means++ finds them."""
        cells, filled = self.cells, self.filled
        points = torch.cat([filled, cells.one_hot], 1).float()
        squares, nearest = points.square().sum(1), points.new_full((len(points),), 1e9)
        owners = torch.zeros(len(points), dtype=torch.int64)
        for group in range(groups):
            tried = torch.multinomial(nearest * cells.weights + 1e-12, 3, True, generator=generator)
            distances = (squares[tried, None] + squares - 2 * points[tried] @ points.T).clamp_(min=0)
            best = distances[distances.minimum(nearest).sum(1).argmin()]
            owners[best < nearest], nearest = group, nearest.minimum(best)
        return self.of(cells, filled, torch.eye(groups).to(filled)[owners])

    def mixture(self, prior: Prior) -> Mixture:
        cells, mass, total = self.cells, self.mass[:, None, None], self.mass.sum()
        pooled = self.scatter.sum(0) / (total - len(mass)).clamp(min=1)
        covariance = (self.scatter + prior.pooling * pooled) / ((mass - 1).clamp(min=0) + prior.pooling)
        covariance = covariance * (1 + 1 / mass.clamp(min=1))  # The centre is uncertain too.
        variances = covariance.diagonal(dim1=1, dim2=2)
        variances.clamp_(min=cells.floor).add_(prior.ridge * pooled.diagonal() + 1e-12)
        usual = cells.normalized(self.counts.sum(0) + 0.5)
        log_chance = cells.normalized(self.counts + prior.smoothing * usual).log()
        return Mixture((self.mass / total).log(), self.centre, covariance, log_chance, cells.categories)

    def improved(self, prior: Prior, rounds: int, generator: Generator) -> "Fit":
        fit, last = self, -math.inf
        has_gaps = bool(self.cells.rows[:, : self.filled.shape[1]].isnan().any())
        for _ in range(rounds):
            mixture, cells, filled = fit.mixture(prior), fit.cells, fit.filled
            log_joint = mixture.log_joint(torch.cat([filled, cells.one_hot], 1))
            if has_gaps:
                groups = torch.multinomial(log_joint.softmax(1), 1, generator=generator)[:, 0]
                filled = _redrawn(mixture, cells.rows[:, : mixture.reals], groups, generator)
                log_joint = mixture.log_joint(torch.cat([filled, cells.one_hot], 1))
            fit, score = Fit.of(cells, filled, log_joint.softmax(1)), float(log_joint.logsumexp(1).mean())
            if not has_gaps and abs(score - last) < 2e-3:
                break
            last = score
        return fit

    def on(self, cells: Cells, prior: Prior, generator: Generator) -> "Fit":
        """The same groups, fitted to other rows."""
        mixture = self.mixture(prior)
        shares = mixture.log_joint(cells.rows).softmax(1)
        groups = torch.multinomial(shares, 1, generator=generator)[:, 0]
        filled = _redrawn(mixture, cells.rows[:, : mixture.reals], groups, generator)
        return Fit.of(cells, filled, shares).improved(prior, 3, generator)


def _redrawn(mixture: Mixture, values: Tensor, groups: Tensor, generator: Generator) -> Tensor:
    """The real values, with the gaps of each row drawn from its own group."""
    filled, gaps = values.clone(), values.isnan()
    counts, pull = gaps.sum(1), (values - mixture.centre[groups]).nan_to_num_()
    for group in groups[counts > 0].unique().tolist():
        own = groups == group
        pull[own] = pull[own] @ mixture.precision[group]
    for count in counts[counts > 0].unique().tolist():
        for rows in (counts == count).nonzero().split(max(1, _CHUNK_VALUES // count**2)):
            places, own = gaps[rows[:, 0]].nonzero()[:, 1].view(-1, count), groups[rows]
            root = torch.linalg.cholesky(
                mixture.precision[own[..., None], places[..., None], places[:, None]]
            )
            noise = torch.randn(len(rows), count, 1, generator=generator, dtype=values.dtype)
            shift = torch.cholesky_solve(root @ noise - pull[rows, places, None], root)[..., 0]
            filled[rows, places] = mixture.centre[own, places] + shift
    return filled
