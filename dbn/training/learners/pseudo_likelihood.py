"""−log p(one unit | all the others), over a random few of the two-valued visible units."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from dbn.data.batches import Batch
from dbn.registry import register
from dbn.training.learners.base import Learner

_FLIPS_PER_UPDATE = 32


@register
class PseudoLikelihood(Learner):
    name = "pseudo_likelihood"

    def objection(self) -> str | None:
        units = self.model.visible.units
        is_two_valued = len(units.values) == 2 and len(units.variables) == units.size
        return None if is_two_valued else f"it flips two-valued units, but the visible units are {units}"

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        model = self.model.bipartite()
        visible = model.visible.to_states(batch.visible, generator)
        order = torch.randperm(visible.shape[1], generator=generator, device=visible.device)
        chosen, hidden = order[:_FLIPS_PER_UPDATE], model.hidden.log_normalizer
        flipped = sum(model.visible.limits) - visible
        flip, field = (flipped - visible)[:, chosen], model.hidden_field(visible)[:, None]
        units = functional.one_hot(chosen, visible.shape[1]).to(visible)
        weights = model.coupling.up(units, torch.zeros_like(model.hidden_bias))
        gain = hidden(field + flip[:, :, None] * weights).sum(-1) - hidden(field).sum(-1)
        own = (model.visible.energy(visible) - model.visible.energy(flipped))[:, chosen]
        return functional.softplus(gain + own + flip * model.visible_bias[chosen]).mean(1) * visible.shape[1]
