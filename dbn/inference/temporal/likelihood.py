"""log p(step | its past). Every step has a log Z of its own, and all are annealed together."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Generator, Tensor

from dbn.inference.density.estimate import Estimate, Kind
from dbn.inference.inputs import chunks
from dbn.models import Bipartite
from dbn.models.temporal import Step, Temporal, Timeline
from dbn.models.temporal.step import all_states, chosen_states, hidden_weights, repeated
from dbn.samplers.annealing import AnnealingPath

_DRAWS, _GAP_SWEEPS = 32, 10


def top_of(model: Temporal, step: Step) -> tuple[Bipartite, int]:
    """The RBM in which chains run, with a base to anneal from, and the number of its Gaussian units."""
    depth = len(step.layers)
    return replace(step.layers[-1], base=model.rbms[depth - 1].visible.base()), step.real * (depth == 1)


def _log_partitions(
    top: Bipartite, runs: int, temperatures: int, generator: Generator, start: Tensor | None
) -> Tensor:
    """Each run's estimate, (rows, runs). From `start`, they run in reverse."""
    path, betas = AnnealingPath(repeated(top, runs)), torch.linspace(0, 1, temperatures, dtype=torch.float64)
    if start is None:
        gains = path.run(path.draw_base(runs * len(top.hidden_bias), generator), betas, generator)[1]
    else:
        gains = -path.run(start.repeat_interleave(runs, 0), betas.flip(0), generator)[1]
    return (path.base_log_partition() + gains).view(-1, runs)


def _log_priors(step: Step, hidden: Tensor, generator: Generator) -> Tensor:
    """log p(first hidden layer) + log Z of the top RBM, as (rows, states). Higher layers are drawn once."""
    if len(step.layers) == 1:
        return hidden_weights(step.layers[0], hidden, step.real)
    rows, count = len(step.mean), hidden.shape[-2]
    *middle, top = (repeated(layer, count) for layer in step.layers[1:])
    lower, total = hidden.expand(rows, count, -1).flatten(0, 1), hidden.new_zeros(rows * count)
    for layer in middle:
        upper = layer.hidden.sample(field := layer.hidden_field(lower), generator)
        total += layer.visible.log_probability(
            lower, layer.visible_field(upper)
        ) - layer.hidden.log_probability(upper, field)
        lower = upper
    return (total - top.free_energy(lower)).view(rows, count)


def _with_causes_known(step: Step, rows: Tensor, generator: Generator) -> Tensor:
    (standard, jacobian), first = step.standard(rows), step.layers[0]
    is_plain = ~standard.isnan().any(1) & (len(step.layers) == 1)
    plain = step.inverse_root.logdet() - first.free_energy(step.visible(standard.nan_to_num()))
    if is_plain.all():
        return jacobian + plain
    hidden, proposal = all_states(first), rows.new_zeros(())
    if hidden is None:
        field = first.hidden_field(step.visible(step.completed(standard, _GAP_SWEEPS, generator)))
        hidden = first.hidden.sample(fields := field[:, None].repeat(1, _DRAWS, 1), generator)
        proposal = first.hidden.log_probability(hidden, fields) + math.log(_DRAWS)
    terms = _log_priors(step, hidden, generator) + step.evidence(standard, hidden) - proposal
    return jacobian + torch.where(is_plain, plain, terms.logsumexp(1))


def _by_cause(step: Step, rows: Tensor, generator: Generator) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For rows that have numbers but lack a column that moves them: their places, each way to fill them in as
    (rows, ways, units), and the log weight of each way."""
    real, is_cause = step.real, step.direct.any(1)
    is_open = (rows[:, real:].isnan() & is_cause).any(1) & ~rows[:, :real].isnan().all(1)
    for places in (
        chunks(is_open.nonzero()[:, 0], 16 * len(step.causes) * rows.shape[1]) if is_open.any() else ()
    ):
        ways, causes = rows[places, None].repeat(1, len(step.causes), 1), step.causes
        agrees = ~((ways[..., real:] - causes).abs() > 0.5).any(2)
        ways[..., real:] = torch.where(ways[..., real:].isnan(), causes, ways[..., real:])
        weights = _with_causes_known(
            step.at(places.repeat_interleave(len(causes))), ways.flatten(0, 1), generator
        )
        yield places, ways, weights.view_as(agrees).masked_fill(~agrees, -math.inf)


def unnormalized(step: Step, rows: Tensor, generator: Generator) -> Tensor:
    """log p(the observed values) + log Z. It is a sampled bound where hidden layers cannot be summed."""
    values = _with_causes_known(step, rows, generator)
    for places, _, weights in _by_cause(step, rows, generator):
        values[places] = weights.logsumexp(1)
    return values


def completed(step: Step, rows: Tensor, sweeps: int, generator: Generator) -> Tensor:
    """Standard rows, with the gaps of these rows drawn given the rest."""
    rows = rows.clone()
    for places, ways, weights in _by_cause(step, rows, generator):
        picks = chosen_states(torch.arange(ways.shape[1], device=rows.device), weights, generator)
        rows[places] = ways[torch.arange(len(ways), device=rows.device), picks]
    return step.completed(step.standard(rows)[0], sweeps, generator)


@torch.no_grad()
def step_likelihoods(
    model: Temporal,
    timeline: Timeline,
    steps: Tensor,
    generator: Generator,
    runs: int,
    temperatures: int,
    *,
    depth: int | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Estimate]:
    """For these steps: each one's, and their mean with what it is."""
    values, variance = [], 0.0
    for part in chunks(steps, 16 * max(units.size for units in model.layer_units)):
        step, rows = model.given(timeline.context(part, model.past), depth), timeline.values[part]
        top, real = top_of(model, step)
        if (states := all_states(top)) is not None:
            partitions = hidden_weights(top, states, real).double().logsumexp(1)
        else:
            start = None
            if reverse:
                start = step.visible(completed(step, rows, _GAP_SWEEPS, generator))
                for layer in step.layers[:-1]:
                    start = layer.hidden.sample(layer.hidden_field(start), generator)
            sign = -1 if reverse else 1
            logs = sign * _log_partitions(top, runs, temperatures, generator, start)
            partitions = sign * (logs.logsumexp(1) - math.log(runs))
            variance += float(runs * logs.softmax(1).var(1).sum())
        values.append(unnormalized(step, rows, generator) - partitions)
    each, is_summed = torch.cat(values).cpu(), all_states(step.layers[0]) is not None
    has_gaps = timeline.has_gaps and bool(timeline.values[steps].isnan().any())
    is_bound = len(step.layers) > 2 or (not is_summed and (has_gaps or len(step.layers) > 1))
    kind: Kind = "bound" if is_bound else "estimate" if states is None else "exact"
    method = "exact" if states is not None else "reverse ais" if reverse else "ais"
    spread = float(each.std()) / math.sqrt(len(each)) if len(each) > 1 else None
    method = f"importance-weighted, {method} log Z" if is_bound else method
    return each, Estimate(
        float(each.mean()), math.sqrt(variance) / len(each), kind, method, row_stderr=spread
    )
