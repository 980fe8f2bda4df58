"""Gibbs chains that go on from where the last update left them (Tieleman 2008)."""

from torch import Generator, Tensor

from dbn.models import Bipartite
from dbn.registry import register
from dbn.samplers.base import Sampler, State


@register
class Persistent(Sampler):
    name, reads = "pcd", ("gibbs_steps", "chains", "sync_every")

    def init(self, model: Bipartite, visible: Tensor, generator: Generator) -> State:
        return {"visible": visible, "hidden": model.hidden.sample(model.hidden_field(visible), generator)}

    def step(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        visible, hidden, means = model.gibbs_from_hidden(state["hidden"], steps, generator)
        return {"visible": visible, "hidden": hidden, "hidden_mean": means}
