"""Trains an unrolled stack to reconstruct its input."""

import math

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch, TrainingData
from dbn.data.rows import Rows
from dbn.models import DBN
from dbn.models.autoencoder import Autoencoder
from dbn.training.callbacks import Monitor
from dbn.training.loop import train
from dbn.training.networks.backpropagation import NetworkObjective
from dbn.training.plan import START_ROWS, LoopSettings
from dbn.training.session import Session

_CURVE_ROWS = 2000


class _Reconstruction(NetworkObjective):
    """A batch holds the rows as observed. If they have gaps, the filled rows stand on their right."""

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        units = self.model.visible_units
        observed, filled = batch.values[:, : units.size], batch.values[:, -units.size :]
        return -units.like(observed).log_probability(observed, self.model(filled, self.product))

    def figures(self, batch: Batch) -> dict[str, Tensor]:
        size = self.model.visible_units.size
        observed, field = batch.values[:, :size], self.model(batch.values[:, -size:])
        units = self.model.visible_units.like(observed)
        squares = (units.mean(field) - observed).square()
        return {"loss": -units.log_probability(observed, field), "squared_error": squares.nansum(1)}


@torch.no_grad()
def train_autoencoder(dbn: DBN, data: TrainingData, settings: LoopSettings, session: Session) -> Autoencoder:
    """Minimise the visible units' negative log-probability of the observed cells. `dbn` is unchanged."""

    def with_filled(rows: Rows) -> Rows:
        both = rows.map(lambda seen: torch.cat([seen, dbn.fill(seen)], 1), 2 * rows.width, has_gaps=True)
        return both.cached(is_costly=True) if rows.has_gaps else rows

    autoencoder = Autoencoder.unrolled(dbn, data.train.inputs.sample(START_ROWS))
    objective = _Reconstruction(autoencoder, may_round=not autoencoder.visible_units.is_real)
    data = data.map_inputs(with_filled)

    def measure() -> dict[str, float]:
        return objective.measure({split: own.sample(_CURVE_ROWS) for split, own in data.splits.items()})

    rate = min(0.01, 0.05 / math.sqrt(dbn.widest))
    plan = settings.plan(data.train, updates=5000, adam_rate=rate, momentum_rate=0.001, prior=0)
    monitor = Monitor(measure, "valid_loss" if data.valid else None, higher_is_better=False)
    train("reconstruction", objective, data.train, plan, session, monitor)
    return autoencoder
