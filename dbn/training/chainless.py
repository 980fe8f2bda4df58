"""Learners that need no Markov chain: each is a loss on the free energy, differentiated by autograd."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from dbn.inference import exact_log_partition
from dbn.models import RBM
from dbn.randomness import normal_like
from dbn.training.learning import LayerSettings
from dbn.training.objective import LossObjective
from dbn.training.optimizer import Optimizer
from dbn.training.real_units import Deviation, keep_normalizable

_FLIPS_PER_UPDATE = 32
_NOISE_ROWS_PER_DATA_ROW = 4


class RBMLoss(LossObjective):
    def __init__(self, rbm: RBM, settings: LayerSettings) -> None:
        super().__init__(rbm)
        self.rbm, self.settings = rbm, settings
        self.deviation = Deviation(rbm.visible, settings.min_deviation) if rbm.visible.is_real else None
        self.settles_at = self.deviation.settles_at if self.deviation else 0.0

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        super().step(batch, optimizer, progress, generator)
        if self.deviation:
            self.deviation.limit()
            self.deviation.squeeze(progress)
        keep_normalizable(self.rbm)


class ExactLikelihood(RBMLoss):
    """The true gradient, with log Z summed over the smaller side."""

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        return self.rbm.free_energy(batch).mean() + exact_log_partition(self.rbm.bipartite(with_base=False))


class PseudoLikelihood(RBMLoss):
    """−log p(one unit | all the others), over a random few of the two-valued visible units."""

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        rbm, maths = self.rbm, self.rbm.bipartite(with_base=False)
        visible = maths.visible.to_states(batch, generator)
        chosen = torch.randperm(visible.shape[1], generator=generator, device=batch.device)[
            :_FLIPS_PER_UPDATE
        ]
        flip = sum(maths.visible.limits) - 2 * visible[:, chosen]
        field = maths.hidden_field(visible)[:, None]
        hidden = maths.hidden.log_normalizer
        gain = hidden(field + flip[:, :, None] * rbm.weight[chosen]).sum(-1) - hidden(field).sum(-1)
        return functional.softplus(gain + flip * rbm.visible_bias[chosen]).mean() * visible.shape[1]


class ScoreMatching(RBMLoss):
    """Hyvärinen's objective, with each column measured in its own deviations."""

    def _score(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """∂ log p / ∂ standard values, the hidden field and the hidden means."""
        maths, standard = self.rbm.bipartite(with_base=False), self.rbm.visible.standardize(values)
        field = maths.hidden_field(standard)
        means = maths.hidden.mean(field)
        return maths.visible_field(means) - standard, field, means

    def _stretch(self) -> Tensor:
        """Standard values per deviation of the data."""
        layer = self.rbm.visible
        return layer.variance.nan_to_num(1).sqrt() * (-layer.log_scale).exp()

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        score, field, means = self._score(batch)
        (variances,) = torch.autograd.grad(means.sum(), field, create_graph=True)
        curvature = variances @ self.rbm.weight.square().T - 1
        return ((score.square() / 2 + curvature) * self._stretch().square()).sum(1).mean()


class DenoisingScoreMatching(ScoreMatching):
    """Vincent's objective. It fits the data blurred by the noise, so the noise must be small."""

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        level, spread = self.settings.noise, self.rbm.visible.variance.nan_to_num(1).sqrt()
        # Each draw is used with both signs, which cancels most of the variance at small noise.
        noise = normal_like(batch, generator)
        noise, batch = torch.cat([noise, -noise]), batch.repeat(2, 1)
        score, _, _ = self._score(batch + level * spread * noise)
        return (score * self._stretch() + noise / level).square().sum(1).mean() / 2


class NoiseContrast(RBMLoss):
    """Tell the data from independent units with the same marginals (Gutmann and Hyvärinen 2010)."""

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        layer, count = self.rbm.visible, len(batch)
        with torch.no_grad():
            base = layer.base()
            assert base is not None
            units, field = layer.units.with_precision(base[1]), base[0]
            noise = units.sample(field.repeat(_NOISE_ROWS_PER_DATA_ROW * count, 1), generator)
            rows = torch.cat([layer.units.to_states(batch, generator), layer.restore(noise)])
            noise_density = units.log_probability(layer.standardize(rows), field) + layer.log_jacobian(rows)
        odds = -self.rbm.free_energy(rows) - noise_density
        odds = odds - _best_offset(odds.detach(), count)
        return (functional.softplus(-odds[:count]).sum() + functional.softplus(odds[count:]).sum()) / count


def _best_offset(odds: Tensor, data_rows: int) -> Tensor:
    """The constant, standing in for log Z, at which as many rows are called data as really are.

    Solving for it in each batch is far better conditioned than learning it.
    """
    low, high = odds.min() - 10, odds.max() + 10
    for _ in range(4):
        grid = torch.lerp(low, high, torch.linspace(0, 1, 17).to(odds))
        passed = ((odds - grid[:, None]).sigmoid().sum(1) > data_rows).sum().clamp(1, 16)
        low, high = grid[passed - 1], grid[passed]
    return (low + high) / 2
