"""Pretraining and fine-tuning as a scikit-learn classifier and regressor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dbn.data import as_dataset
from dbn.data.dataset import unmasked
from dbn.errors import DBNError
from dbn.estimators.base import VALID_FRACTION, DBNEstimator, with_extras
from dbn.training.networks.supervised import ROWS_TO_SELECT_ON


@dataclass(eq=False, repr=False, kw_only=True)
class _Finetuned(DBNEstimator):
    finetune_epochs: int | str = "auto"
    dropout: float = 0.0
    valid_fraction: float | str = "auto"
    finetune: Mapping[str, Any] | None = None

    def _require_target(self, y: Any) -> None:
        if y is None:
            raise DBNError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _fit_target(self, rows: Any, y: np.ndarray, sample_weight: Any, task: str, **changes: Any) -> None:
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
        self._fit(as_dataset(rows, y, sample_weight), entries, **data)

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
        y = unmasked(y, are_labels=True)
        # NumPy would turn a NaN among words into the word "nan".
        labels = column_or_1d(pd.DataFrame(y).squeeze(1) if isinstance(y, list) else y, warn=True)
        check_classification_targets(pd.Series(labels).dropna().infer_objects().to_numpy())
        weights = "none" if self.class_weight is None else self.class_weight
        self._fit_target(rows, labels, sample_weight, "classification", class_weight=weights)
        self.classes_ = self.fitted_.classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, as (rows, classes)."""
        rows = self._inputs(X)
        return self.fitted_.predict_proba(rows)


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
        y = check_array(
            unmasked(y), ensure_2d=False, dtype=float, ensure_all_finite="allow-nan", input_name="y"
        )
        self._fit_target(rows, y, sample_weight, "regression")
        self._target_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The targets in their own units, shaped as `y` was."""
        return super().predict(X).reshape(-1, *self._target_shape)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Bounds that hold this share of new targets: (rows, 2), or (rows, targets, 2) for several."""
        rows = self._inputs(X)
        return self.fitted_.predict_interval(rows, coverage)
