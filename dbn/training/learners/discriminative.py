"""The classification RBM of Larochelle et al. (2012)."""

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch
from dbn.registry import register
from dbn.training.learners.base import Learner


@register
class Discriminative(Learner):
    """−log p(label | v), exactly."""

    name, needs_labels, takes_unlabelled = "discriminative", True, True

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        assert batch.target is not None
        standard = self.model.visible.standardize(batch.visible.nan_to_num())[:, : -self.role.classes]
        log_posterior = self.model.bipartite().label_scores(standard).log_softmax(1)
        cross_entropy = -(batch.target.nan_to_num() * log_posterior).sum(1)
        return cross_entropy + self._penalty(batch, log_posterior, generator)

    def _penalty(self, batch: Batch, log_posterior: Tensor, generator: Generator) -> Tensor | float:
        return 0.0


@register
class Hybrid(Discriminative):
    """It adds −log p(v, label) by CD, which unlabelled rows serve too."""

    name, reads = "hybrid", ("gibbs_steps", "generative_weight")

    def _penalty(self, batch: Batch, log_posterior: Tensor, generator: Generator) -> Tensor:
        rbm, model, labels = self.model, self.model.bipartite(), batch.visible[:, -self.role.classes :]
        with torch.no_grad():
            guessed = model.visible.blocks[-1][1].sample(log_posterior, generator)
            rows = torch.cat([batch.values, torch.where(labels.isnan(), guessed, labels)], 1)
            chains = model.like(rows).gibbs(rbm.visible.standardize(rows), self.gibbs_steps, generator)
        return self.settings.generative_weight * (rbm.free_energy(rows) - model.free_energy(chains))
