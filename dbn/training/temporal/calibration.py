"""How far to trust the hidden units' mean, and how large the errors of forecasts really are."""

import torch
from torch import Generator, Tensor

from dbn.inference.inputs import at_most
from dbn.inference.temporal.paths import centre_and_spread, misses, paths_from, spans_of
from dbn.models.temporal import Temporal, Timeline
from dbn.models.temporal.model import CALIBRATED_STEPS, LEVELS, SPANS

_PATHS, _FEWEST_ORIGINS, _MOST_ORIGINS, _VALUES = 32, 100, 500, 5000
_IMAGINED_ERRORS, _STRETCHES = 10, 6
_FARTHEST = 8.0


def _forecasts(
    model: Temporal, timeline: Timeline, steps: Tensor, generator: Generator, trust: float
) -> list[Tensor]:
    """The errors and the spreads of forecasts from some of these steps, where the truth is among them too."""
    origins, horizon, real = (
        at_most(steps, min(max(_VALUES // model.real, _FEWEST_ORIGINS), _MOST_ORIGINS)),
        CALIBRATED_STEPS,
        model.real,
    )
    parts = []
    count = _PATHS if trust or real < timeline.values.shape[1] else 1
    for paths, unrest, truth in paths_from(model, timeline, origins, horizon, count, generator, trust):
        mean, spread = centre_and_spread(paths[..., :real])
        parts.append((truth[..., :real] - mean, (spread * unrest[:, None]).clamp(min=1e-9)))
    errors, spreads = map(torch.cat, zip(*parts, strict=True))
    return [
        errors.masked_fill(~torch.isin(timeline.ahead(origins, horizon)[0], steps)[..., None], torch.nan),
        spreads,
    ]


def _trust(linear: Tensor, whole: Tensor, spreads: Tensor) -> float:
    """The least-squares share of the hidden units' part, as far as several stretches of time agree on it."""
    part, weights = linear - whole, 1 / linear.square().nanmean(0).add(1e-12)
    weights = weights / torch.arange(1, len(weights) + 1).to(weights)[:, None] ** 2
    # The paths' own noise is no part of it.
    power = ((part.square() - spreads.square() / _PATHS) * weights).nansum().clamp(min=1e-9)
    shares = torch.stack([own.nansum() for own in (linear * part * weights).tensor_split(_STRETCHES)]) / power
    doubt = 4 * _STRETCHES * shares.var() / shares.sum().square().clamp(min=1e-12)
    return float(shares.sum().clamp(0, 1) * (1 - doubt).clamp(min=0))


@torch.no_grad()
def calibrate(
    model: Temporal, timeline: Timeline, train: Tensor, valid: Tensor, generator: Generator
) -> None:
    """Training steps tell the shape of the errors, and validation steps how much larger new ones are."""
    found, trust, evidence = [], 0.0, len(valid) / (len(valid) + 50)
    model.usual_miss.copy_(
        misses(model, timeline, at_most(train, 10_000)).nanmean(0).nan_to_num(1).clamp(min=0.01)
    )
    for steps in filter(len, (valid, train)):
        (whole, spreads), (linear, _) = (
            _forecasts(model, timeline, steps, generator, own) for own in (1.0, 0.0)
        )
        trust = _trust(linear, whole, spreads) if steps is valid else trust
        found.append(linear.lerp(whole, trust) / spreads)
    model.trust.fill_(trust)
    spans, levels = spans_of(found[0].shape[1]), (torch.arange(LEVELS).to(model.errors) + 0.5) / LEVELS
    normal = torch.special.ndtri(levels) * (torch.pi / 2) ** 0.5
    for span in range(SPANS):
        *new, old = (errors[:, spans == span].flatten(0, 1) for errors in found)
        for own in new:
            sizes = [errors.abs().clamp(max=_FARTHEST).nanmean() for errors in (own, old)]
            old = old * (sizes[0] / sizes[1]).nan_to_num(1).clamp(1, 3) ** evidence
        errors = torch.cat([*new, old])
        counts = (~errors.isnan()).sum(0) / (spans == span).sum()
        # Where the data holds few errors, the paths' own spread counts for more.
        model.errors[span] = normal[:, None].lerp(
            errors.nanquantile(levels, dim=0).nan_to_num(), counts / (counts + _IMAGINED_ERRORS)
        )
