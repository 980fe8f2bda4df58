"""The section on predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from dbn.randomness import subsample
from dbn.report import charts
from dbn.report.blocks import Block, Picture, Table, counted, first_of, number
from dbn.report.headline import SPLITS

_MOST_CLASSES = 100
_MOST_TARGETS = 6
MOST_POINTS = 3000
_BY_CHANCE = 0.05
PRETRAINING = "What pretraining bought"


@dataclass(frozen=True)
class Predictions:
    """Class indices, (rows,), or quantities in their own units, (rows, targets)."""

    split: str
    names: list[str]
    """Of the classes, or of the targets."""
    truth: np.ndarray
    predicted: np.ndarray
    from_scratch: np.ndarray | None = None
    """What the same network predicts after training from random weights."""

    @property
    def are_classes(self) -> bool:
        return self.truth.ndim == 1


def rows_in(count: int, split: str) -> str:
    return counted(count, f"{SPLITS[split]} row")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "–"


def _by_class(found: Predictions) -> Iterator[Block]:
    size, names, truth, predicted = len(found.names), found.names, found.truth, found.predicted
    right = truth[truth == predicted]
    rows, said, hits = (np.bincount(one, minlength=size) for one in (truth, predicted, right))
    if size <= _MOST_CLASSES:
        counts = np.bincount(truth * size + predicted, minlength=size * size).reshape(size, size)
        caption = (
            f"The true and the predicted label of {rows_in(len(truth), found.split)}. Whatever lies off the "
            "diagonal is a mistake."
        )
        content = charts.confusion(counts, names)
        yield Picture("confusion.png", "Which labels get confused", caption, content)
    shown = np.sort(np.argsort(-rows, kind="stable")[:_MOST_CLASSES])
    lines = [[names[k], f"{rows[k]:,}", _share(hits[k], rows[k]), _share(hits[k], said[k])] for k in shown]
    caption = (
        "Recall is the share of a label's rows that were found. Precision is the share of the rows given "
        f"that label that really have it.{first_of(len(shown), size, 'labels')}"
    )
    yield Table("Label by label", caption, ["Label", "Rows", "Recall", "Precision"], lines)


def _by_target(found: Predictions) -> Iterator[Block]:
    shown = subsample(len(found.truth), MOST_POINTS).numpy()
    series = list(zip(found.names, found.truth.T, found.predicted.T, strict=True))
    panels = [(name, truth[shown], predicted[shown]) for name, truth, predicted in series[:_MOST_TARGETS]]
    caption = (
        f"One dot for each of {rows_in(len(shown), found.split)}. Perfect predictions lie on the line; "
        f"a flat cloud means that the inputs told little.{first_of(len(panels), len(series), 'targets')}"
    )
    content = charts.against(panels, "true", "predicted")
    yield Picture("predictions.png", "Predicted against true", caption, content)
    if len(series) > 1:
        lines = []
        for name, truth, predicted in series[:_MOST_CLASSES]:
            squares = np.mean((predicted - truth) ** 2)
            r2 = f"{1 - squares / truth.var():.3f}" if truth.var() else "–"
            lines.append([name, number(squares**0.5), r2])
        caption = "RMSE is in each target's own units. An R² of 1 is perfect, and 0 is as good as the mean."
        yield Table("Target by target", caption, ["Target", "RMSE", "R²"], lines)


def _is_chance(gains: np.ndarray, are_classes: bool) -> bool:
    """Both networks predict the same rows, so the tests are paired: McNemar's exact one, or Student's."""
    if len(gains) < 2 or not gains.any():
        return True
    if are_classes:
        wins, losses = int((gains > 0).sum()), int((gains < 0).sum())
        return 2 * special.bdtr(min(wins, losses), wins + losses, 0.5) > _BY_CHANCE
    stderr = gains.std(ddof=1) / len(gains) ** 0.5
    return abs(gains.mean()) <= special.stdtrit(len(gains) - 1, 1 - _BY_CHANCE / 2) * stderr


def _pretraining(found: Predictions, from_scratch: np.ndarray) -> Table:
    if found.are_classes:
        losses = [(one != found.truth) * 1.0 for one in (found.predicted, from_scratch)]
        name, figures = "Error", [f"{loss.mean():.2%}" for loss in losses]
    else:
        losses = [((one - found.truth) ** 2).mean(1) for one in (found.predicted, from_scratch)]
        name, figures = "RMSE", [number(loss.mean() ** 0.5) for loss in losses]
    gains = losses[1] - losses[0]
    if _is_chance(gains, found.are_classes):
        verdict = "Nothing that these rows can show: the difference is within chance"
    else:
        verdict = f"Pretraining {'helped' if gains.mean() > 0 else 'did harm'}, by more than chance"
    caption = (
        f"{verdict} (a paired test at the 5% level). The same network was trained twice on the same labels, "
        f"and tried on {rows_in(len(gains), found.split)}. Another seed would move both figures."
    )
    rows = [["Pretrained weights", figures[0]], ["Random weights", figures[1]]]
    return Table(PRETRAINING, caption, ["Start", name], rows)


def predictions(found: Predictions) -> Iterator[Block]:
    if found.from_scratch is not None:
        yield _pretraining(found, found.from_scratch)
    yield from _by_class(found) if found.are_classes else _by_target(found)
