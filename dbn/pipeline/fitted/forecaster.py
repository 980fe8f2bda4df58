"""A trained model of series, which takes raw data."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NoReturn, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Generator, Tensor

from dbn.data import DataSettings, encoder_from_dict
from dbn.data.cells import spelling
from dbn.data.encoders.table import TableEncoder
from dbn.data.series.clock import Clock
from dbn.data.series.dates import Times
from dbn.data.series.panel import Panel, arranged
from dbn.errors import DBNError, caught_warnings, warn
from dbn.inference.temporal.likelihood import step_likelihoods
from dbn.inference.temporal.paths import SWEEPS, calibrated, sampled_paths, unrest
from dbn.inference.temporal.smoothing import smoothed
from dbn.models.stored import rebuild, write_parts
from dbn.models.temporal import Temporal, Timeline
from dbn.modes import plain_modes
from dbn.pipeline.fitted.backtests import MAX_HORIZON, SeriesEvaluate, evaluate_series
from dbn.pipeline.fitted.base import Trained
from dbn.pipeline.fitted.plans import plans
from dbn.pipeline.fitted.series import Part, as_splits, series_parts, table_of, timeline_of
from dbn.randomness import given_or_fresh, seeded
from dbn.settings import Count, Settings, Whole
from dbn.validation import as_yaml_gives, validated

NOT_FOR_SERIES = "This is a series run, which has forecast, sample, score, impute and evaluate."
_USUAL_PATHS, _FEWEST_PATHS, _PATH_VALUES, _MOST_VALUES = 500, 100, 2**23, 2**28
_BURN_IN = 200
_SCORE_RUNS, _SCORE_TEMPERATURES = 4, 200


class _Forecast(Settings):
    horizon: Annotated[Count, Field(le=MAX_HORIZON)]
    coverage: Annotated[float, Field(gt=0, lt=1)]
    paths: Count | None
    seed: Whole | None


class _Sample(Settings):
    n: Annotated[Count, Field(le=10 * MAX_HORIZON)]
    steps: Count
    seed: Whole | None


@dataclass(eq=False, repr=False)
class Forecaster(Trained):
    """What `dbn.train` and `dbn.load` return for series. `data` is a DataFrame, an array or a path."""

    model: Temporal
    encoder: TableEncoder
    clock: Clock

    def __repr__(self) -> str:
        return f"<Forecaster of {len(self.encoder.used)} columns from {self.model.past} steps>"

    target = None

    @property
    def query_settings(self) -> DataSettings:
        return self.data_settings.model_copy(update={"target": None})

    def _panel(self, data: Any) -> Panel:
        return arranged(table_of(data, self.data_settings), self.data_settings, self.clock)

    def timeline(self, panel: Panel) -> Timeline:
        return self.model.read(timeline_of([panel], self.encoder, self.clock, self.model.root.device))

    def generator(self, seed: int | None, *purpose: object) -> Generator:
        device = self.model.root.device
        return given_or_fresh(None, device) if seed is None else seeded(seed, *purpose, device=device)

    def _keys(self, name: Any, times: Times) -> dict[str, Any]:
        settings, count = self.data_settings, len(times.wall)
        keys = {} if name is None else {str(settings.series): [name] * count}
        if not settings.times:
            return keys | {"step": np.arange(1, count + 1)}
        return keys | {
            " ".join(map(str, settings.times)): self.clock.shown(times.wall, times.offsets, times.zone)
        }

    def _known(self, given: Any, panel: Panel, futures: list[Times]) -> list[Any]:
        """For each series, None or its given future as (1, horizon, units)."""
        if given is None:
            return [None] * len(futures)
        tables = plans(given, self.encoder.column_names, panel, futures, self.data_settings)
        return [self.encoder.encode(table).tensor()[None].to(self.model.root) for table in tables]

    def _decoded(self, paths: Tensor) -> pd.DataFrame:
        return self.encoder.decode(paths.flatten(0, -2), drawn=True)

    def _summary(self, raw: Tensor, fair: Tensor, coverage: float) -> pd.DataFrame:
        """Numbers get their mean and their bands. Words get the likeliest one, and empty bands."""
        likeliest, columns = self.encoder.decode(raw.mean(0)), dict[str, Any]()
        means, draws = (self.encoder.decode(paths.flatten(0, 1)) for paths in (raw, fair))
        bits = {column.name for column in self.encoder.used if column.family == "bernoulli"}
        for name, column in likeliest.items():
            low = high = np.nan
            if column.dtype.kind in "biuf":
                column = means[name].to_numpy(float).reshape(raw.shape[:2]).mean(0)
                shares = (1 - coverage) / 2, (1 + coverage) / 2
                low, high = np.quantile(
                    draws[name].to_numpy(float).reshape(fair.shape[:2]),
                    shares,
                    0,
                    method="closest_observation",
                )
                if name not in bits:
                    low, high = np.minimum(low, column), np.maximum(high, column)
            columns |= {name: column, f"{name}_low": low, f"{name}_high": high}
        if len(columns) < 3 * likeliest.shape[1]:
            raise DBNError(
                "A column's name is that of another with _low or _high, as its band's would be. Rename it."
            )
        return pd.DataFrame(columns)

    @plain_modes()
    def forecast(
        self,
        series: Any,
        horizon: int,
        *,
        coverage: float = 0.9,
        given: Any = None,
        paths: int | None = None,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """The `horizon` steps after the end of each series, with the columns C, C_low and C_high for each C.

        Parameters
        ----------
        coverage : the share of true values that the bands are to hold.
        given : future values that are known, as a table, a path, or a dict of a value or a list for each
            column.
        paths : return so many sampled futures, numbered in the column `path`, in place of their summary.
        """
        own = validated(
            _Forecast, as_yaml_gives({"horizon": horizon, "coverage": coverage, "paths": paths, "seed": seed})
        )
        model, panel = self.model, self._panel(series)
        for name, length in zip(panel.names, panel.lengths, strict=True):
            if length < model.past:
                whose = "The history" if name is None else f"Series {name!r}"
                raise DBNError(
                    f"{whose} has {length} steps, but the model needs its last {model.past} (model.past)."
                )
        size = own.horizon * self.encoder.size
        count = max(min(max(_PATH_VALUES // size, _FEWEST_PATHS), _USUAL_PATHS), own.paths or 0)
        if count * size > _MOST_VALUES:
            raise DBNError(
                f"{count:,} paths would hold over {_MOST_VALUES:,} values. Lower horizon or paths."
            )
        timeline, times, ahead = self.timeline(panel), panel.times, np.arange(1, own.horizon + 1)
        ends, tables = panel.starts[1:] - 1, []
        futures = [
            replace(
                times,
                wall=self.clock.after(times.wall[[end] * len(ahead)], ahead),
                offsets=times.offsets[[end] * len(ahead)],
            )
            for end in ends
        ]
        for name, end, future, known in zip(
            panel.names, ends, futures, self._known(given, panel, futures), strict=True
        ):
            calendar = torch.from_numpy(self.clock.calendar(future.wall))[None].to(timeline.values)
            origin, generator = (
                model.after(timeline, int(end), calendar[:, 0]),
                self.generator(own.seed, "forecast", spelling(name)),
            )
            raw = sampled_paths(
                model, origin, calendar, count, generator, trust=float(model.trust), known=known
            )
            shifts = model.correction(origin, own.horizon)
            raw[..., : model.real] += shifts if known is None else shifts * known[..., : model.real].isnan()
            fair = calibrated(model, raw, unrest(model, timeline, timeline.age.new_tensor([end])))
            fair = fair if known is None else torch.where(known.isnan()[:, None], fair, raw)
            keys = pd.DataFrame(self._keys(name, future))
            if own.paths:
                keys = keys.iloc[np.tile(ahead - 1, own.paths)].reset_index(drop=True)
                keys.insert(
                    0, "path", np.repeat(np.arange(1, own.paths + 1), own.horizon), allow_duplicates=True
                )
            values = (
                self._decoded(fair[0, : own.paths])
                if own.paths
                else self._summary(raw[0], fair[0], own.coverage)
            )
            tables.append(pd.concat([keys, values], axis=1))
        return pd.concat(tables, ignore_index=True)

    @plain_modes()
    def sample(self, n: int, *, steps: int = 2 * SWEEPS, seed: int | None = None) -> pd.DataFrame:
        """A new series of `n` steps, whose times follow the training data's. `steps` are Gibbs sweeps."""
        own, model = validated(_Sample, as_yaml_gives({"n": n, "steps": steps, "seed": seed})), self.model
        # Real values start at their means, which may lie far from any state that the series passes through.
        ahead = np.arange(1 - _BURN_IN * bool(model.real), own.n + 1)
        wall = self.clock.after(np.full(len(ahead), self.clock.last), ahead)
        calendar = torch.from_numpy(self.clock.calendar(wall)).to(model.root)
        nothing = calendar.new_zeros(model.past + 1, self.encoder.size)
        start = Timeline(
            nothing, torch.arange(len(nothing)).to(calendar.device), calendar[[0] * len(nothing)], model.real
        )
        origin = model.read(start).context(start.age[[model.past * bool(model.real)]], model.past)
        drawn = sampled_paths(
            model, origin, calendar[None], 1, self.generator(own.seed, "sample"), sweeps=own.steps
        )
        keys = (
            self._keys(None, Times(self.clock.form, wall[-own.n :], np.zeros(own.n)))
            if self.data_settings.times
            else {}
        )
        return pd.concat([pd.DataFrame(keys), self._decoded(drawn[0, 0, -own.n :])], axis=1)

    @plain_modes()
    def score_samples(self, data: Any) -> np.ndarray:
        """log p(row | the steps before it) for each row, in the order given. Low scores mark odd moments."""
        panel = self._panel(data)
        steps, generator = (
            torch.from_numpy(panel.steps).to(self.model.root.device),
            self.generator(0, "score"),
        )
        scores = step_likelihoods(
            self.model, self.timeline(panel), steps, generator, _SCORE_RUNS, _SCORE_TEMPERATURES
        )[0]
        return scores.numpy() + self.encoder.log_jacobian(panel.table)[panel.steps]

    @plain_modes()
    def impute(self, data: Any, *, draws: int | None = None, seed: int | None = 0) -> Any:
        """The same rows with their gaps filled from both sides. With `draws`, a list of sampled fillings."""
        if draws is not None and draws < 1:
            raise DBNError(f"draws must be at least 1, not {draws}.")
        panel = self._panel(table := table_of(data, self.data_settings))
        if absent := len(panel.table) - len(np.unique(panel.steps)):
            warn(
                f"Steps without a row ({absent:,}) are not filled. For each, add a row that has only its "
                "time."
            )
        timeline, generator, is_drawn = (
            self.timeline(panel),
            self.generator(seed, "impute"),
            draws is not None,
        )
        fillings = (
            smoothed(self.model, timeline, generator, draws=is_drawn).cpu()[panel.steps]
            for _ in range(draws or 1)
        )
        with caught_warnings(silent=True):
            copies = [
                self.encoder.fill(
                    data if isinstance(data, np.ndarray | pd.Series) else table, one, drawn=is_drawn
                )
                for one in fillings
            ]
        return copies if is_drawn else copies[0]

    @plain_modes()
    def evaluate(self, data: Any = None, **settings: Any) -> dict[str, Any]:
        """A backtest and the likelihood, on `data` or on the run's held-out steps, as in that stage."""
        chosen, results = (
            validated(SeriesEvaluate, self.stage_settings("evaluate", **settings)),
            dict[str, Any](),
        )
        if data is None:
            parts = series_parts(self.data_settings, self.config["seed"], self.clock)
            part = parts[results.setdefault("split", self.own_split(as_splits(parts), chosen.split)[0])]
        else:
            panel = self._panel(data)
            part = Part(panel, np.arange(len(panel.table)))
        return results | evaluate_series(self, part, chosen)[0]

    def predict(self, *_: Any, **__: Any) -> NoReturn:
        raise DBNError(NOT_FOR_SERIES)

    transform = predict_proba = predict_interval = recommend = predict

    def save(self, path: str | Path) -> None:
        """Write one .safetensors file, which `dbn.load` opens."""
        write_parts(
            path,
            {"model": self.model},
            self.facts | {"encoder": self.encoder.to_dict(), "clock": asdict(self.clock)},
        )

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], facts: dict[str, Any]) -> Self:
        encoder: Any = encoder_from_dict(facts["encoder"])
        return cls(
            rebuild("model", tensors, facts), encoder, Clock(**facts["clock"]), **cls.from_facts(facts)
        )

    def to(self, device: torch.device) -> Self:
        self.model.to(device)
        return self
