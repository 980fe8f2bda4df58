"""The losses of a temporal model, and its batches."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from dbn.data.batches import Batch
from dbn.inference.temporal.likelihood import completed
from dbn.models.temporal import Step, Temporal, Timeline
from dbn.models.temporal.step import all_states, hidden_weights
from dbn.training.objective import Objective
from dbn.training.plan import StepSchedule, scheduled

_STRETCH, _LEAD = 32, 32
_GAP_SWEEPS = 5


@dataclass(frozen=True)
class Stretches:
    """Runs of neighbouring steps. A batch holds some whole runs, and its context says where they lie."""

    timeline: Timeline
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, timeline: Timeline, steps: Tensor, is_recurrent: bool) -> "Stretches":
        """Only a recurrent network needs runs of more than one step."""
        is_start = (steps.diff(prepend=steps[:1] - 2) > 1) | (
            timeline.age[steps] % (_STRETCH if is_recurrent else 1) == 0
        )
        firsts = is_start.nonzero()[:, 0]
        return cls(timeline, steps[firsts], firsts.diff(append=firsts.new_tensor([len(steps)])))

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, indices: Tensor) -> Batch:
        timeline, starts, lengths = self.timeline, self.starts[indices], self.lengths[indices]
        # The network first reads some earlier steps, which are not scored.
        leads = timeline.age[starts].clamp(max=_LEAD if timeline.memory.shape[1] else 0)
        counts = torch.arange(int((leads + lengths).max()), device=starts.device)
        places = ((starts - leads)[:, None] + counts).clamp(max=len(timeline) - 1)
        is_scored = (counts >= leads[:, None]) & (counts < (leads + lengths)[:, None])
        return Batch(
            timeline.values[places[is_scored]],
            context=(timeline, places, is_scored),
            has_gaps=timeline.has_gaps,
        )


def law_of(model: Temporal, batch: Batch, depth: int, dropout: tuple[float, Generator] | None = None) -> Step:
    timeline, places, is_scored = batch.context
    memory = None
    if model.recurrent and depth:
        read = timeline.context(places.flatten(), 1)
        memory = model.remembered(
            *(own.view(*places.shape, own.shape[-1]) for own in (read.lags, read.calendar))
        )[is_scored]
    return model.given(timeline.context(places[is_scored], model.past, memory), depth, dropout)


class Errors(Objective):
    """The scale and the tails of each column's errors, as if the columns were independent."""

    def __init__(self, whole: Temporal) -> None:
        super().__init__(whole.volatility)
        self.whole = whole

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        standard, jacobian = law_of(self.whole, batch, 0).standard(batch.values)
        return standard[:, : self.whole.real].nan_to_num().square().sum(1) / 2 - jacobian


class Conditional(Objective):
    """One RBM of the stack, with what shifts its biases. A small one gets its exact gradient."""

    def __init__(self, whole: Temporal, depth: int, sweeps: StepSchedule, dropout: float) -> None:
        network = [whole.network] * (depth == 1 and whole.recurrent > 0)
        super().__init__(nn.ModuleList([whole.rbms[depth - 1], whole.shifts[depth - 1], *network]))
        self.whole, self.depth, self.sweeps, self.dropout = whole, depth, sweeps, dropout

    @torch.no_grad()
    def inputs(self, step: Step, batch: Batch, generator: Generator) -> Tensor:
        """The states of this RBM's visible layer."""
        rows = batch.values
        visible = step.visible(
            completed(step, rows, _GAP_SWEEPS, generator) if batch.has_gaps else step.standard(rows)[0]
        )
        for layer in step.layers[:-1]:
            visible = layer.hidden.sample(layer.hidden_field(visible), generator)
        return visible

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        step = law_of(self.whole, batch, self.depth, (self.dropout, generator))
        top, visible = step.layers[-1], self.inputs(step, batch, generator)
        if (states := all_states(top)) is not None:
            return top.free_energy(visible) + hidden_weights(
                top, states, step.real * (self.depth == 1)
            ).logsumexp(1)
        timeline, places, is_scored = batch.context
        if "visible" not in self.chains:
            self.chains["visible"] = visible.new_full((len(timeline), visible.shape[1]), torch.nan)
        # Each step keeps a chain of its own from one epoch to the next, since each has a model of its own.
        kept = self.chains["visible"][places[is_scored]]
        start = torch.where(kept.isnan(), visible, kept)
        chains = top.detached().gibbs(start, scheduled(self.sweeps, self.progress), generator)
        self.chains["visible"][places[is_scored]] = chains
        return top.free_energy(visible) - top.free_energy(chains)
