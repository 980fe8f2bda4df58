"""Stacked tempering (Fernandez-de-Cossio-Diaz et al. 2024): ever smaller RBMs stand in for hotter replicas.

Each RBM of the stack models the hidden states of the one below, and trades states with it. The top one is
small enough to be drawn from exactly. The stack only proposes, so a poor one is slow but not wrong.
"""

from itertools import pairwise

import torch
from torch import Generator, Tensor

from dbn.couplings import Dense
from dbn.errors import DBNError
from dbn.models import Bipartite
from dbn.randomness import normal_like, uniform_like
from dbn.registry import register
from dbn.samplers.base import Sampler, State
from dbn.samplers.population import MOST_LISTED_UNITS, as_mixture
from dbn.units import Bernoulli

_NARROWING = 6
_FIRST_UPDATES, _FIRST_RATE = 300, 2.0
_RATE = 0.5
"""While the model trains. A faster stack swings between the modes, and drags the chains along."""
_MOST_ANCHORS = 200


def _sizes(model: Bipartite) -> list[int]:
    sizes = [model.hidden.size]
    while len(sizes) == 1 or sizes[-1] > MOST_LISTED_UNITS:
        sizes.append(max(sizes[-1] // _NARROWING, min(sizes[-1], MOST_LISTED_UNITS)))
    return sizes


def _stack(model: Bipartite, state: State) -> list[Bipartite]:
    """The RBMs above `model`, which share their parameters with `state`."""
    stack = []
    for level, (lower, upper) in enumerate(pairwise(_sizes(model))):
        weight, below, above = (state[f"{name}{level}"] for name in ("weight", "lower_bias", "upper_bias"))
        stack.append(Bipartite(Bernoulli(lower), Bernoulli(upper), Dense(weight), below, above))
    return stack


def _up(model: Bipartite, visible: Tensor, generator: Generator) -> Tensor:
    return model.hidden.sample(model.hidden_field(visible), generator)


def _offered(
    model: Bipartite, level: int, stack: list[Bipartite], state: State, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Give `model` the chance to trade its hidden states for the visible ones of `stack[level]`."""
    above, own = stack[level], _up(model, state[f"chains{level - 1}" if level else "visible"], generator)
    if level == len(stack) - 1:
        log_weights, fields = as_mixture(above)
        picked = torch.multinomial(log_weights.softmax(0), len(own), replacement=True, generator=generator)
        state[f"chains{level}"] = above.visible.sample(fields[picked], generator)
    else:
        state[f"chains{level}"], _ = _offered(above, level + 1, stack, state, generator)
    both = torch.cat([own, theirs := state[f"chains{level}"]])
    ours, offered = (above.free_energy(both) - model.swapped().free_energy(both)).chunk(2)
    chance = (offered - ours).clamp(max=0).exp().nan_to_num()
    swaps = (uniform_like(chance, generator) < chance)[:, None]
    state[f"chains{level}"] = torch.where(swaps, own, theirs)
    return model.visible.sample(model.visible_field(torch.where(swaps, theirs, own)), generator), chance


def _learn(model: Bipartite, state: State, speed: float, generator: Generator) -> None:
    """One centred step for each RBM. It learns from the rows that the chains began at, and so forgets no
    mode that they leave."""
    rows, stack = state["anchors"], _stack(model, state)
    state["visible"], _ = _offered(model, 0, stack, state, generator)
    for level, (below, rbm) in enumerate(pairwise([model, *stack])):
        rows, chains = _up(below, rows, generator), state[f"chains{level}"]
        means, dreams = rbm.hidden_mean(rows), rbm.hidden_mean(chains)
        lower, upper, rate = rows.mean(0), means.mean(0), speed / rbm.visible.size**0.5
        step = (rows - lower).T @ (means - upper) / len(rows)
        step = rate * (step - (chains - lower).T @ (dreams - upper) / len(chains))
        state[f"weight{level}"] = rbm.weight + step
        state[f"lower_bias{level}"] = rbm.visible_bias + rate * (lower - chains.mean(0)) - step @ upper
        state[f"upper_bias{level}"] = rbm.hidden_bias + rate * (upper - dreams.mean(0)) - lower @ step


@register
class Stacked(Sampler):
    """The stack learns only when the model has changed, so for a fixed model the chains are exact."""

    name, reads = "stacked", ("gibbs_steps", "chains")

    def init(self, model: Bipartite, visible: Tensor, generator: Generator) -> State:
        if type(model.hidden) is not Bernoulli:
            raise DBNError(f"stacked tempering needs bernoulli hidden units, not {model.hidden.name} ones.")
        anchors = visible[:_MOST_ANCHORS]
        state = {"visible": anchors, "anchors": anchors.clone(), "seen": model.hidden_bias.clone()}
        for level, (lower, upper) in enumerate(pairwise(_sizes(model))):
            state[f"weight{level}"] = 0.1 * normal_like(visible.new_zeros(lower, upper), generator)
            state[f"lower_bias{level}"] = -state[f"weight{level}"].sum(1) / 2
            state[f"upper_bias{level}"] = -state[f"weight{level}"].sum(0) / 2
            state[f"chains{level}"] = visible.new_zeros(len(anchors), lower)
        for _ in range(_FIRST_UPDATES):
            state["visible"] = anchors
            _learn(model, state, _FIRST_RATE, generator)
        again = torch.arange(len(visible), device=visible.device) % len(anchors)
        chains = {name: part[again] for name, part in state.items() if name.startswith("chains")}
        return state | chains | {"visible": visible, "swap_rate": visible.new_zeros(())}

    def step(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        state = dict(state)
        if not torch.equal(state["seen"], model.hidden_bias):
            state["seen"] = model.hidden_bias.clone()
            _learn(model, state, _RATE, generator)
        stack = _stack(model, state)
        for _ in range(steps):
            state["visible"], chance = _offered(model, 0, stack, state, generator)
            state["swap_rate"] = state["swap_rate"].lerp(chance.mean(), 0.1)
        return state

    def readings(self, state: State) -> dict[str, float]:
        return {"swap_rate": state["swap_rate"].item()}
