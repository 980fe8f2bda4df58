"""Fills gaps with what the model expects given the rest of the row."""

from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from dbn.data import as_dataset
from dbn.estimators.base import DBNEstimator


class DBNImputer(OneToOneFeatureMixin, TransformerMixin, DBNEstimator):
    """Learns from rows with gaps, and fills the gaps in their original units and categories.

    Observed cells come back exactly as they were. A gap is NaN or None, and is never read as a zero or
    a mean. The parameters are those of `DBNTransformer`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.array([[1.0, 2.0], [2.0, np.nan], [3.0, 6.0], [4.0, 8.0]])
    >>> bool(np.isnan(DBNImputer(pretrain_epochs=5).fit_transform(X)).any())
    False
    """

    _uses_features = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._fit(as_dataset(self._inputs(X, reset=True), weights=sample_weight), [self._pretrain_stage()])
        return self

    def transform(self, X: Any) -> Any:
        """A copy of X with each gap filled by its conditional mean, or its likeliest category."""
        rows = self._inputs(X)
        return self.fitted_.impute(rows, seed=self.fitted_.config["seed"])

    def draw(self, X: Any, draws: int = 5, *, seed: int | None = None) -> list[Any]:
        """Multiple imputation: that many copies of X, each filled by its own draw from the model."""
        rows = self._inputs(X)
        return self.fitted_.impute(rows, draws=draws, seed=seed)
