"""Flags rows that are unlikely under a model of the typical ones."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import OutlierMixin

from dbn.data import Dataset, as_dataset
from dbn.errors import DBNError, caught_warnings
from dbn.estimators.base import DBNEstimator
from dbn.pipeline.fitted.oddities import held_out_scores
from dbn.quantiles import weighted_quantiles
from dbn.randomness import subsample

_FENCE, _LEAST_NATS = 2.0, 3.0
_THRESHOLD_ROWS = 20_000
_FEWEST_ROWS, _ROWS_A_UNIT = 20, 30
"""With fewer rows a unit than this, a model scores its own rows far above new ones."""


def _quantiles(scores: np.ndarray, shares: Any, weights: np.ndarray | None) -> Any:
    if weights is None or not weights.any():
        return np.quantile(scores, shares)
    return weighted_quantiles(*(torch.tensor(np.array(one)) for one in (scores, shares, weights))).numpy()


def _fence(scores: np.ndarray, weights: np.ndarray | None) -> float:
    """Where most rows are the same, the quartiles meet, and every other row would lie beyond them."""
    low, high = _quantiles(scores, [0.25, 0.75], weights)
    return float(low - max(_FENCE * (high - low), _LEAST_NATS))


@dataclass(eq=False, repr=False, kw_only=True)
class DBNOutlierDetector(OutlierMixin, DBNEstimator):
    """Finds outliers in raw data. It learns without the training rows that lie far from the rest.

    Parameters
    ----------
    contamination : the share of the training rows to call outliers, up to 0.5. "auto" calls a row one if its
        score is more than two interquartile ranges, and 3 nats, below their lower quartile. If rows are few,
        it takes those from held-out scores.

    The others are those of `DBNTransformer`.

    Attributes
    ----------
    offset_ : the score below which a row is an outlier.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> DBNOutlierDetector(pretrain_epochs=5).fit(X).predict([[0, 0], [0, 0], [9, -9]]).tolist()
    [1, 1, -1]
    """

    contamination: float | str = "auto"
    _uses_features = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        share = self.contamination
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise DBNError(f"contamination should be 'auto' or a share above 0 and up to 0.5, not {share!r}.")
        dataset = as_dataset(self._inputs(X, reset=True), weights=sample_weight)
        self._fit(dataset, [self._pretrain_stage()], model={"robust": True})
        with caught_warnings(silent=True):
            self.offset_ = self._threshold(dataset.subset(subsample(len(dataset), _THRESHOLD_ROWS)))
        return self

    def _threshold(self, dataset: Dataset) -> float:
        fitted, weights = self.fitted_, dataset.weights
        if self.contamination != "auto":
            return float(_quantiles(fitted.score_samples(dataset), self.contamination, weights))
        if fitted.table and _FEWEST_ROWS <= len(dataset) < _ROWS_A_UNIT * fitted.encoder.size:
            places, scores = held_out_scores(fitted, dataset)
            return _fence(scores, None if weights is None else weights[places])
        return _fence(fitted.score_samples(dataset), weights)

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score less `offset_`, so that outliers are negative."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def odd_columns(self, X: Any, *, top: int = 3) -> pd.DataFrame:
        """For each row, the `top` cells that lower its score most, and the values expected in their place."""
        rows = self._inputs(X)
        return self.fitted_.odd_columns(rows, top=top)
