"""The visible layer of a table: groups of rows, each a full Gaussian beside independent categories.

Rows are float64: the real columns, then a one-hot block for each categorical one. NaN is a gap.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Generator, Tensor
from torch.nn import functional

TENSORS = ("log_share", "centre", "covariance", "log_chance")
"""The fields of a `Mixture` that have a row for each group."""
_CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class Posterior:
    """Some rows that lack equally many real values, and what each group expects of those values."""

    rows: Tensor
    """Their positions among all the rows."""
    log_joint: Tensor
    """log p(group, what is observed), as (rows, groups)."""
    places: Tensor
    """The columns that each row lacks, as (rows, missing)."""
    mean: Tensor
    """(rows, groups, missing)."""
    root: Tensor
    """The Cholesky factor of their precision, as (patterns, groups, missing, missing)."""
    pattern: Tensor
    """That of each row. Rows that lack the same columns share one."""


@dataclass(frozen=True)
class Mixture:
    log_share: Tensor
    """(groups,)."""
    centre: Tensor
    """(groups, reals)."""
    covariance: Tensor
    """(groups, reals, reals)."""
    log_chance: Tensor
    """Of each category in each group, as (groups, one-hot units)."""
    categories: Sequence[int]

    @classmethod
    def joined(cls, parts: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        """The mixture of mixtures."""
        log_share = torch.cat([one.log_share + math.log(s) for one, s in zip(parts, shares, strict=True)])
        rest = {name: torch.cat([getattr(one, name) for one in parts]) for name in TENSORS[1:]}
        return cls(log_share.log_softmax(0), categories=parts[0].categories, **rest)

    @property
    def reals(self) -> int:
        return self.centre.shape[1]

    @cached_property
    def _root(self) -> Tensor:
        return torch.linalg.cholesky(self.covariance)

    @cached_property
    def precision(self) -> Tensor:
        return torch.cholesky_inverse(self._root)

    @cached_property
    def _log_height(self) -> Tensor:
        """Of each group's share of the density, at its centre."""
        volume = self._root.diagonal(dim1=1, dim2=2).log().sum(1) + self.reals * math.log(2 * math.pi) / 2
        return self.log_share - volume

    def posteriors(self, rows: Tensor, copies: int = 1) -> Iterator[Posterior]:
        """In parts that are small enough to make `copies` of each row."""
        gaps, groups = rows[:, : self.reals].isnan(), len(self.log_share)
        counts = gaps.sum(1)
        for count in counts.unique().tolist():
            cost = max(groups * (self.reals + count**2 + 1), copies * (rows.shape[1] + count**2))
            for chosen in (counts == count).nonzero()[:, 0].split(max(1, _CHUNK_VALUES // cost)):
                places = gaps[chosen].nonzero()[:, 1].view(len(chosen), count)
                yield self._posterior(rows[chosen], chosen, places)

    def _posterior(self, rows: Tensor, chosen: Tensor, places: Tensor) -> Posterior:
        away = (rows[None, :, : self.reals] - self.centre[:, None]).nan_to_num_()
        pull = away @ self.precision
        log_joint = self._log_height - (away * pull).sum(2).T / 2
        log_joint += rows[:, self.reals :].nan_to_num() @ self.log_chance.T
        # The missing values have the precision's own block as their precision, so only that is factored.
        patterns, pattern = places[:1], places.new_zeros(len(places))
        if count := places.shape[1]:
            patterns, pattern = places.unique(dim=0, return_inverse=True)
        root = self.precision[:, patterns[:, :, None], patterns[:, None]].transpose(0, 1)
        mean = self.centre[:, places].transpose(0, 1)
        if count:
            root = torch.linalg.cholesky(root)
            pull = pull.transpose(0, 1).gather(2, places[:, None].expand_as(mean))
            shift = torch.cholesky_solve(pull[..., None], root[pattern])[..., 0]
            log_joint += ((pull * shift).sum(2) + count * math.log(2 * math.pi)) / 2
            log_joint -= root.diagonal(dim1=2, dim2=3).log().sum(2)[pattern]
            mean = mean - shift
        return Posterior(chosen, log_joint, places, mean, root, pattern)

    def log_joint(self, rows: Tensor) -> Tensor:
        """log p(group, what is observed), as (rows, groups)."""
        result = rows.new_empty(len(rows), len(self.log_share))
        for part in self.posteriors(rows):
            result[part.rows] = part.log_joint
        return result

    def log_density(self, rows: Tensor) -> Tensor:
        """Of what is observed in each row."""
        return self.log_joint(rows).logsumexp(1)

    def completed(self, rows: Tensor, part: Posterior, noise: "Noise") -> Tensor:
        """Exact draws of the gaps in these of the rows, as (rows, draws, units)."""
        ends = part.log_joint.softmax(1).cumsum(1)
        groups = torch.searchsorted(ends, noise.group.expand(len(ends), -1).contiguous())
        own, size = rows[part.rows], ends.shape[1]
        groups, full = groups.clamp_(max=size - 1), own.nan_to_num()[:, None].repeat(1, groups.shape[1], 1)
        if count := part.places.shape[1]:
            spread = torch.linalg.solve_triangular(part.root.mT, torch.eye(count).to(rows), upper=True)
            mean = part.mean.gather(1, groups[..., None].expand(-1, -1, count))
            spread = spread.flatten(0, 1).index_select(0, (part.pattern[:, None] * size + groups).flatten())
            values = mean + (spread.unflatten(0, groups.shape) * noise.real[..., None, :count]).sum(3)
            full.scatter_(2, part.places[:, None].expand_as(values), values)
        self._draw_categories(full, own.isnan(), groups, noise.category)
        return full

    def _draw_categories(self, full: Tensor, gaps: Tensor, groups: Tensor, chances: Tensor) -> None:
        """In place, for the (rows, draws, units) that are zero where the (rows, units) `gaps` are."""
        start, draws = self.reals, torch.arange(groups.shape[1])
        for column, log_chance in enumerate(self.log_chance.split(self.categories, 1)):
            if len(lacks := gaps[:, start].nonzero()):
                chance = chances[..., column].expand_as(groups)[lacks[:, 0]]
                ends = functional.embedding(groups[lacks[:, 0]], log_chance.exp().cumsum(1)[:, :-1])
                full[lacks, draws, start + (ends < chance[..., None]).sum(2)] = 1
            start += log_chance.shape[1]

    def given(self, row: Tensor) -> "Mixture":
        """The mixture over the real values that one row lacks, and over all the categories."""
        (part,) = self.posteriors(row[None])
        known = row[self.reals :]
        log_chance = torch.where(known.isnan(), self.log_chance, known.log())
        covariance = torch.cholesky_inverse(part.root[0])
        return Mixture(
            part.log_joint[0].log_softmax(0), part.mean[0], covariance, log_chance, self.categories
        )

    def sample(self, count: int, generator: Generator) -> Tensor:
        noise = Noise.fresh(self, (count, 1), generator)
        groups = torch.searchsorted(self.log_share.exp().cumsum(0)[:-1].contiguous(), noise.group)
        full = self.centre.new_zeros(count, 1, self.reals + sum(self.categories))
        for group in groups.unique().tolist():
            own = (groups[:, 0] == group).nonzero()[:, 0]
            full[own, :, : self.reals] = self.centre[group] + noise.real[own] @ self._root[group].T
        self._draw_categories(full, torch.tensor(True).expand_as(full[:, 0]), groups, noise.category)
        return full[:, 0]


@dataclass(frozen=True)
class Noise:
    """What `Mixture.completed` draws with: (rows, draws), or (1, draws) for the same noise in every row."""

    group: Tensor
    real: Tensor
    category: Tensor

    @classmethod
    def fresh(cls, mixture: Mixture, shape: tuple[int, int], generator: Generator) -> "Noise":
        return cls(
            torch.rand(shape, generator=generator, dtype=torch.float64),
            torch.randn(*shape, mixture.reals, generator=generator, dtype=torch.float64),
            torch.rand(*shape, len(mixture.categories), generator=generator, dtype=torch.float64),
        )

    @classmethod
    def even(cls, mixture: Mixture, draws: int, generator: Generator) -> "Noise":
        """The same for every row, and spread evenly in opposite pairs, for averages with little error."""

        def strata(columns: int) -> Tensor:
            order, side = torch.rand(2, 1, draws // 2, columns, generator=generator, dtype=torch.float32)
            half = (order.argsort(1).double() + 0.5) / draws
            half = torch.where(side < 0.5, half, 1 - half)
            return torch.cat([half, 1 - half], 1)

        group = ((torch.arange(draws // 2).double() + 0.5) / (draws // 2)).repeat(2)[None]
        return cls(group, torch.special.ndtri(strata(mixture.reals)), strata(len(mixture.categories)))
