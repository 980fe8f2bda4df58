"""Trains an unrolled stack to reconstruct its input."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch, Examples, TrainingData
from dbn.data.rows import Rows
from dbn.models import DBN
from dbn.models.autoencoder import Autoencoder
from dbn.training.callbacks import Monitor
from dbn.training.generative.greedy import START_ROWS
from dbn.training.loop import train
from dbn.training.networks.backpropagation import NetworkObjective
from dbn.training.plan import LoopSettings
from dbn.training.session import Session

_CURVE_ROWS = 2000


@dataclass(frozen=True)
class _Filled:
    """Batches whose target is the rows as observed, and whose values have their gaps filled."""

    examples: Examples
    filled: Rows | None

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, indices: Tensor) -> Batch:
        batch = self.examples.take(indices)
        return Batch(
            batch.values if self.filled is None else self.filled.take(indices), batch.values, batch.weight
        )


class _Reconstruction(NetworkObjective):
    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        field = self.model(batch.values, self.product)
        return -self.model.visible_units.like(batch.target).log_probability(batch.target, field)

    def figures(self, split: str, batch: Batch) -> dict[str, float]:
        units, field = self.model.visible_units.like(batch.target), self.model(batch.values)
        return {
            f"{split}_loss": -batch.mean(units.log_probability(batch.target, field)).item(),
            f"{split}_squared_error": batch.mean(
                (units.mean(field) - batch.target).square().nansum(1)
            ).item(),
        }


@torch.no_grad()
def train_autoencoder(dbn: DBN, data: TrainingData, settings: LoopSettings, session: Session) -> Autoencoder:
    """Minimise the visible units' negative log-probability of the observed cells. `dbn` is unchanged."""
    autoencoder = Autoencoder.unrolled(dbn, data.train.inputs.sample(START_ROWS))
    objective = _Reconstruction(autoencoder, may_round=not autoencoder.visible_units.is_real)
    splits = {
        split: _Filled(
            part, part.inputs.map(dbn.fill, part.inputs.width).cached() if part.inputs.has_gaps else None
        )
        for split, part in vars(data).items()
        if part
    }

    def measure() -> dict[str, float]:
        batches = {
            split: part.take(part.examples.inputs.subsample(_CURVE_ROWS)) for split, part in splits.items()
        }
        return {k: v for split, batch in batches.items() for k, v in objective.figures(split, batch).items()}

    rate = min(0.01, 0.05 / math.sqrt(dbn.widest))
    plan = settings.plan(data.train, updates=5000, adam_rate=rate, momentum_rate=0.001, prior=0)
    monitor = Monitor(measure, "valid_loss" if data.valid else None, higher_is_better=False)
    train("reconstruction", objective, splits["train"], plan, session, monitor)
    return autoencoder
