"""What the estimators share: their arguments as a config, and scikit-learn's rules for inputs."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from dbn.data import Dataset, split_dataset
from dbn.data.checks.review import review
from dbn.data.dataset import as_inputs, unmasked
from dbn.data.single import row_as_table
from dbn.devices import choose_device
from dbn.errors import DBNError, caught_warnings, warn
from dbn.inference.checks.health import unit_health
from dbn.kernels import sharing_cores
from dbn.modes import plain_modes
from dbn.pipeline.config.schema import build_config
from dbn.pipeline.fitted.rows import Fitted
from dbn.pipeline.tasks.rows import RowsTask
from dbn.randomness import subsample
from dbn.training.session import Callback, Session
from dbn.validation import as_yaml_gives, validated

VALID_FRACTION = 0.1
_HEALTH_ROWS = 500


def with_extras(name: str, settings: dict[str, Any], extras: Any) -> dict[str, Any]:
    """One entry of `stages`. `extras` is the argument called `name`, and wins."""
    if not isinstance(extras, Mapping | None):
        raise DBNError(f"{name} should be None or a dict of that stage's settings, not {extras!r}.")
    return {name: settings | dict(extras or {})}


def _holds_words(values: np.ndarray) -> bool:
    return values.dtype.kind in "OU" and any(isinstance(cell, str) for cell in values.flat)


@dataclass(eq=False, repr=False)
class DBNEstimator(BaseEstimator):
    """Subclasses call `_inputs` on whatever they are given, and `_fit` with their stages."""

    hidden_layer_sizes: Sequence[int | Mapping[str, Any]] | int | str = "auto"
    _: KW_ONLY
    visible: str = "auto"
    columns: Mapping[str, str] | None = None
    method: str = "auto"
    gibbs_steps: int | Sequence[int] = 1
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    pretrain_epochs: int | str = "auto"
    pretrain: Mapping[str, Any] | None = None
    device: str = "auto"
    random_state: int | np.random.RandomState | None = 0
    fitted_: Fitted = field(init=False)
    _uses_features: ClassVar[bool] = True

    def set_params(self, **params: Any) -> Self:
        """It also takes single settings of a stage, as in `pretrain__weight_decay=0.01`."""
        nested = [name for name in params if name.startswith(("pretrain__", "finetune__"))]
        super().set_params(**{name: value for name, value in params.items() if name not in nested})
        for name in nested:
            stage, _, key = name.partition("__")
            if key not in (settings := RowsTask.stages.find(stage)).model_fields:
                validated(settings, {key: None})
            super().set_params(**{stage: {**(getattr(self, stage, None) or {}), key: params[name]}})
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def _inputs(self, X: Any, *, reset: bool = False) -> Any:
        """Checked rows. `reset` records their columns; otherwise the estimator must be fitted."""
        if not reset:
            check_is_fitted(self)
            X = row_as_table(X, self.fitted_.encoder)
        if isinstance(X, pd.DataFrame):
            # The encoder matches columns by name, and so allows another order and extra ones.
            if reset or not hasattr(self, "feature_names_in_"):
                validate_data(self, X, reset=reset, skip_check_array=True)
            return X
        if isinstance(X, torch.Tensor | torch.utils.data.Dataset | np.memmap):
            X = rows = as_inputs(X)
        else:
            X = unmasked(X)
            cells = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
            has_words = isinstance(cells, np.ndarray) and _holds_words(cells)
            rows = check_array(
                cells if has_words else X,
                accept_sparse=True,
                dtype=object if has_words else "numeric",
                ensure_all_finite=False,
                allow_nd=True,
                estimator=self,
            )
        if reset or (rows.ndim == 2 and not self.fitted_.encoder.image_shape):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return rows

    def _seed(self) -> Any:
        if isinstance(self.random_state, np.random.RandomState):
            return self.random_state.randint(2**31 - 1)
        return secrets.randbits(32) if self.random_state is None else self.random_state

    def _pretrain_stage(self, **changes: Any) -> dict[str, Any]:
        settings = {
            name: getattr(self, name) for name in ("method", "gibbs_steps", "batch_size", "learning_rate")
        }
        return with_extras("pretrain", settings | {"epochs": self.pretrain_epochs} | changes, self.pretrain)

    def _health_warnings(self, dataset: Dataset) -> Iterator[str]:
        fitted = self.fitted_
        with caught_warnings(silent=True):
            rows = fitted.rows_of(dataset.subset(subsample(len(dataset), _HEALTH_ROWS)))
        for layer, (below, units) in enumerate(pairwise(fitted.model.layer_units), 1):
            features = torch.from_numpy(np.concatenate([*fitted.feature_chunks(rows, layer)]))
            health = unit_health(features, units, fitted.model.geometries[layer - 1])
            if fitted.network is not None:
                # Fine-tuning soon moves units that are merely idle or alike.
                health = replace(health, constant=0, duplicate=0)
            if warning := health.warning(layer, below.size):
                yield warning

    @plain_modes()
    @sharing_cores()
    def _fit(
        self,
        dataset: Dataset,
        entries: list[dict[str, Any]],
        *,
        start: Fitted | None = None,
        stream: int = 0,
        callbacks: Sequence[Callback] = (),
        model: Mapping[str, Any] = {},
        **data: Any,
    ) -> None:
        """Run the stages in `entries`, with the keywords as `data` settings.

        A `stream` other than 0 marks one step of many: it has its own draws, and the result is not judged.
        """
        stops_early = any(settings.get("patience") for entry in entries for settings in entry.values())
        defaults = {"columns": self.columns or {}, "valid_fraction": VALID_FRACTION if stops_early else 0}
        raw = {
            "seed": self._seed(),
            "device": self.device,
            "data": defaults | data,
            "model": {"hidden": self.hidden_layer_sizes, "visible": self.visible} | dict(model),
            "stages": entries,
        }
        config = build_config(as_yaml_gives(raw))
        if not start:
            review(dataset, config.data)
        seed = config.seed + stream
        session = Session(seed, choose_device(config.device), curve_points=0)
        task = RowsTask(config, session, split_dataset(dataset, config.data, seed=seed), start)
        task.defers_table = self._uses_features
        self.fitted_ = task.run(callbacks)
        messages = [] if start else list(self.fitted_.encoder.notices)
        if self.fitted_.is_generative and not stream and (self._uses_features or not self.fitted_.table):
            messages += self._health_warnings(dataset)
        for message in messages:
            warn(message)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-probability, or a bound on it, up to one constant. Low scores mark outliers."""
        rows = self._inputs(X)
        return self.fitted_.score_samples(rows)

    def sample(
        self,
        n: int = 1,
        *,
        label: Any = None,
        given: Mapping[Any, Any] | None = None,
        steps: int | None = None,
        seed: int | None = None,
    ) -> Any:
        """`n` new rows in the original columns and units. `given` holds columns, and `label` the class."""
        check_is_fitted(self)
        return self.fitted_.sample(n, label=label, given=given, steps=steps, seed=seed)
