"""From a table of numbers and codes to its trained model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from dbn.data.batches import Batch, Examples
from dbn.data.rows import Rows
from dbn.models.table import TableModel
from dbn.models.table.columns import ColumnMaps
from dbn.models.table.mixture import TENSORS, Mixture, Noise
from dbn.models.table.model import HiddenUnits
from dbn.randomness import subsample
from dbn.training.callbacks import Monitor
from dbn.training.loop import train
from dbn.training.objective import Objective
from dbn.training.plan import LoopSettings, or_auto
from dbn.training.session import Session
from dbn.training.table.groups import Cells
from dbn.training.table.selection import best_mixture
from dbn.training.table.shapes import cells_of, fit_maps

MOST_REALS, MOST_UNITS = 300, 2000
"""Full covariances cost the cube of the first. Wider tables are left to the stack."""
_MOST_ROWS, _MOST_VALUES, _SHAPE_ROWS = 40_000, 2**23, 2000
_ROUNDS = 20
_HIDDEN, _ROWS_FOR_HIDDEN = 128, 500
_NOISE_ROWS, _COMPLETIONS = 4, 4
_MARGINAL_DRAWS = 10_000


def most_rows(levels: Sequence[int]) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // sum(max(1, count) for count in levels))


class _Contrast(Objective):
    """Tells rows from the mixture's draws by noise-contrastive estimation.

    The odds are the hidden units' factor. A batch holds a few completions of each row side by side,
    which count by their current odds.
    """

    def __init__(self, hidden: HiddenUnits, pool: Tensor) -> None:
        super().__init__(hidden)
        self.pool = pool

    def _odds(self, rows: Tensor) -> Tensor:
        return self.model(rows.unflatten(1, (-1, self.pool.shape[1]))) - math.log(_NOISE_ROWS)

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        picks = torch.randint(len(self.pool), (len(batch.values), _NOISE_ROWS), generator=generator)
        ours, theirs = self._odds(batch.values), self._odds(self.pool[picks].flatten(1))
        return (ours.detach().softmax(1) * functional.softplus(-ours)).sum(1) + functional.softplus(
            theirs
        ).sum(1)

    def log_partition(self) -> Tensor:
        """With its standard error."""
        log_weights = self.model(self.pool).double()
        error = log_weights.softmax(0).std() * math.sqrt(len(log_weights))
        return torch.stack([log_weights.logsumexp(0) - math.log(len(log_weights)), error])

    def gains(self, batch: Batch) -> Tensor:
        """How many nats likelier each row is than under the mixture alone."""
        odds = self._odds(batch.values) + math.log(_NOISE_ROWS)
        return odds.logsumexp(1) - math.log(odds.shape[1]) - self.log_partition()[0]


def _completed(mixture: Mixture, cells: Cells, generator: Generator) -> Tensor:
    count = _COMPLETIONS if cells.rows.isnan().any() else 1
    full = torch.empty(len(cells.rows), count, cells.rows.shape[1], dtype=torch.float32)
    for part in mixture.posteriors(cells.rows, count):
        noise = Noise.fresh(mixture, (len(part.rows), count), generator)
        full[part.rows] = mixture.completed(cells.rows, part, noise).float()
    return full.flatten(1)


def _train_hidden(model: TableModel, cells: Cells, settings: LoopSettings, session: Session) -> None:
    """The hidden units stay only if rows that they did not learn from become likelier."""
    mixture, generator, width = (
        model.mixture,
        session.shared_generator("table", "hidden"),
        cells.rows.shape[1],
    )
    hidden, size = HiddenUnits(width, _HIDDEN), min(50_000, 2 * _MOST_VALUES // width)
    objective = _Contrast(hidden, mixture.sample(size, generator).float())
    hidden.centre.copy_(objective.pool.mean(0))
    hidden.weight.normal_(std=0.3 / math.sqrt(len(model.columns.levels)), generator=generator)
    rows, order = _completed(mixture, cells, generator), torch.randperm(len(cells.rows), generator=generator)
    held, learned = (
        Examples(Rows.of(rows[part]), weights=cells.weights[part].float())
        for part in order.tensor_split([min(len(order) // 7, 2000)])
    )
    batch, monitored = held.sample(len(held)), replace(session, curve_points=min(session.curve_points, 10))
    plan = settings.plan(learned, updates=1500, adam_rate=0.01, momentum_rate=0.01, prior=2)
    monitor = Monitor(lambda: {"valid_gain": float(batch.mean(objective.gains(batch)))})
    train("table", objective, learned, plan, monitored, monitor)
    gains = objective.gains(batch)
    if batch.mean(gains) > gains.std() / math.sqrt(len(gains)):
        # A fresh pool, since training has fitted the first one a little.
        model.hidden, objective.pool = hidden, mixture.sample(size, generator).float()
        model.log_partition.copy_(objective.log_partition())


@torch.no_grad()
def fit_table(
    table: Tensor, levels: Sequence[int], weights: Tensor, epochs: int | str, session: Session
) -> TableModel:
    """A given number of `epochs` caps every search, so that a quick trial stays quick."""
    session = replace(session, device=torch.device("cpu"))
    generator, maps, rounds = session.shared_generator("table"), ColumnMaps(levels), or_auto(epochs, _ROUNDS)
    fit_maps(maps, table[subsample(len(table), _SHAPE_ROWS)], min(rounds, _ROUNDS // 2), generator)
    cells = cells_of(maps, table, weights / weights.mean())
    mixture = best_mixture(cells, min(rounds, _ROUNDS), generator)
    model = TableModel(levels, len(mixture.centre), 0)
    model.columns = maps
    for name in TENSORS:
        model.get_buffer(name).copy_(getattr(mixture, name))
    if len(table) >= _ROWS_FOR_HIDDEN:
        short: Any = epochs if isinstance(epochs, int) and epochs < _ROUNDS else "auto"
        _train_hidden(model, cells, LoopSettings(epochs=short), session)
    draws = model.sample_rows(_MARGINAL_DRAWS, torch.full_like(cells.rows[0], math.nan), generator)
    model.marginals.fit(table[:, maps.real], weights, maps.numbers(draws[:, : len(maps.real)]))
    return model
