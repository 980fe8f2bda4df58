"""The classification RBM of Larochelle et al. (2012)."""

import torch
from torch import Generator, Tensor

from dbn.models import RBM
from dbn.training.chainless import RBMLoss
from dbn.training.learning import LayerSettings
from dbn.training.plan import scheduled


class Discriminative(RBMLoss):
    """−log p(label | v), exactly. `hybrid` adds −log p(v, label) by CD, which unlabelled rows serve too."""

    def __init__(self, rbm: RBM, settings: LayerSettings, classes: int) -> None:
        super().__init__(rbm, settings)
        self.classes = classes

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        rbm, maths = self.rbm, self.rbm.bipartite(with_base=False)
        features, labels = batch[:, : -self.classes], batch[:, -self.classes :]
        standard = rbm.visible.standardize(batch.nan_to_num())[:, : -self.classes]
        log_posterior = maths.label_scores(standard).log_softmax(1)
        loss = -(labels.nan_to_num() * log_posterior).sum(1).mean()
        if self.settings.method != "hybrid":
            return loss
        with torch.no_grad():
            guessed = maths.visible.blocks[-1][1].sample(log_posterior, generator)
            rows = torch.cat([features, torch.where(labels.isnan(), guessed, labels)], 1)
            steps = scheduled(self.settings.gibbs_steps, progress)
            chains = maths.gibbs(rbm.visible.standardize(rows), steps, generator)
        contrast = rbm.free_energy(rows).mean() - maths.free_energy(chains).mean()
        return loss + self.settings.generative_weight * contrast
