"""The true gradient of the likelihood, with log Z summed over the smaller side."""

from torch import Generator, Tensor

from dbn.data.batches import Batch
from dbn.inference.exact import exact_log_partition
from dbn.registry import register
from dbn.training.learners.base import LENGTHS, Learner

MAX_STATES = 2**16


@register
class ExactLikelihood(Learner):
    name = "exact"

    def objection(self) -> str | None:
        if min(units.state_count for units in self.model.layer_units) > MAX_STATES:
            return f"it sums over one side in every update, and both have more than {MAX_STATES:,} states"
        return LENGTHS if self.model.visible.units.has_lengths else None

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        return self.model.free_energy(batch.visible) + exact_log_partition(self.model.bipartite())
