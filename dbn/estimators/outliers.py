"""Flags rows that are unlikely under a model of the typical ones."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin

from dbn.data import as_dataset
from dbn.errors import DBNError, caught_warnings
from dbn.estimators.base import DBNEstimator
from dbn.randomness import subsample

_FENCE = 2.0
_THRESHOLD_ROWS = 20_000


@dataclass(eq=False, repr=False, kw_only=True)
class DBNOutlierDetector(OutlierMixin, DBNEstimator):
    """Finds outliers in raw data. It learns without the training rows that lie far from the rest.

    Parameters
    ----------
    contamination : the share of the training rows to call outliers, up to 0.5. "auto" calls a row one if its
        score is more than two interquartile ranges below their lower quartile.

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
        dataset = dataset.subset(subsample(len(dataset), _THRESHOLD_ROWS))
        with caught_warnings(silent=True):
            scores = self.fitted_.score_samples(dataset.inputs)
        weighted: Any = (
            {} if dataset.weights is None else {"weights": dataset.weights, "method": "inverted_cdf"}
        )
        low, high = np.quantile(scores, [0.25, 0.75] if share == "auto" else [float(share)] * 2, **weighted)
        self.offset_ = float(low - _FENCE * (high - low))
        return self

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
