"""How good a model of series is on given steps."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from dbn.data.cells import positions
from dbn.errors import DBNError
from dbn.inference.inputs import at_most
from dbn.inference.temporal.backtest import backtest, figures
from dbn.inference.temporal.likelihood import step_likelihoods
from dbn.pipeline.fitted.series import Part, usable
from dbn.settings import Auto, Count, Settings
from dbn.training.plan import or_auto
from dbn.training.session import Record

MAX_HORIZON = 10_000
_USUAL_HORIZON, _MOST_VALUES = 12, 2**24


class SeriesEvaluate(Settings):
    split: Literal["auto", "test", "valid", "train"] = "auto"
    """The steps to measure on. `auto` is the first of test, valid and train that the run has."""
    horizon: Annotated[Count, Field(le=MAX_HORIZON)] | Auto = "auto"
    """Forecasts are scored one step ahead and this many. `auto` is 12, or one season of up to 48 steps."""
    origins: Count = 300
    """The most steps that forecasts start from."""
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """The share of true values that the bands are to hold."""
    likelihood: bool = True
    """Whether to work out the log-likelihood."""
    likelihood_rows: Count = 2000
    """The most steps that the log-likelihood is averaged over."""
    runs: Annotated[Count, Field(ge=2, le=1000)] = 4
    """The AIS chains for each step, where its log Z cannot be summed."""
    temperatures: Annotated[Count, Field(ge=2, le=1_000_000)] = 500
    """The length of each AIS chain."""


def reported_columns(fitted: Any) -> list[int]:
    """Among the real-valued columns, the targets, or all if there are none."""
    names = [column.name for column in fitted.encoder.used[: fitted.model.real]]
    return [k for k in positions(names, fitted.data_settings.targets) if k >= 0] or list(range(len(names)))


def evaluate_series(fitted: Any, part: Part, settings: SeriesEvaluate) -> tuple[Record, dict[str, Tensor]]:
    """The figures, and the forecasts behind them with their `origins`."""
    model, timeline, period = fitted.model, fitted.timeline(part.panel), fitted.clock.period
    if not len(steps := usable(timeline, part.steps, model.past)):
        raise DBNError(
            f"No step can be scored, since none follows {model.past} others in its series (model.past)."
        )
    results: Record = {"rows": len(steps)}
    generator, found = fitted.generator(fitted.config["seed"], "evaluate"), {}
    if model.real:
        horizon = or_auto(settings.horizon, period if period and period <= 48 else _USUAL_HORIZON)
        origins = at_most(steps, min(settings.origins, max(1, _MOST_VALUES // (horizon * model.real))))
        whole = backtest(model, timeline, origins, horizon, settings.coverage, period, generator)
        found = {name: values[..., reported_columns(fitted)] for name, values in whole.items()}
        # Steps that belong to a later split are no part of this one's score.
        is_own = torch.isin(timeline.ahead(origins, horizon)[0], steps)
        found["truth"], found["crps"] = (
            found[key].masked_fill(~is_own[..., None], torch.nan) for key in ("truth", "crps")
        )
        farthest = (
            int((~found["truth"].isnan()).any(2).any(0).nonzero().max()) + 1
            if not found["truth"].isnan().all()
            else 0
        )
        results["backtest"] = [
            figures(found, ahead) | {"aim": settings.coverage} for ahead in sorted({1, farthest}) if farthest
        ]
        found["origins"] = origins
    if settings.likelihood:
        chosen = at_most(steps, settings.likelihood_rows)
        effort = model, timeline, chosen, generator, settings.runs, settings.temperatures
        shift = float(fitted.encoder.log_jacobian(part.panel.table.iloc[chosen.cpu().numpy()]).mean())
        estimate = step_likelihoods(*effort)[1]
        reverse = step_likelihoods(*effort, reverse=True)[1] if "ais" in estimate.method else None
        estimate = replace(
            estimate,
            value=estimate.value + shift,
            reverse=reverse and replace(reverse, value=reverse.value + shift),
        )
        results["log_likelihood"] = estimate.to_dict() | {"rows": len(chosen)}
    return results, found
