"""Chains that are carried from one model to the next, and the path along which a model was trained."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.models import Bipartite
from dbn.samplers.annealing import AnnealingPath
from dbn.units import Bernoulli

MOST_LISTED_UNITS = 8
"""The most hidden units with weights that a model may have, to be drawn from by listing their states."""
_STRIDE, _LONGEST = 0.4, 40
_SWEEPS_A_WEIGHING = 10


def chosen(log_weights: Tensor, count: int, generator: Generator) -> Tensor:
    """`count` positions in order, each as often as its weight asks, give or take one."""
    ends = log_weights.double().softmax(0).cumsum(0)
    shift = torch.rand((), generator=generator, dtype=ends.dtype, device=ends.device)
    points = (torch.arange(count, device=ends.device) + shift) / count
    return torch.searchsorted(ends, points).clamp(max=len(ends) - 1)


def as_mixture(model: Bipartite) -> tuple[Tensor, Tensor]:
    """For a model in which few hidden units have weights: each state's log weight, and its visible field."""
    used = model.weight.any(0)
    if (count := int(used.sum())) > MOST_LISTED_UNITS:
        raise DBNError("The model's trajectory is damaged: its first rung is too large to draw from.")
    states = model.hidden_bias.new_zeros(2**count, model.hidden.size)
    if count:
        states[:, used] = Bernoulli(count).states(torch.arange(2**count)).to(states)
    fields, bias = model.visible_field(states), model.hidden_bias.double()
    others = model.hidden.log_normalizer(bias[None])[0, ~used].sum()
    return model.visible.log_normalizer(fields.double()).sum(1) + states.double() @ bias + others, fields


def distance(first: Bipartite, second: Bipartite, visible: Tensor) -> float:
    """The deviation of the log ratio of two densities over these rows. At 1.5, three swaps in ten succeed."""
    return float((first.free_energy(visible) - second.free_energy(visible)).std(correction=0).nan_to_num())


def rungs_of(model: Bipartite) -> Tensor:
    """The model's trajectory. Without one, a single rung of independent units."""
    if model.trajectory is not None:
        return model.trajectory
    first = model.with_flat(torch.zeros_like(model.flat()))
    first.visible_bias.copy_(AnnealingPath(model).base_field)
    return first.flat()[None]


@dataclass(frozen=True)
class Population:
    """Equally weighted draws from `model`, and its log Z. Carrying them on is sequential Monte Carlo."""

    model: Bipartite
    visible: Tensor
    log_partition: Tensor

    @classmethod
    def exact(cls, model: Bipartite, count: int, generator: Generator) -> "Population":
        """They come in the order of their modes, so that resampling barely changes each mode's share."""
        log_weights, fields = as_mixture(model)
        visible = model.visible.sample(fields[chosen(log_weights, count, generator)], generator)
        return cls(model, visible, log_weights.logsumexp(0))

    @classmethod
    def climbing(
        cls, model: Bipartite, rungs: Tensor, count: int, sweeps: int, generator: Generator
    ) -> "Population":
        """New draws from the last of the `rungs`, which are parameters for `model`."""
        population = cls.exact(model.with_flat(rungs[0]), count, generator)
        for rung in rungs[1:]:
            population = population.carried_to(rung, sweeps, generator)
        return population

    @torch.no_grad()
    def carried_to(
        self, parameters: Tensor, sweeps: int, generator: Generator, stride: float = _STRIDE
    ) -> "Population":
        """Along the line to these parameters, in steps of the `distance` `stride`, each of some sweeps."""
        model, visible, start = self.model, self.visible, self.model.flat()
        length = distance(model, model.with_flat(parameters), visible)
        steps = max(math.ceil(min(length, _LONGEST) / stride), 1)
        log_partition, log_weights = self.log_partition, visible.new_zeros(len(visible), dtype=torch.float64)
        for step in range(1, steps + 1):
            following = model.with_flat(start.lerp(parameters, step / steps))
            log_weights += (model.free_energy(visible) - following.free_energy(visible)).nan_to_num()
            if step == steps or log_weights.softmax(0).square().sum() > 2 / len(visible):
                log_partition = log_partition + log_weights.logsumexp(0) - math.log(len(visible))
                visible = visible[chosen(log_weights, len(visible), generator)]
                log_weights.zero_()
            model, visible = following, following.gibbs(visible, sweeps, generator)
        return Population(model, visible, log_partition)


class TrajectoryPath:
    """What AIS needs of a path, as `AnnealingPath` gives it. β runs along the lines between the rungs."""

    def __init__(self, model: Bipartite) -> None:
        self.model, self.rungs = model, torch.cat([rungs_of(model), model.flat()[None]])

    def _at(self, beta: float) -> Bipartite:
        place = beta * (len(self.rungs) - 1)
        below = min(max(int(place), 0), len(self.rungs) - 2)
        return self.model.with_flat(self.rungs[below].lerp(self.rungs[below + 1], place - below))

    def draw_base(self, count: int, generator: Generator) -> Tensor:
        return Population.exact(self._at(0), count, generator).visible

    def base_log_partition(self) -> Tensor:
        return as_mixture(self._at(0))[0].logsumexp(0)

    def ladder(self, count: int) -> Tensor:
        return torch.linspace(0, 1, count, dtype=torch.float64)

    @torch.no_grad()
    def run(self, visible: Tensor, betas: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """There is a sweep for each β. A new model costs several sweeps, so several share one."""
        places = [*range(0, len(betas) - 1, _SWEEPS_A_WEIGHING), len(betas) - 1]
        model = self._at(float(betas[0]))
        total = visible.new_zeros(len(visible), dtype=torch.float64)
        for before, place in pairwise(places):
            following = self._at(float(betas[place]))
            total += model.free_energy(visible) - following.free_energy(visible)
            model, visible = following, following.gibbs(visible, place - before, generator)
        return visible, total
