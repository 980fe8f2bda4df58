"""Trajectory tempering (Béreux et al. 2025): the replicas are checkpoints from the model's own training.

Only the model and its latest checkpoint, the top rung, trade states at each step. The lower rungs supply the
top one with a pool of states, which climbs up from the first rung, where draws are exact.
"""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor

from dbn.models import Bipartite
from dbn.randomness import uniform_like
from dbn.registry import register
from dbn.samplers.base import Sampler, State
from dbn.samplers.population import Population, chosen, rungs_of

_POOL, _SWEEPS = 2000, 3
_FARTHEST = 1.5
"""The distance from the top rung at which the model gets a new one."""
_MEMORY = 10
"""The steps that a running mean covers."""
_MOST_RUNGS = 12
_SLOWING, _HASTENING = 0.8, 1.01
_FIRST_PACE, _LONGEST_STRIDE = 0.02, 0.2
_CLIMB_EVERY = 400
_DRAWN_AT_ONCE = 10_000


def _with_rung(rungs: Tensor, lengths: Tensor, rung: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Past the limit, the rung that is nearest to its two neighbours goes."""
    rungs, lengths = torch.cat([rungs, rung[None]]), torch.cat([lengths, length[None]])
    if len(rungs) <= _MOST_RUNGS:
        return rungs, lengths
    # Training also wanders, so lengths add as those of random steps do.
    joined = lengths[1:-1].hypot(lengths[2:])
    gone = int(joined.argmin()) + 1
    lengths[gone + 1] = joined[gone - 1]
    kept = [index for index in range(len(rungs)) if index != gone]
    return rungs[kept], lengths[kept]


@register
class Trajectory(Sampler):
    """Where the model runs away from its checkpoints, the sampler asks for a slower "pace" of learning."""

    name, keeps_trajectory = "trajectory", True

    def init(self, model: Bipartite, visible: Tensor, generator: Generator) -> State:
        rungs, nothing = rungs_of(model), visible.new_zeros(())
        rungs, lengths = _with_rung(rungs, visible.new_ones(len(rungs)), model.flat(), nothing + 1)
        return {
            "visible": visible,
            "trajectory": rungs,
            "lengths": lengths,
            "pool": Population.climbing(model, rungs, _POOL, _SWEEPS, generator).visible,
            "average": model.flat(),
            "distance": nothing.clone(),
            "swap_rate": nothing + 1,
            "pace": nothing + _FIRST_PACE,
            "free_energy": model.free_energy(visible),
            "steps": torch.zeros((), dtype=torch.int64, device=visible.device),
        }

    def step(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        state = self._following(model, state, generator)
        top, visible, pool = model.with_flat(state["trajectory"][-1]), state["visible"], state["pool"]
        offered = pool[torch.randint(len(pool), (len(visible),), generator=generator, device=pool.device)]
        both = torch.cat([visible, top.gibbs(offered, 1, generator)])
        energies = model.free_energy(both)
        own, theirs = (top.free_energy(both) - energies).chunk(2)
        stride = (energies[: len(visible)] - state["free_energy"]).std(correction=0).nan_to_num()
        pace = state["pace"] * (_LONGEST_STRIDE / stride).pow(0.1).clamp(0.5, _HASTENING)
        chance = (theirs - own).clamp(max=0).exp().nan_to_num()
        swaps = uniform_like(chance, generator) < chance
        # The pool keeps its states: those of the chains have shaped the gradient, and so are no fair draws.
        visible = torch.where(swaps[:, None], both[len(visible) :], visible)
        visible = model.gibbs(visible, steps, generator)
        field = model.hidden_field(visible)
        distance = torch.cat([own, theirs]).std(correction=0).nan_to_num()
        return state | {
            "visible": visible,
            "hidden_mean": model.hidden.mean(field),
            "free_energy": model.free_energy(visible, field),
            "pace": pace.clamp(max=1),
            "distance": state["distance"].lerp(distance, 1 / _MEMORY),
            "swap_rate": state["swap_rate"].lerp(chance.mean(), 1 / _MEMORY),
        }

    def _following(self, model: Bipartite, state: State, generator: Generator) -> State:
        """The ladder and the pool, brought up to a model that may have moved."""
        # The modes' weights swing from one update to the next, and a mean of the parameters evens that out.
        average, steps = state["average"].lerp(model.flat(), 1 / _MEMORY), state["steps"] + 1
        state = state | {"average": average, "steps": steps}
        is_far, is_due = bool(state["distance"] > _FARTHEST), not steps % _CLIMB_EVERY
        if not (is_far or is_due):
            return state
        rungs, lengths = _with_rung(state["trajectory"], state["lengths"], average, state["distance"])
        if is_due:
            # Errors in the modes' shares would add up from rung to rung for ever.
            pool = Population.climbing(model, rungs, _POOL, _SWEEPS, generator)
        else:
            pool = Population(model.with_flat(state["trajectory"][-1]), state["pool"], steps.double())
            pool = pool.carried_to(average, _SWEEPS, generator)
        ladder = {"trajectory": rungs, "lengths": lengths, "pool": pool.visible}
        return state | ladder | {"distance": 0 * state["distance"], "pace": state["pace"] * _SLOWING**is_far}

    def readings(self, state: State) -> dict[str, float]:
        return {name: state[name].item() for name in ("swap_rate", "pace")}

    def draw(self, model: Bipartite, count: int, steps: int, generator: Generator) -> Iterator[Tensor]:
        """A pool climbs the ladder to the model, and each chain starts at one of its states."""
        rungs = torch.cat([rungs_of(model), model.flat()[None]])
        for start in range(0, count, _DRAWN_AT_ONCE):
            wanted = min(_DRAWN_AT_ONCE, count - start)
            pool = Population.climbing(model, rungs, max(wanted, _POOL), 1 + steps // 200, generator).visible
            picked = chosen(pool.new_zeros(len(pool)), wanted, generator)
            order = torch.randperm(wanted, generator=generator, device=pool.device)
            yield model.gibbs(pool[picked[order]], steps - steps // 2, generator)
