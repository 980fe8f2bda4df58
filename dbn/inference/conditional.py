"""Conditional inference: what the missing values of a row are likely to be, given the others."""

from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.inference.inputs import as_deep, checked_rows, chunks
from dbn.models import DBM, DBN, Model
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows
from dbn.models.generative import padded
from dbn.randomness import given_or_fresh, seeded, uniform_like
from dbn.samplers.annealing import MAX_TEMPERATURES, AnnealingPath

_MARGINAL_SAMPLES, _MOST_FILTER_STEPS = 1000, 9


def _chain_model(model: DBN | DBM) -> tuple[Bipartite, bool]:
    """Where chains run, with the data's columns first on its visible side, and whether it has an energy."""
    if not (layers := getattr(model, "directed", None)):
        return model.undirected(), True
    first = layers[0]
    return (first.to_rbm().undirected(), True) if first.is_tied else (first.layer_pair().standard, False)


def _annealed(model: Bipartite, clamp: Tensor, chains: int, steps: int, generator: Generator) -> Tensor:
    """Anneal the chains of each row, which lie together in `clamp`, and resample them by their AIS weights.

    Chains that freeze on the way then share out among the modes by the modes' probabilities.
    """
    path, gaps = AnnealingPath(model), clamp.isnan()
    states = torch.where(gaps, path.draw_base(len(clamp), generator), clamp)
    log_weights = torch.zeros(len(clamp), dtype=torch.float64, device=clamp.device)
    for previous, beta in pairwise(path.ladder(min(steps + 1, MAX_TEMPERATURES)).tolist()):
        field = model.hidden_field(states)
        log_weights += path.log_weight(states, beta, field) - path.log_weight(states, previous, field)
        states = torch.where(gaps, path.sweep(states, beta, generator, field), clamp)
    ends = log_weights.view(-1, chains).softmax(1).cumsum(1)
    # Evenly spaced picks keep every chain if the weights are equal. Shuffled, any few are a fair sample.
    order = uniform_like(ends, generator).argsort(1)
    picks = torch.searchsorted(ends, (order + uniform_like(ends[:, :1], generator)) / chains)
    first = torch.arange(0, len(clamp), chains, device=clamp.device)[:, None]
    return states[(first + picks.clamp(max=chains - 1)).flatten()]


def _sampled(
    model: DBN | DBM, rows: Tensor, draws: int | None, chains: int, steps: int, generator: Generator
) -> Tensor:
    """(rows, visible) conditional means, or (rows, draws, visible) samples."""
    (chain_model, has_energy), layer, width = _chain_model(model), model.bottom, rows.shape[1]
    if has_filters := bool(model.geometries[0]):
        # Sparse filters have modes far from any image, which annealing and long chains would find.
        steps = min(steps, _MOST_FILTER_STEPS)
    units, chains, warm_up = chain_model.visible, max(chains, draws or 0), max(1, steps // 3)

    def standard(values: Tensor) -> Tensor:
        values = layer.standardize(padded(values, layer.units.size))
        return padded(values, units.size).repeat_interleave(chains, 0)

    results = []
    for part in chunks(rows, chains * model.widest):
        clamp = standard(part)
        if has_filters or not has_energy:
            states = chain_model.gibbs(standard(model.fill(part)), warm_up, generator, clamp)
        else:
            states = _annealed(chain_model, clamp, chains, warm_up, generator)
        gaps, total, kept = clamp.isnan(), torch.zeros_like(states), max(1, steps - warm_up)
        for _ in range(kept):
            hidden = chain_model.hidden.sample(chain_model.hidden_field(states), generator)
            field = chain_model.visible_field(hidden)
            states = torch.where(gaps, units.sample(field, generator), clamp)
            if draws is None:
                total += units.mean(field)
        values = (states if draws else total / kept)[:, : layer.units.size]
        values = layer.restore(values)[:, :width].unflatten(0, (-1, chains))
        results.append(values[:, :draws] if draws else values.mean(1))
    return torch.cat(results)


def _check(method: str, **counts: int | None) -> None:
    if method not in ("sampled", "mean_field"):
        raise DBNError(f"There is no method {method!r}. Choose 'sampled' or 'mean_field'.")
    if method == "mean_field" and counts["draws"] is not None:
        raise DBNError("Mean field gives means, not draws. Leave out `draws`, or use method 'sampled'.")
    for name, count in counts.items():
        if count is not None and (count != int(count) or count < 1):
            raise DBNError(f"`{name}` must be a whole number of at least 1, not {count!r}.")


@torch.no_grad()
def complete(
    model: Model,
    visible: Any,
    *,
    draws: int | None = None,
    method: Literal["sampled", "mean_field"] = "sampled",
    steps: int = 90,
    chains: int = 10,
    generator: Generator | None = None,
) -> Tensor:
    """Fill each NaN given the rest of its row. Observed values come back exactly as they were.

    Returns the conditional means, (rows, visible), or with `draws` that many samples, (draws, rows, visible).
    "sampled" gives each row `chains` clamped Gibbs chains of `steps` sweeps, the first third annealed, and
    averages the means that the states are drawn from. "mean_field" is quicker and deterministic, but follows
    one mode. A row with nothing observed gets the model's marginal.

    For an RBM and a DBM the chains target the true conditional. For a DBN they alternate the first layer's
    recognition and generative weights. That is the first RBM's conditional until up-down unties them; after
    it the recognition weights carry what the upper layers know, and the chains come as near to the DBN's
    conditional as those weights are to its posterior. Under filters, short chains start from mean field.
    """
    _check(method, draws=draws, steps=steps, chains=chains)
    deep = as_deep(model)
    rows = checked_rows(deep, visible)
    deep.check_sample_size(max(chains, len(rows) * (draws or 1)), steps)
    if method == "mean_field":
        generator = seeded(0, "marginal", device=rows.device)
    generator = given_or_fresh(generator, rows.device)
    gaps = rows.isnan()
    empty = gaps.all(1)
    partial = gaps.any(1) & ~empty
    filled = rows[:, None].repeat(1, draws, 1) if draws else rows.clone()
    if partial.any() and method == "mean_field":
        filled[partial] = torch.cat([deep.fill(part) for part in chunks(rows[partial], deep.widest)])
    elif partial.any():
        filled[partial] = _sampled(deep, rows[partial], draws, chains, steps, generator)
    if (count := int(empty.sum())) and draws:
        filled[empty] = deep.sample(count * draws, steps=steps, generator=generator).view(count, draws, -1)
    elif count:
        filled[empty] = deep.sample(_MARGINAL_SAMPLES, steps=steps, means=True, generator=generator).mean(0)
    # Data in float64 keeps its digits, although the model may have fewer.
    dtype = visible.dtype if isinstance(visible, Tensor) else np.asarray(visible).dtype
    is_double = dtype is torch.float64 or dtype == np.float64
    given = as_rows(visible, rows.shape[1], rows[:0].double() if is_double else rows)
    return torch.where(gaps, (filled.transpose(0, 1) if draws else filled).to(given), given)
