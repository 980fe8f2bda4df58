"""Pretraining and fine-tuning as a scikit-learn classifier and regressor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dbn.data import as_dataset
from dbn.data.dataset import as_targets, unmasked
from dbn.data.roles import as_labels
from dbn.errors import DBNError
from dbn.estimators.base import VALID_FRACTION, DBNEstimator, with_extras
from dbn.training.networks.supervised import ROWS_TO_SELECT_ON


def _labels(y: Any) -> np.ndarray:
    """One label a row, from a vector, a column or one-hot rows."""
    y = unmasked(y, are_labels=True)
    # NumPy would turn a NaN among words into the word "nan".
    y = pd.DataFrame(y).squeeze(1) if isinstance(y, list) else y
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > 1:
        table: Any = as_labels(as_targets(y), "classification", is_training=True)
        y = table.squeeze(1).astype(object) if table.isna().any(axis=None) else table.squeeze(1)
    return column_or_1d(y, warn=True)


def _quantities(y: Any) -> np.ndarray:
    return check_array(
        unmasked(y), ensure_2d=False, dtype=float, ensure_all_finite="allow-nan", input_name="y"
    )


def _labelled_score(metric: Any, y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
    check_consistent_length(y, predicted, weights)
    known = ~pd.isna(y).reshape(len(y), -1).any(axis=1)
    weights = None if weights is None else np.asarray(weights)[known]
    # As lists, whole numbers shed the type that held them beside gaps.
    return metric(y[known].tolist(), predicted[known].tolist(), sample_weight=weights)


@dataclass(eq=False, repr=False, kw_only=True)
class _Finetuned(DBNEstimator):
    finetune_epochs: int | str = "auto"
    dropout: float = 0.0
    valid_fraction: float | str = "auto"
    finetune: Mapping[str, Any] | None = None

    def _require_target(self, y: Any) -> None:
        if y is None:
            raise DBNError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _fit_target(
        self, rows: Any, y: np.ndarray, given: Any, sample_weight: Any, task: str, **changes: Any
    ) -> None:
        """`y` is the checked form of the `given` target, whose names `sample` will take."""
        targets = as_targets(y)
        if (
            isinstance(given, pd.Series | pd.DataFrame)
            and len(names := as_targets(given).columns) == targets.shape[1]
        ):
            targets.columns = names
        settings = {name: getattr(self, name) for name in ("batch_size", "learning_rate", "dropout")}
        entries = [] if self.pretrain_epochs == 0 else [self._pretrain_stage()]
        entries += [
            with_extras("finetune", settings | {"epochs": self.finetune_epochs} | changes, self.finetune)
        ]
        data: dict[str, Any] = {"task": task}
        if self.valid_fraction != "auto":
            data["valid_fraction"] = self.valid_fraction
        elif (~pd.isna(y)).reshape(len(y), -1).all(1).sum() * VALID_FRACTION >= ROWS_TO_SELECT_ON:
            data["valid_fraction"] = VALID_FRACTION
        self._fit(as_dataset(rows, targets, sample_weight), entries, **data)

    def predict(self, X: Any) -> np.ndarray:
        """The original labels, or the targets in their own units."""
        rows = self._inputs(X)
        return self.fitted_.predict(rows)

    def to_sequential(self) -> nn.Sequential:
        """Plain torch.nn layers from `fitted_.encode(X)` to the logits, or to the targets in their units."""
        check_is_fitted(self)
        return self.fitted_.to_sequential(finetuned=True)


@dataclass(eq=False, repr=False, kw_only=True)
class DBNClassifier(ClassifierMixin, _Finetuned):
    """A pretrained stack, fine-tuned to classify raw data. Rows labelled None or NaN serve pretraining.

    Parameters
    ----------
    hidden_layer_sizes, visible, columns, method, gibbs_steps, pretrain, device, random_state :
        as for `DBNTransformer`.
    batch_size, learning_rate : for both stages; "auto" suits them to the size of the data.
    pretrain_epochs, finetune_epochs : passes over the rows. 0 `pretrain_epochs` starts from random weights.
    dropout : the share of hidden units left out of each fine-tuning update.
    class_weight : "auto" lifts only rare classes; or "balanced", None, or a dict from label to weight.
    valid_fraction : the share of rows held out to pick the best epoch; "auto" is 0.1 from 1,000 labels on.
    finetune : any settings of the `finetune` stage, as a dict. They win over the arguments above.

    Attributes
    ----------
    classes_ : the labels, sorted, in the order of the columns of `predict_proba`.
    fitted_ : the model, as `dbn.train` returns it.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> DBNClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    class_weight: str | Mapping[Any, float] | None = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows = self._inputs(X, reset=True)
        self._require_target(y)
        labels = _labels(y)
        known = pd.Series(labels).dropna().infer_objects().to_numpy()
        if not any(isinstance(label, str) for label in known):
            check_classification_targets(known)
        weights = "none" if self.class_weight is None else self.class_weight
        self._fit_target(rows, labels, y, sample_weight, "classification", class_weight=weights)
        self.classes_ = self.fitted_.classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, as (rows, classes)."""
        rows = self._inputs(X)
        return self.fitted_.predict_proba(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        return _labelled_score(accuracy_score, _labels(y), self.predict(X), sample_weight)


class DBNRegressor(RegressorMixin, _Finetuned):
    """A pretrained stack, fine-tuned to predict one or more quantities from raw data.

    It takes the arguments of `DBNClassifier`, apart from `class_weight`. Targets need no scaling, and rows
    whose target is NaN serve pretraining.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> DBNRegressor().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.4
    True
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows = self._inputs(X, reset=True)
        self._require_target(y)
        quantities = _quantities(y)
        self._fit_target(rows, quantities, y, sample_weight, "regression")
        self._target_shape = quantities.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The targets in their own units, shaped as `y` was."""
        return super().predict(X).reshape(-1, *self._target_shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have all their targets."""
        return _labelled_score(r2_score, _quantities(y), self.predict(X), sample_weight)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Bounds that hold this share of new targets: (rows, 2), or (rows, targets, 2) for several."""
        rows = self._inputs(X)
        return self.fitted_.predict_interval(rows, coverage)
