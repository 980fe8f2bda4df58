"""How like real rows a model's samples are. All rows here are encoded, and real ones may have gaps."""

import math

import numpy as np
import torch
from torch import Tensor

from dbn.inference.checks.moments import correlations, liveliest
from dbn.inference.inputs import at_most

FEWEST_ROWS = 30
_MOST_CORRELATED = 200
_MOST_PARTS = 10


def marginal_distances(real: Tensor, drawn: Tensor) -> Tensor:
    """For each unit, the greatest gap between the two distribution functions."""
    ordered = [rows.T.nan_to_num(math.inf).sort().values.contiguous() for rows in (real, drawn)]
    points = torch.cat(ordered, 1).clamp(max=torch.finfo(real.dtype).max)
    shares = [torch.searchsorted(one, points, right=True) / one.isfinite().sum(1)[:, None] for one in ordered]
    return (shares[0] - shares[1]).abs().amax(1).nan_to_num()


def _comparable(real: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
    """Equally many of each. The samples get the real rows' gaps, so that those tell nothing."""
    real, drawn = (at_most(rows.cpu(), min(len(real), len(drawn))) for rows in (real, drawn))
    return real.nan_to_num(), drawn.masked_fill(real.isnan(), 0)


def neighbour_accuracy(real: Tensor, drawn: Tensor) -> float:
    """The share of rows whose nearest neighbour is of their own kind (Yale et al. 2020). 0.5 is ideal.

    It needs equally many of each, so few real rows meet several lots of samples in turn.
    """
    lots = drawn.split(len(real))[: min(max(1, len(drawn) // len(real)), _MOST_PARTS)]
    return float(np.mean([_accuracy(real, lot) for lot in lots]))


def _accuracy(real: Tensor, drawn: Tensor) -> float:
    both = torch.cat(_comparable(real, drawn)).double()
    distances = torch.cdist(both, both).round(decimals=5).fill_diagonal_(math.inf)
    to_real, to_drawn = (half.amin(1) for half in distances.chunk(2, 1))
    lead_of_real, lead_of_drawn = (to_drawn - to_real).sign().chunk(2)
    return 0.5 + float(lead_of_real.mean() - lead_of_drawn.mean()) / 4


def judge_auc(real: Tensor, drawn: Tensor) -> float:
    """How well boosted trees tell the two apart, by cross-validation. 0.5 is not at all."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    rows = torch.cat(_comparable(real, drawn)).numpy()
    # With the usual leaves of 20 rows, a judge of few rows could not split, and would pass anything.
    leaf = min(20, len(rows) // 12)
    judge = HistGradientBoostingClassifier(
        max_iter=50, learning_rate=0.2, min_samples_leaf=leaf, random_state=0
    )
    kinds, folds = np.arange(len(rows)) >= len(rows) / 2, StratifiedKFold(3, shuffle=True, random_state=0)
    return float(cross_val_score(judge, rows, kinds, cv=folds, scoring="roc_auc").mean())


def sample_scores(real: Tensor, drawn: Tensor, train: Tensor | None) -> dict[str, float]:
    """With training rows, and held-out `real` ones, also how much nearer the samples lie to the first."""
    paired = liveliest(real, _MOST_CORRELATED)
    errors = (correlations(real[:, paired]) - correlations(drawn[:, paired])).abs()
    scores = {
        "marginal_distance": float(marginal_distances(real, drawn).mean()),
        "correlation_error": float(errors.sum()) / max(1, len(paired) * (len(paired) - 1)),
        "judge_auc": judge_auc(real, drawn),
        "neighbour_accuracy": neighbour_accuracy(real, drawn),
    }
    if train is not None:
        count = min(len(real), len(train))
        held_out, seen = (neighbour_accuracy(at_most(rows, count), drawn) for rows in (real, train))
        scores["leakage"] = held_out - seen
    return scores


def unlikeness(train: Tensor, drawn: Tensor, names: list[str]) -> str | None:
    """A warning, if samples are plainly unlike the training rows."""
    if (count := min(len(train), len(drawn))) < FEWEST_ROWS:
        return None
    distances, observed = marginal_distances(train, drawn), (~train.isnan()).sum(0).clamp(max=count)
    distances = distances * (distances > 0.2 + 2 / observed.sqrt())
    if distances.any():
        fault = f"up to {distances.max():.0%} of them are out of place in {names[int(distances.argmax())]!r}"
    elif (accuracy := neighbour_accuracy(train, drawn)) > 0.95 and count >= 100:
        fault = f"{accuracy:.0%} of all rows lie nearest to one of their own kind"
    else:
        return None
    return f"The samples are unlike the training rows: {fault}. Do not rely on them."
