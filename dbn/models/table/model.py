"""The table model: a mixture as the visible layer, under binary hidden units that add what it misses."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from dbn.models.stored import Stored
from dbn.models.table.columns import ColumnMaps
from dbn.models.table.marginals import Marginals
from dbn.models.table.mixture import TENSORS, Mixture, Noise, Posterior
from dbn.randomness import seeded
from dbn.registry import register

_MEAN_DRAWS, _SCORE_DRAWS = 256, 32
_PROPOSALS, _MOST_PROPOSALS = 16, 256
_CHUNK_VALUES, _HIDDEN_VALUES = 2**23, 2**17


class HiddenUnits(nn.Module):
    """log of the factor by which binary hidden units, summed out, multiply the mixture's density."""

    centre: Tensor

    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.size = hidden
        self.weight = nn.Parameter(torch.zeros(visible, hidden, dtype=torch.float32))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden, dtype=torch.float32))
        self.visible_bias = nn.Parameter(torch.zeros(visible, dtype=torch.float32))
        self.offset = nn.Parameter(torch.zeros(1, dtype=torch.float32))
        self.register_buffer("centre", torch.zeros(visible, dtype=torch.float32))

    @property
    def slope(self) -> Tensor:
        """Each unit is measured from its tangent at the centre, so that small weights change nothing."""
        return self.visible_bias - self.weight @ self.hidden_bias.sigmoid()

    def forward(self, rows: Tensor) -> Tensor:
        weight, bias, away = self.weight.to(rows), self.hidden_bias.to(rows), rows - self.centre
        bends = functional.softplus(away @ weight + bias) - functional.softplus(bias)
        return away @ self.slope.to(rows) + bends.sum(-1) + self.offset

    @torch.no_grad()
    def of_many(self, rows: Tensor) -> Tensor:
        """`forward` of float64 rows, in blocks that stay in the cache, and with one logarithm a row."""
        weight, slope, centre = self.weight.double(), self.slope.double(), self.centre.double()
        flat, bias = rows.flatten(0, -2), self.hidden_bias.double()
        start, products = (centre @ weight - bias)[:, None], flat.new_empty(len(flat))
        most = max(1, _HIDDEN_VALUES // max(1, self.size))
        for part, product in zip(flat.split(most), products.split(most), strict=True):
            torch.prod(torch.addmm(start, weight.T, part.T, alpha=-1).sigmoid_(), 0, out=product)
        level = self.offset - centre @ slope - functional.softplus(bias).sum()
        result = flat @ slope + level - products.log()
        if (is_far := products < 1e-300).any():
            result[is_far] = self(flat[is_far])
        return result.view(rows.shape[:-1])


@register
class TableModel(Stored):
    """p(v) ∝ mixture(v) · exp(a·v) · Πⱼ (1 + exp(bⱼ + v·Wⱼ)), over the mapped columns v. It stays on the CPU.

    The mixture has exact conditionals and draws, so the hidden units only reweigh those and no chain has to
    cross between groups. Its methods take and give tables as `ColumnMaps` describes them.
    """

    name = "table"
    centre: Tensor
    log_partition: Tensor
    """With its standard error."""
    unevenness: Tensor
    """How many of the mixture's draws are worth one of the model's."""

    def __init__(self, levels: Sequence[int], groups: int, hidden: int, target: Any = None) -> None:
        super().__init__()
        self.target = target
        """Plain data about the last columns, if they are a run's target."""
        self.columns = ColumnMaps(levels)
        reals, one_hot = len(self.columns.real), sum(levels)
        self.marginals, self.hidden = Marginals(reals), HiddenUnits(reals + one_hot, hidden)
        for name, shape in zip(TENSORS, [(), (reals,), (reals, reals), (one_hot,)], strict=True):
            self.register_buffer(name, torch.zeros(groups, *shape, dtype=torch.float64))
        self.register_buffer("log_partition", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("unevenness", torch.ones((), dtype=torch.float64))

    def spec(self) -> dict[str, Any]:
        sizes = {"groups": len(self.centre), "hidden": self.hidden.size}
        return sizes | {"levels": self.columns.levels, "target": self.target}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "TableModel":
        return cls(spec["levels"], spec["groups"], spec["hidden"], spec["target"])

    @property
    def mixture(self) -> Mixture:
        return Mixture(
            **{name: self.get_buffer(name) for name in TENSORS}, categories=self.columns.categories
        )

    @property
    def _proposals(self) -> int:
        """Draws from the mixture for each one that is kept."""
        return min(int(_PROPOSALS * self.unevenness), _MOST_PROPOSALS) if self.hidden.size else 1

    def _chunks(self, table: Tensor) -> Sequence[Tensor]:
        widest = max(len(self.hidden.centre), self.hidden.size, len(self.centre))
        return table.split(max(1, _CHUNK_VALUES // widest))

    def _completions(self, rows: Tensor, draws: int) -> Iterator[tuple[Posterior, Tensor, Tensor]]:
        """For some rows at a time: their posterior under the mixture, draws of their gaps, and the
        log-weight of each draw. All rows share their noise, so none depends on the others."""
        mixture = self.mixture
        noise = Noise.even(mixture, draws, seeded(0, "completions"))
        for part in mixture.posteriors(rows, draws):
            full = mixture.completed(rows, part, noise)
            yield part, full, self.hidden.of_many(full)

    @torch.no_grad()
    def log_density(self, table: Tensor) -> Tensor:
        """Of the observed cells of each row, in the original units."""
        return torch.cat([self._log_density(part) for part in self._chunks(table)])

    def _log_density(self, table: Tensor) -> Tensor:
        rows = self.columns.encode(table)
        is_drawn = rows.isnan().any(1) & bool(self.hidden.size)
        result, places = self.columns.log_jacobian(table) - self.log_partition[0], is_drawn.nonzero()[:, 0]
        plain = rows[~is_drawn]
        result[~is_drawn] += self.mixture.log_density(plain) + self.hidden(plain.nan_to_num())
        for part, _, log_weights in self._completions(rows[places], _SCORE_DRAWS):
            gain = log_weights.logsumexp(1) - math.log(_SCORE_DRAWS)
            result[places[part.rows]] += part.log_joint.logsumexp(1) + gain
        return result

    @torch.no_grad()
    def expected(self, table: Tensor) -> Tensor:
        """The table with each gap filled by its conditional mean, or its likeliest category."""
        return torch.cat([self._expected(part) for part in self._chunks(table)])

    def _expected(self, table: Tensor) -> Tensor:
        columns, result, places = self.columns, table.clone(), table.isnan().any(1).nonzero()[:, 0]
        reals, (low, high) = len(columns.real), self.marginals.limits.T
        for part, full, log_weights in self._completions(columns.encode(table[places]), _MEAN_DRAWS):
            shares, own = log_weights.softmax(1)[:, None], part.places[:, None]
            draws = full.gather(2, own.expand(-1, _MEAN_DRAWS, -1))
            # The far tail of a bent column would swamp the mean, so draws keep to the values that were seen.
            middle = full[:, :1, :reals].scatter(2, own, draws.mean(1, keepdim=True))
            middle = self.marginals.bounded(columns.numbers(middle))
            limits = middle.minimum(low).gather(2, own), middle.maximum(high).gather(2, own)
            numbers = middle.scatter(2, own, shares @ columns.numbers(draws, own).clamp(*limits))
            result[places[part.rows]] = columns.decode(numbers[:, 0], (shares @ full)[:, 0, reals:])
        return table.where(~table.isnan(), result)

    @torch.no_grad()
    def drawn(self, table: Tensor, generator: Generator) -> Tensor:
        """The table with the gaps of each row filled by one draw."""
        return torch.cat([self._drawn(part, generator) for part in self._chunks(table)])

    def _drawn(self, table: Tensor, generator: Generator) -> Tensor:
        mixture, rows, count = self.mixture, self.columns.encode(table), self._proposals
        for part in mixture.posteriors(rows, count):
            full = mixture.completed(rows, part, Noise.fresh(mixture, (len(part.rows), count), generator))
            picks = torch.multinomial(self.hidden.of_many(full).softmax(1), 1, generator=generator)[:, 0]
            rows[part.rows] = full[torch.arange(len(full)), picks]
        return table.where(~table.isnan(), self._as_seen(rows))

    @torch.no_grad()
    def sample_rows(self, count: int, row: Tensor, generator: Generator) -> Tensor:
        """`count` draws of the gaps in one mapped row."""
        mixture, reals = self.mixture.given(row), len(self.columns.real)
        is_free, spare = row.isnan() | (torch.arange(len(row)) >= reals), self._proposals
        most = max(1, _CHUNK_VALUES // (spare * max(len(row), self.hidden.size)))
        parts = [row.new_empty(0, len(row))]
        for size in [min(most, count - start) for start in range(0, count, most)]:
            # A few rows get more proposals each, since only a large pool shows the weights' true spread.
            pool = row.repeat(max(size, 30 * bool(self.hidden.size)) * spare, 1)
            pool[:, is_free] = mixture.sample(len(pool), generator)
            chances = self.hidden(pool.float()).double().softmax(0).clamp(min=1e-300)
            picks = torch.multinomial(chances, size, generator=generator)
            parts.append(pool[picks[torch.randperm(size, generator=generator)]])
        return torch.cat(parts)

    def sample(self, count: int, given: Tensor, generator: Generator) -> Tensor:
        """`count` rows with the cells of `given`, a row that is NaN in every free column."""
        rows = self.sample_rows(count, self.columns.encode(given[None])[0], generator)
        return given.where(~given.isnan(), self._as_seen(rows))

    def _as_seen(self, rows: Tensor) -> Tensor:
        columns, reals = self.columns, len(self.columns.real)
        return columns.decode(self.marginals(columns.numbers(rows[:, :reals])), rows[:, reals:])
