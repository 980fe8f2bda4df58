"""Parallel tempering: chains at several temperatures trade states, so that the coldest can change mode."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor

from dbn.models import Bipartite
from dbn.randomness import uniform_like
from dbn.registry import register
from dbn.samplers.annealing import AnnealingPath
from dbn.samplers.base import Sampler, State

_VALUES_AT_ONCE = 2**20


@torch.no_grad()
def temper(
    path: AnnealingPath, states: Tensor, betas: Tensor, steps: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Advance `states`, (temperatures, chains, visible) in standard values, whose last temperature is β = 1.

    A step is one Gibbs sweep, then an offer to swap between all even pairs of neighbours and then all odd
    ones. Returns new states and each pair's chance of swapping, (temperatures − 1,).
    """
    count, chains, _ = states.shape
    own = betas.to(states).repeat_interleave(chains)[:, None]
    slots = torch.arange(count * chains, device=states.device).view(count, chains)
    visible = states.flatten(0, 1)
    field = path.model.hidden_field(visible)
    rates = torch.zeros(count - 1, dtype=torch.float64, device=states.device)
    for _ in range(steps):
        visible = path.sweep(visible, own, generator, field)
        field = path.model.hidden_field(visible)
        weight = path.log_weight(visible, own, field)
        for parity in range(min(2, count - 1)):
            hot, cold = slots[parity:-1:2].flatten(), slots[parity + 1 :: 2].flatten()
            partner = slots.flatten().clone()
            partner[hot], partner[cold] = cold, hot
            moved = path.log_weight(visible, own[partner], field)
            chance = (moved[hot] + moved[cold] - weight[hot] - weight[cold]).clamp(max=0).exp()
            rates[parity::2] += chance.view(-1, chains).mean(1) / steps
            swaps = torch.zeros_like(partner, dtype=torch.bool)
            swaps[hot] = swaps[cold] = uniform_like(chance, generator) < chance
            source = torch.where(swaps, partner, slots.flatten())
            visible, field, weight = visible[source], field[source], torch.where(swaps, moved, weight)[source]
    return visible.reshape(states.shape), rates


@register
class Tempering(Sampler):
    """Each chain is a ladder of temperatures, down which states from other modes can travel."""

    name, usual_chains, reads = "tempering", 20, ("gibbs_steps", "chains", "temperatures")

    def init(self, model: Bipartite, visible: Tensor, generator: Generator) -> State:
        ladder = visible.repeat(self.temperatures, 1, 1)
        return {"visible": visible, "ladder": ladder, "swap_rates": visible.new_ones(self.temperatures - 1)}

    def step(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        path, known = AnnealingPath(model), state["swap_rates"]
        ladder, rates = temper(path, state["ladder"], path.ladder(self.temperatures), steps, generator)
        known = known.lerp(torch.where(rates.isnan(), known, rates.to(known)), 0.1)
        return {"visible": ladder[-1], "ladder": ladder, "swap_rates": known}

    def readings(self, state: State) -> dict[str, float]:
        return {"least_swap_rate": state["swap_rates"].min().item()}

    def draw(self, model: Bipartite, count: int, steps: int, generator: Generator) -> Iterator[Tensor]:
        """Each row comes from its own ladder, whose temperatures start one sweep on from the one before."""
        path = AnnealingPath(model)
        betas = path.ladder(self.temperatures)
        at_once = max(1, _VALUES_AT_ONCE // (self.temperatures * max(model.coupling.shape)))
        for start in range(0, count, at_once):
            states = [path.draw_base(min(at_once, count - start), generator)]
            for beta in betas.tolist():
                states.append(path.sweep(states[-1], beta, generator))
            yield temper(path, torch.stack(states[1:]), betas, steps, generator)[0][-1]
