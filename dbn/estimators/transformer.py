"""A stack of RBMs as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dbn.data import as_dataset
from dbn.errors import DBNError
from dbn.estimators.base import DBNEstimator
from dbn.training.callbacks import Continuation
from dbn.training.plan import PRIOR

_SCORE_TEMPERATURES = 2000


class DBNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DBNEstimator):
    """Features from a greedily pretrained stack of RBMs. It takes raw, unscaled data, with gaps too.

    Parameters
    ----------
    hidden_layer_sizes : the layers, bottom first: sizes, or dicts such as ``{"size": 30, "units": "relu"}``.
    visible : one unit family for all columns; "auto" chooses for each.
    columns : how to encode single columns, such as ``{"zip": "categorical"}``.
    method : the learner, such as "cd" or "pcd".
    gibbs_steps : Gibbs sweeps for each update.
    batch_size, learning_rate, pretrain_epochs : "auto" suits them to the size of the data.
    pretrain : any settings of the `pretrain` stage, as a dict. They win over the arguments above.
    device : "cpu", "cuda" and so on; "auto" takes a GPU if there is one.
    random_state : the seed. None draws a new one for each fit.

    Attributes
    ----------
    fitted_ : the model, as `dbn.train` returns it.
    n_samples_seen_ : the number of rows that it has been given.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> DBNTransformer((16, 4), pretrain_epochs=50).fit_transform(load_wine().data).shape
    (178, 4)
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.fitted_.model.layer_units[-1].size

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        dataset = as_dataset(self._inputs(X, reset=True), weights=sample_weight)
        self._fit(dataset, [self._pretrain_stage()])
        self.n_samples_seen_, self._continuation = len(dataset), Continuation()
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows, with the optimizer and the chains of the last call.

        The first call fixes how columns are encoded, so make it typical.
        """
        start = getattr(self, "fitted_", None)
        dataset = as_dataset(self._inputs(X, reset=start is None), weights=sample_weight)
        seen = len(dataset) + (self.n_samples_seen_ if start else 0)
        stage = self._pretrain_stage(epochs=1, schedule="constant", weight_decay=PRIOR / seen)
        self._continuation = self._continuation if start else Continuation()
        self._fit(
            dataset, [stage], start=start, stream=seen, callbacks=[self._continuation], model={"table": False}
        )
        self.n_samples_seen_ = seen
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The top layer's features, as float32 (rows, units)."""
        rows = self._inputs(X)
        return self.fitted_.transform(rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows in nats, or a lower bound on it, for a search without labels.

        Unlike `score_samples` it includes log Z, so different models can be compared by it. It is that of the
        stack, whose settings a search varies, and never of the table model.
        """
        dataset = as_dataset(self._inputs(X), weights=sample_weight)
        stack = replace(self.fitted_, table=None)
        results = stack.evaluate(dataset, temperatures=_SCORE_TEMPERATURES, reverse_rows=0, samples=False)
        if "no_likelihood" in results:
            raise DBNError(results["no_likelihood"])
        return results["log_likelihood"]["value"]

    def inverse_transform(self, X: Any) -> Any:
        """The rows that these features lead back to, in the original columns and units."""
        check_is_fitted(self)
        return self.fitted_.inverse_transform(X)

    def to_sequential(self) -> nn.Sequential:
        """Plain torch.nn layers that compute `transform(X)` from `fitted_.encode(X)`."""
        check_is_fitted(self)
        return self.fitted_.to_sequential()
