"""Trains an unrolled stack to reconstruct its input."""

import math

import torch
from torch import Generator, Tensor

from dbn.data.rows import Rows
from dbn.models import DBN
from dbn.models.autoencoder import Autoencoder
from dbn.models.network import Product, plain_product
from dbn.training.backpropagation import NetworkObjective
from dbn.training.examples import Study
from dbn.training.greedy import START_ROWS
from dbn.training.loop import Monitor, train
from dbn.training.plan import LoopSettings
from dbn.training.session import Session

_CURVE_ROWS = 2000


class AutoencoderSettings(LoopSettings):
    """The `autoencoder` stage has the loop's settings alone."""


class _Reconstruction(NetworkObjective):
    """A batch is the rows as observed; if they have gaps, the filled rows stand on their right."""

    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__(autoencoder, may_round=not autoencoder.visible_units.is_real)
        self.units = autoencoder.visible_units

    def _observed_and_field(self, batch: Tensor, product: Product = plain_product) -> tuple[Tensor, Tensor]:
        return batch[:, : self.units.size], self.model(batch[:, -self.units.size :], product)

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        observed, field = self._observed_and_field(batch, self.product)
        return -self.units.like(observed).log_probability(observed, field).mean()

    def figures(self, split: str, rows: Rows) -> dict[str, float]:
        observed, field = self._observed_and_field(rows.spread(_CURVE_ROWS))
        units = self.units.like(observed)
        return {
            f"{split}_loss": -units.log_probability(observed, field).mean().item(),
            f"{split}_squared_error": (units.mean(field) - observed).square().nansum(1).mean().item(),
        }


@torch.no_grad()
def train_autoencoder(dbn: DBN, study: Study, settings: AutoencoderSettings, session: Session) -> Autoencoder:
    """Minimise the visible units' negative log-probability of the observed cells. `dbn` is unchanged."""

    def with_filled(rows: Rows) -> Rows:
        return rows.beside(rows.map(dbn.fill, rows.width).cached()) if rows.has_gaps else rows

    autoencoder = Autoencoder.unrolled(dbn, study.train.inputs.spread(START_ROWS))
    objective = _Reconstruction(autoencoder)
    splits = {"train": with_filled(study.train.inputs)}
    if study.valid:
        splits["valid"] = with_filled(study.valid.inputs)

    def measure() -> dict[str, float]:
        return {k: v for split, rows in splits.items() for k, v in objective.figures(split, rows).items()}

    widest = max(units.size for units in dbn.layer_units)
    plan = settings.plan(
        len(study.train), updates=5000, adam_rate=min(0.01, 0.05 / math.sqrt(widest)), momentum_rate=0.001
    )
    monitor = Monitor(measure, "valid_loss" if study.valid else None, higher_is_better=False)
    train("reconstruction", objective, splits["train"], plan, session, monitor)
    return autoencoder
