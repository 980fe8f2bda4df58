"""Hyvärinen's objective and its denoising form, with each column measured in its own deviations."""

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch
from dbn.randomness import normal_like
from dbn.registry import register
from dbn.training.learners.base import Learner


@register
class ScoreMatching(Learner):
    name = "score_matching"

    def objection(self) -> str | None:
        visible, hidden = self.model.layer_units
        if any(block.name != "gaussian" for _, block in visible.blocks):
            return f"it needs gaussian visible units, but they are {visible}"
        if self.name == "score_matching" and self.model.geometry:
            return "it needs dense weights; use denoising"
        if self.name == "score_matching" and len(hidden.variables) < hidden.size:
            return "it needs hidden units that are independent of each other; use denoising"
        return None

    def _score(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """∂ log p / ∂ standard values, the hidden field and the hidden means."""
        model, standard = self.model.bipartite(), self.model.visible.standardize(values)
        field = model.hidden_field(standard)
        means = model.hidden.mean(field)
        return model.visible_field(means) - standard, field, means

    def _stretch(self) -> Tensor:
        """Standard values per deviation of the data."""
        layer = self.model.visible
        return layer.variance.nan_to_num(1).sqrt() * (-layer.log_deviation).exp()

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        with torch.enable_grad():
            score, field, means = self._score(batch.visible)
            (variances,) = torch.autograd.grad(means.sum(), field, create_graph=True)
        curvature = variances @ self.model.bipartite().weight.square().T - 1
        return ((score.square() / 2 + curvature) * self._stretch().square()).sum(1)


@register
class DenoisingScoreMatching(ScoreMatching):
    """Vincent's objective. It fits the data blurred by the noise, so the noise must be small."""

    name, reads = "denoising", ("noise",)

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        level, spread = self.settings.noise, self.model.visible.variance.nan_to_num(1).sqrt()
        # Each draw is used with both signs, which cancels most of the variance at small noise.
        noise = normal_like(batch.visible, generator)
        noise, rows = torch.cat([noise, -noise]), batch.visible.repeat(2, 1)
        score, _, _ = self._score(rows + level * spread * noise)
        return (score * self._stretch() + noise / level).square().sum(1).view(2, -1).mean(0) / 2
