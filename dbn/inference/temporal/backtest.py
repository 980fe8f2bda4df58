"""Forecasts from rolling origins, beside the baselines that a user would otherwise take."""

import math
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.inference.temporal.paths import calibrated, paths_from
from dbn.models.temporal import Temporal, Timeline

_PATHS = 100


def linear_paths(weights: Tensor, lags: Tensor, calendar: Tensor) -> Tensor:
    """(origins, horizon, units), from an autoregression that is fed its own forecasts."""
    paths = []
    for dates in calendar.unbind(1):
        paths.append(Temporal.regressors(lags, dates) @ weights)
        lags = torch.cat([lags[:, 1:], paths[-1][:, None]], 1)
    return torch.stack(paths, 1)


def crps(paths: Tensor, truth: Tensor) -> Tensor:
    """The continuous ranked probability score of paths along axis 1."""
    count = paths.shape[1]
    ranks = (2 * torch.arange(count).to(paths) + 1 - count).view(-1, *[1] * (paths.ndim - 2))
    return (paths - truth[:, None]).abs().mean(1) - (paths.sort(1).values * ranks).sum(1) / count**2


@torch.no_grad()
def backtest(
    model: Temporal,
    timeline: Timeline,
    origins: Tensor,
    horizon: int,
    coverage: float,
    period: int | None,
    generator: Generator,
) -> dict[str, Any]:
    """Each entry is (origins, horizon, real columns). The truth is NaN where there is none."""
    real, parts = model.real, []
    shares = torch.tensor([1 - coverage, 1 + coverage]).to(timeline.values) / 2
    for paths, unrest, truth in paths_from(
        model, timeline, origins, horizon, _PATHS, generator, float(model.trust)
    ):
        fair, truth = calibrated(model, paths, unrest)[..., :real], truth[..., :real]
        low, high = fair.quantile(shares, dim=1)
        parts.append([truth, paths[..., :real].mean(1), low, high, crps(fair, truth)])
    found = dict(
        zip(("truth", "model", "low", "high", "crps"), map(torch.cat, zip(*parts, strict=True)), strict=True)
    )
    lags, places = timeline.context(origins, model.past).lags, timeline.ahead(origins, horizon)[0]
    found["last_value"] = lags[:, -1:, :real].expand(-1, horizon, -1)
    found["ridge"] = linear_paths(model.ridge, lags, timeline.calendar[places])[..., :real]
    if period and (timeline.age[origins] >= period).any():
        earlier = origins[:, None] - period + torch.arange(horizon, device=origins.device) % period
        is_known = (timeline.age[origins] >= period)[:, None, None]
        found["seasonal"] = torch.where(
            is_known, timeline.filled[earlier.clamp(min=0), :real], found["last_value"]
        )
    return found


def figures(found: dict[str, Tensor], ahead: int) -> dict[str, Any]:
    """For forecasts so many steps ahead, in deviations of each column and averaged over the columns."""
    own = {name: values[:, ahead - 1].double() for name, values in found.items()}
    truth, names = (
        own["truth"],
        [name for name in ("model", "last_value", "seasonal", "ridge") if name in own],
    )
    is_inside = ((own["low"] <= truth) & (truth <= own["high"])).double().masked_fill(truth.isnan(), math.nan)
    errors = {name: float((own[name] - truth).square().nanmean(0).sqrt().nanmean()) for name in names}
    scores = {
        "steps_ahead": ahead,
        "forecasts": int((~truth.isnan()).any(1).sum()),
        "rmse": errors.pop("model"),
    }
    scores |= {f"{name}_rmse": value for name, value in errors.items()}
    return scores | {"crps": float(own["crps"].nanmean(0).nanmean()), "coverage": float(is_inside.nanmean())}
