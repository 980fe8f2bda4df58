"""Contrastive divergence: Gibbs chains that start at each batch (Hinton 2002)."""

from torch import Generator, Tensor

from dbn.models import Bipartite
from dbn.registry import register
from dbn.samplers.base import Sampler, State


@register
class FromData(Sampler):
    """Grey data is compared with the means of the last reconstruction, as Hinton's guide has it.

    Against binary states the model would learn to tell grey from black and white, and little else.
    """

    name, is_persistent, reads = "cd", False, ("gibbs_steps", "sync_every")

    def step(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        visible = state["visible"]
        field = state["hidden_field"] if "hidden_field" in state else model.hidden_field(visible)
        if self.classes:
            field = self._relabelled(model, model.without_label(visible, field), generator)
        hidden = model.hidden.sample(field, generator)
        if sweeps := steps - self.is_grey:
            visible, hidden, means = model.gibbs_from_hidden(hidden, sweeps, generator)
        return (
            {"visible": model.visible_mean(hidden)}
            if self.is_grey
            else {"visible": visible, "hidden_mean": means}
        )

    def _relabelled(self, model: Bipartite, unlabelled: Tensor, generator: Generator) -> Tensor:
        """The hidden field after drawing each label afresh from p(label | the other visible units).

        Hidden units soon hold the label so firmly that a short chain never changes it, and nothing then
        sets the labels' free energies against each other. This step sums the hidden units out instead.
        """
        labels = model.visible.blocks[-1][1].sample(model.scores_from_field(unlabelled), generator)
        return unlabelled.addmm_(labels, model.weight[-self.classes :])
