"""The sections on predictions and on an autoencoder's codes."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from dbn.report import charts
from dbn.report.blocks import Block, Picture, Table, Text, counted, first_of, number
from dbn.report.findings import Findings, Predictions
from dbn.report.headline import SPLITS

_MOST_CLASSES = 100
_MOST_TARGETS = 6
_MOST_POINTS = 3000
_BY_CHANCE = 0.05
_PRETRAINING = "What pretraining bought"


def _rows(count: int, split: str) -> str:
    return counted(count, f"{SPLITS[split]} row")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "–"


def _by_class(found: Predictions) -> Iterator[Block]:
    size, truth, predicted = len(found.names), found.truth, found.predicted
    rows, said, hits = (
        np.bincount(one, minlength=size) for one in (truth, predicted, truth[truth == predicted])
    )
    if size <= _MOST_CLASSES:
        counts = np.bincount(truth * size + predicted, minlength=size * size).reshape(size, size)
        caption = (
            f"The true and the predicted label of {_rows(len(truth), found.split)}. Whatever lies off the "
            "diagonal is a mistake."
        )
        yield Picture(
            "confusion.png", "Which labels get confused", caption, charts.confusion(counts, found.names)
        )
    shown = np.sort(np.argsort(-rows, kind="stable")[:_MOST_CLASSES])
    lines = [
        [found.names[k], f"{rows[k]:,}", _share(hits[k], rows[k]), _share(hits[k], said[k])] for k in shown
    ]
    caption = (
        "Recall is the share of a label's rows that were found. Precision is the share of the rows given "
        f"that label that really have it.{first_of(len(shown), size, 'labels')}"
    )
    yield Table("Label by label", caption, ["Label", "Rows", "Recall", "Precision"], lines)


def _by_target(found: Predictions) -> Iterator[Block]:
    step = -(-len(found.truth) // _MOST_POINTS)
    series = list(zip(found.names, found.truth.T, found.predicted.T, strict=True))
    panels = [(name, truth[::step], predicted[::step]) for name, truth, predicted in series[:_MOST_TARGETS]]
    caption = (
        f"One dot for each of {_rows(len(panels[0][1]), found.split)}. Perfect predictions lie on the line; "
        f"a flat cloud means that the inputs told little.{first_of(len(panels), len(series), 'targets')}"
    )
    yield Picture(
        "predictions.png", "Predicted against true", caption, charts.against(panels, "true", "predicted")
    )
    if len(series) > 1:
        lines = []
        for name, truth, predicted in series[:_MOST_CLASSES]:
            squares = np.mean((predicted - truth) ** 2)
            lines.append(
                [name, number(squares**0.5), f"{1 - squares / truth.var():.3f}" if truth.var() else "–"]
            )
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
        f"and tried on {_rows(len(gains), found.split)}. Another seed would move both figures."
    )
    rows = [["Pretrained weights", figures[0]], ["Random weights", figures[1]]]
    return Table(_PRETRAINING, caption, ["Start", name], rows)


def predictions(findings: Findings) -> Iterator[Block]:
    if not (found := findings.predictions):
        return
    if found.from_scratch is not None:
        yield _pretraining(found, found.from_scratch)
    yield from _by_class(found) if found.are_classes else _by_target(found)
    if findings.could_compare:
        caption = (
            "This run did not measure it. With compare: true under finetune, the same network is also "
            "trained from random weights."
        )
        yield Text(_PRETRAINING, caption)


def _flattened(codes: np.ndarray) -> np.ndarray:
    if codes.shape[1] <= 2:
        return codes
    centred = codes - codes.mean(0)
    return centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T


def codes(findings: Findings) -> Iterator[Block]:
    if not (found := findings.codes):
        return
    count, size = found.codes.shape
    step = -(-count // _MOST_POINTS)
    panels = {"Autoencoder": _flattened(found.codes[::step]), "PCA": found.pca_codes[::step, :2]}
    colors = None if found.colors is None else found.colors[::step]
    caption = f"One dot for each of {_rows(len(panels['PCA']), found.split)}, placed by its codes."
    if size > 2:
        caption += f" The {size} codes are shown along their two main directions."
    if colors is not None:
        caption += (
            " The colour is the label." if found.classes else " The colour is the target, from dark to light."
        )
    yield Picture("codes.png", "The codes beside PCA's", caption, charts.codes(panels, colors, found.classes))
    caption = (
        f"What is lost on the way to the codes and back, in {_rows(count, found.split)}: the squared error "
        "of the encoded values, summed over a row. Lower is better. PCA was fitted on "
        f"{_rows(found.pca_rows, 'train')}. This measures compression, not the generative model."
    )
    rows = [
        ["Autoencoder", str(size), number(found.error)],
        ["PCA", str(found.pca_codes.shape[1]), number(found.pca_error)],
    ]
    yield Table("Squared error", caption, ["Method", "Codes", "Squared error a row"], rows)
