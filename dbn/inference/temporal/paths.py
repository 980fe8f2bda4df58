"""Futures that are drawn a step at a time, and their calibration by the errors of earlier forecasts."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Generator, Tensor

from dbn.inference.inputs import chunks
from dbn.inference.temporal.likelihood import completed, top_of
from dbn.models.temporal import Context, Step, Temporal, Timeline
from dbn.models.temporal.model import LEVELS, SPANS
from dbn.models.temporal.step import all_states, chosen_states, hidden_weights
from dbn.samplers.annealing import AnnealingPath

SWEEPS = 50
_RECENT_STEPS, _USUAL_STEPS, _LARGEST_MISS = 100, 20, 4.0


def _drawn(model: Temporal, step: Step, sweeps: int, generator: Generator) -> Tensor:
    """Standard rows: the top RBM is summed or annealed, and the layers below it follow."""
    top, real = top_of(model, step)
    if (states := all_states(top)) is not None:
        hidden = chosen_states(states, hidden_weights(top, states, real), generator)
    else:
        path, betas = AnnealingPath(top), torch.linspace(0, 1, sweeps // 2 + 2, dtype=torch.float64)
        visible = path.carry(path.draw_base(len(step.mean), generator), betas, generator)
        hidden = top.hidden.sample(top.hidden_field(top.gibbs(visible, sweeps // 2, generator)), generator)
    for layer in reversed(step.layers[1:]):
        hidden = layer.visible.sample(layer.visible_field(hidden), generator)
    return step.emitted(hidden, generator)


@torch.no_grad()
def sampled_paths(
    model: Temporal,
    origins: Context,
    calendar: Tensor,
    count: int,
    generator: Generator,
    *,
    trust: float = 1.0,
    known: Tensor | None = None,
    sweeps: int = SWEEPS,
) -> Tensor:
    """(origins, count, horizon, units), where `calendar` and the `known` values are (origins, horizon, ...).

    `trust` is how much is kept of what the hidden units add to the mean of the linear part.
    """
    context, real, horizon = origins.repeated(count), model.real, calendar.shape[1]
    paths = calendar.new_empty(len(context.age), horizon, context.lags.shape[2])
    for ahead in range(horizon):
        step = model.given(context)
        held = (
            None
            if known is None or known[:, ahead].isnan().all()
            else known[:, ahead].repeat_interleave(count, 0)
        )
        if held is None:
            rows = step.restored(_drawn(model, step, sweeps, generator))
        else:
            rows = step.restored(completed(step, held, sweeps, generator))
        if real and (held is None or held[:, :real].isnan().all()):
            surplus = (rows[:, :real] - step.centre(rows)).view(-1, count, real).mean(1)
            rows[:, :real] -= (1 - trust) * surplus.repeat_interleave(count, 0)
        paths[:, ahead] = rows = rows if held is None else torch.where(held.isnan(), rows, held)
        dates = calendar[:, min(ahead + 1, horizon - 1)].repeat_interleave(count, 0)
        memory = model.remembered(rows[:, None], dates[:, None], context.memory)[:, 0]
        lags = torch.cat([context.lags[:, 1:], rows[:, None]], 1)
        context = replace(
            context, lags=lags, calendar=dates, unseen=0 * context.unseen, age=context.age + 1, memory=memory
        )
    return paths.unflatten(0, (-1, count))


def paths_from(
    model: Temporal,
    timeline: Timeline,
    origins: Tensor,
    horizon: int,
    count: int,
    generator: Generator,
    trust: float,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For a few of these steps at a time: the paths that start with them, the unrest before, and the
    truth."""
    for part in chunks(origins, count * timeline.values.shape[1] * max(horizon, model.past) // 8 + 1):
        places, is_inside = timeline.ahead(part, horizon)
        context = timeline.context(part, model.past)
        truth = timeline.values[places].masked_fill(~is_inside[..., None], math.nan)
        paths = sampled_paths(model, context, timeline.calendar[places], count, generator, trust=trust)
        paths[..., : model.real] += model.correction(context, horizon)[:, None]
        yield paths, unrest(model, timeline, part - 1), truth


def centre_and_spread(paths: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each origin's paths, and their mean distance from it, which rare leaps disturb little."""
    mean = paths.mean(1)
    return mean, (paths - mean[:, None]).abs().mean(1)


def misses(model: Temporal, timeline: Timeline, steps: Tensor) -> Tensor:
    """The size of each real column's error one step ahead, over the scale that the model expected."""
    sizes = []
    for part in chunks(steps, model.past * timeline.values.shape[1]):
        step, rows = model.given(timeline.context(part, model.past), 0), timeline.values[part]
        sizes.append(
            ((rows[:, : model.real] - step.centre(rows)) / step.scale).abs().clamp(max=_LARGEST_MISS)
        )
    return torch.cat(sizes)


def unrest(model: Temporal, timeline: Timeline, last: Tensor) -> Tensor:
    """How much larger than in training the errors were, up to each of these steps. Bands widen by as much."""
    back = torch.arange(_RECENT_STEPS, device=last.device)
    steps, places = (last[:, None] - back).clamp(min=0).unique(return_inverse=True)
    is_known = (timeline.age[last, None] - back >= model.past)[..., None]
    sizes = (misses(model, timeline, steps) / model.usual_miss)[places].masked_fill(~is_known, math.nan)
    # A calm spell is no promise of more, so it narrows nothing.
    return ((sizes.nansum(1) + _USUAL_STEPS) / ((~sizes.isnan()).sum(1) + _USUAL_STEPS)).clamp(min=1)


def spans_of(horizon: int) -> Tensor:
    """For each step ahead, the row of stored errors that it takes."""
    return torch.arange(1, horizon + 1).log2().ceil().long().clamp(max=SPANS - 1)


def calibrated(model: Temporal, paths: Tensor, widening: Tensor) -> Tensor:
    """Each path keeps its rank at each step, but takes the error that held-out forecasts had at that rank."""
    real, count = paths[..., : model.real], paths.shape[1]
    mean, spread = centre_and_spread(real)
    levels = ((torch.arange(count) + 0.5) / count * LEVELS - 0.5).clamp(0, LEVELS - 1.001).to(paths.device)
    below = levels.long()
    errors = model.errors[:, below].lerp(model.errors[:, below + 1], levels.frac()[:, None].to(paths))
    errors = errors[spans_of(paths.shape[2])].transpose(0, 1).expand_as(real)
    placed = torch.empty_like(real).scatter_(1, real.argsort(1), errors)
    return torch.cat(
        [mean[:, None] + (spread * widening[:, None])[:, None] * placed, paths[..., model.real :]], 3
    )
