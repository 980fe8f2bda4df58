"""Parallel tempering: chains at several temperatures trade states, so that the coldest can change mode."""

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.inference.inputs import CHUNK_VALUES, Model, as_deep
from dbn.models.annealing import AnnealingPath
from dbn.randomness import given_or_fresh, uniform_like

MAX_TEMPERATURES = 1000


def ladder(path: AnnealingPath, count: int) -> Tensor:
    """`count` inverse temperatures from 0 to 1, in float64 on the CPU.

    They are evenly spaced, except that real-valued units much narrower than their data need more near 0.
    """
    if not 2 <= count <= MAX_TEMPERATURES:
        raise DBNError(f"Tempering needs from 2 to {MAX_TEMPERATURES} temperatures, not {count}.")
    even = torch.linspace(0, 1, count, dtype=torch.float64)
    least = float(path.base_precision.min())
    if least > 0.99:
        return even
    # Evenly spaced in β + log(precision at β), both scaled to 0..1, by interpolating a fine table.
    share = torch.linspace(0, 1, 4096, dtype=torch.float64)
    table = (least ** (1 - share) - least) / (1 - least)
    betas = table[torch.searchsorted((share + table) / 2, even).clamp(max=len(table) - 1)]
    betas[0], betas[-1] = 0, 1
    return betas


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


@torch.no_grad()
def start_ladder(path: AnnealingPath, betas: Tensor, chains: int, generator: Generator) -> Tensor:
    """States for `temper`: each temperature starts one sweep on from the one before."""
    states = [path.draw_base(chains, generator)]
    for beta in betas.tolist():
        states.append(path.sweep(states[-1], beta, generator))
    return torch.stack(states[1:])


@torch.no_grad()
def sample_tempered(
    model: Model,
    n: int,
    *,
    steps: int = 1000,
    temperatures: int = 10,
    label: int | None = None,
    means: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """Like the model's `sample`, but each row comes from its own ladder of tempered chains."""
    deep = as_deep(model)
    deep.check_sample_size(n, steps)
    generator = given_or_fresh(generator, deep.reference.device)
    path = AnnealingPath(deep.undirected(label))
    betas = ladder(path, temperatures)
    at_once = max(1, CHUNK_VALUES // (temperatures * max(path.model.weight.shape)))
    parts = []
    for start in range(0, n, at_once):
        states = start_ladder(path, betas, min(at_once, n - start), generator)
        states, _ = temper(path, states, betas, steps, generator)
        parts.append(deep.emit(states[-1], label, means, generator))
    return torch.cat(parts)
