"""The true gradient of the likelihood, with log Z summed over the smaller side."""

from torch import Generator, Tensor

from dbn.data.batches import Batch
from dbn.inference.density.exact import exact_log_partition
from dbn.registry import register
from dbn.training.learners.base import Learner

MAX_STATES = 2**16


@register
class ExactLikelihood(Learner):
    name, takes_lengths = "exact", False

    def objection(self) -> str | None:
        reason = f"it sums over one side in every update, and both have more than {MAX_STATES:,} states"
        for _, block in (block for units in self.model.layer_units for block in units.blocks):
            if not (block.values or block.is_real):
                reason = f"it sums over the states of one side, so define `values` for the {block.name} units"
        return reason if min(units.state_count for units in self.model.layer_units) > MAX_STATES else None

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        return self.model.free_energy(batch.visible) + exact_log_partition(self.model.bipartite())
