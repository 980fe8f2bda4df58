"""Tell the data from independent units with the same marginals (Gutmann and Hyvärinen 2010)."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from dbn.data.batches import Batch
from dbn.registry import register
from dbn.training.learners.base import Learner

_NOISE_ROWS_PER_DATA_ROW = 4


@register
class NoiseContrast(Learner):
    name, takes_lengths = "nce", False

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        layer, count = self.model.visible, len(batch.values)
        with torch.no_grad():
            field, precision = layer.base()
            units = layer.units.with_precision(precision)
            noise = units.sample(field.repeat(_NOISE_ROWS_PER_DATA_ROW * count, 1), generator)
            rows = torch.cat([layer.units.to_states(batch.visible, generator), layer.restore(noise)])
            noise_density = units.log_probability(layer.standardize(rows), field) + layer.log_jacobian(rows)
        # The first line is the data, and each other line one row of noise for each of its rows.
        odds = (-self.model.free_energy(rows) - noise_density).view(-1, count)
        odds = odds - _best_offset(odds.detach(), batch)
        return functional.softplus(-odds[0]) + functional.softplus(odds[1:]).sum(0)


def _best_offset(odds: Tensor, batch: Batch) -> Tensor:
    """The constant, standing in for log Z, at which as many rows are called data as really are.

    Solving for it in each batch is far better conditioned than learning it.
    """
    low, high = odds.min() - 10, odds.max() + 10
    for _ in range(4):
        grid = torch.lerp(low, high, torch.linspace(0, 1, 17).to(odds))
        passed = (batch.mean((odds[:, :, None] - grid).sigmoid().sum(0)) > 1).sum().clamp(1, 16)
        low, high = grid[passed - 1], grid[passed]
    return (low + high) / 2
