"""The sections on series: backtests, and drawn series beside real ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbn.data.encoders.table import TableEncoder
from dbn.data.series.panel import Panel
from dbn.report.blocks import Card, Picture, Table, counted, first_of, number
from dbn.report.charts import BLUE, INK, ORANGE, Panels, name_axes
from dbn.report.headline import SPLITS

_RIVALS = {
    "last_value": "The last value",
    "seasonal": "The value a season before",
    "ridge": "Ridge on the same lags",
}
_MOST_COLUMNS = 4


def _rivals(scores: dict[str, Any]) -> dict[str, float]:
    return {title: scores[f"{key}_rmse"] for key, title in _RIVALS.items() if f"{key}_rmse" in scores}


def backtest_cards(results: dict[str, Any]) -> Iterator[Card]:
    for scores in results.get("backtest", ()):
        notes = [f"In deviations of each column, over {counted(scores['forecasts'], 'forecast')}."]
        notes += [f"{title}: {number(value)}." for title, value in _rivals(scores).items()]
        notes += [f"The {scores['aim']:.0%} bands hold {scores['coverage']:.0%} of the true values."]
        notes += ["Training has seen these steps. Set data.test_fraction for a fair score."] * (
            results["split"] != "test"
        )
        title = (
            f"{SPLITS[results['split']].capitalize()} RMSE, {counted(scores['steps_ahead'], 'step')} ahead"
        )
        yield Card(title, number(scores["rmse"]), notes)


def backtest_table(backtest: list[dict[str, Any]]) -> Table:
    rows = [
        [
            str(one["steps_ahead"]),
            *map(number, (one["rmse"], *_rivals(one).values(), one["crps"])),
            f"{one['coverage']:.1%}",
        ]
        for one in backtest
    ]
    caption = (
        "The root mean squared error (RMSE) of the model and of each baseline, in deviations of each "
        "column. The continuous ranked probability score (CRPS) judges the whole spread of the model's "
        "paths. Lower is better."
    )
    return Table(
        "Backtest",
        caption,
        ["Steps ahead", "This model", *_rivals(backtest[0]), "CRPS", "Inside the bands"],
        rows,
    )


def _in_own_units(values: Tensor, column: int, encoder: TableEncoder) -> np.ndarray:
    rows = torch.zeros(len(values), encoder.size).index_copy(1, torch.tensor([column]), values.cpu()[:, None])
    return encoder.cells(rows)[:, column]


def over_time(
    found: dict[str, Tensor], farthest: int, panel: Panel, encoder: TableEncoder, columns: list[int]
) -> Picture:
    """For the series that has the most origins."""
    origins, shown, horizons = found["origins"].cpu().numpy(), columns[:_MOST_COLUMNS], sorted({1, farthest})
    owners = np.searchsorted(panel.starts, origins, side="right") - 1
    owner, chart = (
        np.bincount(owners).argmax(),
        Panels(len(shown) * len(horizons), len(horizons), (4.2, 1.6), below=0.7),
    )
    for axes, (place, ahead) in zip(
        chart.axes, ((k, h) for k in range(len(shown)) for h in horizons), strict=True
    ):
        own = (owners == owner) & (origins + ahead <= panel.starts[owner + 1])
        times, name = (
            panel.clock.shown(panel.times.wall[origins[own] + ahead - 1]),
            encoder.used[shown[place]].name,
        )
        truth, mean, low, high = (
            _in_own_units(found[key][own, ahead - 1, place], shown[place], encoder)
            for key in ("truth", "model", "low", "high")
        )
        floor = 0 if encoder.used[shown[place]].nonnegative else -np.inf
        axes.fill_between(times, low.clip(floor), high, color=ORANGE, alpha=0.25, linewidth=0)
        axes.plot(times, truth, color=INK, linewidth=0.8)
        axes.plot(times, mean.clip(floor), color=ORANGE, linewidth=0.9)
        axes.tick_params(axis="x", labelrotation=20, labelsize=7)
        axes.set_xticks(axes.get_xticks()[1:-1:2])
        name_axes(axes, f"{name}, {ahead} ahead")
    caption = (
        "The true values (dark), and what was forecast for them so many steps before (orange), with its band."
    )
    caption += f" This is the series {panel.names[owner]}." * (len(panel.names) > 1)
    return Picture(
        "backtest.png",
        "Forecasts over time",
        caption + first_of(len(shown), len(columns), "columns"),
        chart.png(),
    )


def drawn_beside_real(real: Tensor, drawn: Tensor, encoder: TableEncoder) -> Picture:
    caption, titles = (
        "The start of the training data, beside a series that the model made up.",
        ("real", "drawn"),
    )
    numbers = sum(column.family == "gaussian" for column in encoder.used)
    shown = min(numbers, _MOST_COLUMNS)
    chart = Panels(2 * max(1, shown), 2, (4.2, 1.3 if shown else 2.6))
    for index, axes in enumerate(chart.axes):
        column, side = divmod(index, 2)
        rows = (real, drawn)[side]
        if shown:
            axes.plot(encoder.cells(rows)[:, column], color=(BLUE, ORANGE)[side], linewidth=0.9)
            axes.sharey(chart.axes[index - 1]) if side else None
        else:
            axes.imshow(rows.T, cmap="Greys", aspect="auto", origin="lower", interpolation="nearest")
        name_axes(
            axes,
            f"{encoder.used[column].name}, {titles[side]}" if shown else titles[side].capitalize(),
            "step",
            "" if shown else "unit",
        )
    return Picture("series.png", "A drawn series", caption + first_of(shown, numbers, "columns"), chart.png())
