"""A run on series, and its stages."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from dbn.data import Splits
from dbn.data.cells import positions
from dbn.errors import DBNError
from dbn.models.temporal import Temporal
from dbn.pipeline.config.schema import Config
from dbn.pipeline.config.stage import Section, Stage
from dbn.pipeline.exports import write_values
from dbn.pipeline.fitted.backtests import MAX_HORIZON, SeriesEvaluate, evaluate_series, reported_columns
from dbn.pipeline.fitted.base import chosen_split
from dbn.pipeline.fitted.forecaster import Forecaster
from dbn.pipeline.fitted.series import as_splits, series_encoder, series_parts, timeline_of, usable
from dbn.pipeline.tasks.base import Task
from dbn.registry import Registry, register
from dbn.report import series
from dbn.report.blocks import Table, counted
from dbn.report.headline import cards
from dbn.report.page import HEADLINE, Page
from dbn.settings import Auto, Count, Settings
from dbn.training.plan import or_auto
from dbn.training.session import Session
from dbn.training.temporal.fitting import SeriesPretrain, fit_series
from dbn.units import build_units

_MOST_LAGS, _USUAL_LAGS, _FEWEST_STEPS = 4096, 320, 10
_MANY_BITS = 16
_UNUSED_KEYS = (
    "unlabeled",
    "weight",
    "reweight",
    "max_rows",
    "max_labels",
    "image_shape",
    "spectrum",
    "one_hot",
    "window",
)


class SeriesModel(Settings):
    hidden: Annotated[
        Annotated[list[Count], Field(min_length=1, max_length=8)] | Auto,
        BeforeValidator(lambda own: [own] if type(own) is int else own),
    ] = "auto"
    """The sizes of the hidden layers, bottom first. `auto` is 6 units, or 128 for many columns of bits."""
    past: Count | Auto = "auto"
    """How many earlier steps the biases follow. `auto` is 24 or two seasons, and fewer on wide or short
    data."""
    recurrent: Annotated[Count, Field(le=4096)] | None = None
    """The size of a recurrent network that reads the whole past, and that the biases follow too."""
    calendar: list[Literal["hour", "weekday", "season"]] | Auto = "auto"
    """The cycles that the model is told. `auto` takes those that the data goes through a few times."""


@register
class SeriesTask(Task):
    name, model_settings, stages = "series", SeriesModel, Registry("stage")
    fitted: Forecaster
    forecasts: Any
    drawn: Any
    """What the evaluate and sample stages leave for the report."""

    @classmethod
    def suits(cls, data: Mapping[str, Any], model: Mapping[str, Any]) -> bool:
        is_ordered = bool(data.keys() & {"time", "series"}) and "window" not in data
        return is_ordered or bool(model.keys() & {"past", "recurrent"})

    def load_splits(self) -> Splits:
        if self.session.ranks.size > 1:
            raise DBNError("A series run uses one process. Start it without torchrun.")
        for key in filter(lambda key: getattr(self.config.data, key), _UNUSED_KEYS):
            raise DBNError(f"data.{key} does not go with a model of series. Remove it.")
        self.parts = series_parts(self.config.data, self.config.seed)
        return as_splits(self.parts)

    def _past(self, size: int, has_real: bool) -> int:
        train, past = self.parts["train"], self.config.model.past
        period, typical = train.panel.clock.period or 0, np.median(train.panel.lengths)
        usual = max(24, 2 * period) if period <= 60 else 24
        usual = (
            min(usual, _USUAL_LAGS // size, len(train.steps) // 6, typical // 3)
            if has_real
            else min(4, _USUAL_LAGS // size)
        )
        past = or_auto(past, max(1, int(usual)))
        if past * size > _MOST_LAGS:
            raise DBNError(
                f"model.past is {past:,} for {size:,} units a step; the limit is {_MOST_LAGS:,} in all."
            )
        return past

    def build(self) -> None:
        config, train, valid = self.config, self.parts["train"], self.parts.get("valid")
        clock, encoder = train.panel.clock, series_encoder(self.splits.train.inputs, config.data)
        positions(encoder.column_names, config.data.targets, "The series", "data.target")
        clock.cycles = or_auto(config.model.calendar, clock.seen_cycles(train.panel.times.wall))
        if clock.cycles and clock.unit == "number":
            raise DBNError("model.calendar needs dates. Name their column in data.time.")
        self.is_one_source = valid is None or valid.panel is train.panel
        panels = [train.panel] if self.is_one_source or valid is None else [train.panel, valid.panel]
        self.timeline = timeline = timeline_of(panels, encoder, clock, self.session.device)
        past = self._past(encoder.size, bool(timeline.real))
        held = train.steps[:0] if valid is None else valid.steps + len(train.panel.table) * (len(panels) - 1)
        self.steps = {"train": usable(timeline, train.steps, past), "valid": usable(timeline, held, past)}
        if (count := len(self.steps["train"])) < _FEWEST_STEPS:
            raise DBNError(
                f"Only {counted(count, 'training step')} follow {past} others in their series, and "
                f"{_FEWEST_STEPS} are needed. Give longer series, or lower model.past."
            )
        hidden = or_auto(
            config.model.hidden, [128 if encoder.size - timeline.real >= _MANY_BITS + timeline.real else 6]
        )
        sizes = past, config.model.recurrent or 0, timeline.calendar.shape[1]
        model = Temporal(build_units(encoder.units), hidden, *sizes, self.session.shared_generator("weights"))
        self.fitted = Forecaster(
            model.to(self.session.device, torch.float32), encoder, clock, config=config.to_dict()
        )

    def _notices(self) -> list[str]:
        panel, clock = self.parts["train"].panel, self.fitted.clock
        shape = f"{len(panel.names):,} series of {counted(len(panel.table), 'step')} in all"
        if self.config.data.times:
            first, last = clock.shown(np.array([panel.times.wall.min(), clock.last]))
            shape += (
                f", from {first} to {last}. The step is {clock}, and {(panel.rows < 0).sum():,} are missing"
            )
        calendar = [f"The model is told the {' and the '.join(clock.cycles)}."] * bool(clock.cycles)
        return [f"{shape}.", *calendar, *self.fitted.encoder.notices]

    def _kind(self) -> str:
        model = self.fitted.model
        kind = "A conditional RBM" if len(model.rbms) == 1 else "A conditional deep belief network"
        network = f" and a recurrent network of {model.recurrent} units" * bool(model.recurrent)
        return f"{kind} that follows the last {counted(model.past, 'step')}{network}"

    def introduction(self) -> str:
        columns = self.fitted.encoder.describe().to_string(index=False, max_rows=40)
        return "\n".join([columns, *(f"note: {notice}" for notice in self._notices()), f"{self._kind()}."])

    def page(self) -> Page:
        table = self.fitted.encoder.describe().rename(columns=str.capitalize)
        encodings = Table("Encodings", "How each column was scaled.", list(table), table.to_numpy().tolist())
        return Page(
            self._kind(), [*map(str, self.fitted.model.layer_units)], self._notices(), [("Data", encodings)]
        )


class SeriesStage(Stage):
    registry = SeriesTask.stages

    def order_problem(self, before: list[str], config: Config) -> str | None:
        return None if before or self.trains else "needs a trained model: put pretrain before it"


@register
class PretrainSeries(SeriesPretrain, SeriesStage):
    """Fit the linear part and its errors, train the RBMs, and calibrate the bands."""

    name = "pretrain"

    def run(self, task: SeriesTask, session: Session) -> None:
        fit_series(task.fitted.model, task.timeline, task.steps, self, session, task.is_one_source)


@register
class EvaluateSeries(SeriesEvaluate, SeriesStage):
    """Backtest forecasts beside three baselines, and measure the likelihood of a step."""

    name, trains = "evaluate", False

    def check(self, task: SeriesTask, before: list[str]) -> None:
        panel = (part := task.parts[chosen_split(task.splits, self.split)[0]]).panel
        if task.fitted.model.real and panel.ages[part.steps].max() < task.fitted.model.past:
            raise DBNError(
                "The held-out series are shorter than model.past, so none of their steps can be scored."
            )

    def run(self, task: SeriesTask, session: Session) -> None:
        def measure() -> dict[str, Any]:
            results, task.forecasts = evaluate_series(task.fitted, task.parts[split], self)
            return results

        task.record_evaluation(session, split := chosen_split(task.splits, self.split)[0], measure)

    def report(self, task: SeriesTask) -> Iterator[Section]:
        fitted, results = task.fitted, task.fitted.results["evaluate"]
        yield from ((HEADLINE, card) for card in (*series.backtest_cards(results), *cards(results)))
        if results.get("backtest"):
            panel, ahead = task.parts[results["split"]].panel, results["backtest"][-1]["steps_ahead"]
            yield "Forecasts", series.backtest_table(results["backtest"])
            yield (
                "Forecasts",
                series.over_time(task.forecasts, ahead, panel, fitted.encoder, reported_columns(fitted)),
            )


@register
class SampleSeries(SeriesStage):
    """Draw a new series into the run folder and the report."""

    name, trains = "sample", False

    n: Annotated[Count, Field(le=10 * MAX_HORIZON)] = 300
    """Its number of steps."""

    def run(self, task: SeriesTask, session: Session) -> None:
        if task.folder:
            task.drawn = task.fitted.sample(self.n, seed=session.seed)
            write_values(task.drawn, task.folder / "samples.csv")

    def report(self, task: SeriesTask) -> Iterator[Section]:
        real = task.timeline.values[task.parts["train"].steps[: self.n]].cpu()
        yield (
            "Samples",
            series.drawn_beside_real(
                real, task.fitted.encoder.encode(task.drawn).tensor(), task.fitted.encoder
            ),
        )
