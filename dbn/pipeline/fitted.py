"""A trained model that takes raw data."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor, nn

from dbn.data import (
    Dataset,
    DataSettings,
    Encoder,
    Rows,
    TargetEncoder,
    as_dataset,
    load_splits,
    read_dataset,
)
from dbn.data.cells import listed
from dbn.data.encoders.unseen import score_rows
from dbn.data.rows import joined
from dbn.data.sources import series_windows
from dbn.errors import DBNError, warn
from dbn.inference import complete, row_scores
from dbn.inference.inputs import bottom_layer
from dbn.models import DBN, Generative
from dbn.models.autoencoder import Autoencoder
from dbn.models.checks import as_rows
from dbn.models.network import Network
from dbn.pipeline import explanations
from dbn.pipeline.encoding import encoded_rows
from dbn.pipeline.evaluation import EvaluateSettings, chosen_split, evaluate
from dbn.pipeline.sampling import SampleSettings, draw
from dbn.randomness import given_or_fresh, seeded
from dbn.validation import validated


@dataclass(eq=False, repr=False)
class Fitted:
    """What `dbn.train` and `dbn.load` return.

    Wherever a method takes `data`, that is a DataFrame, an array, a sparse matrix, a torch Dataset, or
    the path of a file or folder, in the form that the training data had.
    """

    model: Generative
    """The DBN or DBM, which works on encoded rows."""
    encoder: Encoder
    target: TargetEncoder | None
    config: dict[str, Any]
    is_generative: bool = False
    """Whether `model` has been trained. A run of `finetune` alone only borrows its shape."""
    network: Network | None = None
    scratch_network: Network | None = None
    autoencoder: Autoencoder | None = None
    results: dict[str, Any] = field(default_factory=dict)
    """What each `evaluate` stage found, by its title."""

    def __repr__(self) -> str:
        sizes = "-".join(str(units.size) for units in self.model.layer_units)
        parts = [
            f"{type(self.model).__name__} {sizes}",
            *(n for n in ("network", "autoencoder") if getattr(self, n)),
        ]
        return f"<Fitted {', '.join(parts)}>"

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.target.classes if self.target else None

    @property
    def data_settings(self) -> DataSettings:
        return validated(DataSettings, self.config["data"])

    @property
    def query_settings(self) -> DataSettings:
        """For new rows, which may lack the target: its position would then name an input."""
        settings = self.data_settings
        if settings.target is None or self.target is None:
            return settings
        return settings.model_copy(update={"target": list(self.target.names)})

    def _is_series(self, data: Any) -> bool:
        if not (self.config["data"].get("window") and isinstance(data, pd.DataFrame | pd.Series)):
            return False
        return not any(str(name).endswith("[t]") for name in pd.DataFrame(data).columns)

    @property
    def can_predict(self) -> bool:
        return self.network is not None or bool(self.model.classes and self.is_generative)

    @property
    def learned_grey(self) -> bool:
        return bottom_layer(self.model).saw_grey()  # type: ignore[arg-type]

    def dataset_of(self, data: Any, targets: Any = None) -> Dataset:
        if isinstance(data, str | Path):
            data = read_dataset(data, self.query_settings)
        elif targets is None and self._is_series(data):
            data = series_windows(pd.DataFrame(data), self.query_settings)
        if isinstance(data, pd.DataFrame) and targets is None and self.target:
            names = self.target.names
            targets = data[names] if set(names) <= set(data.columns) else None
        return as_dataset(data, targets)

    def rows_of(self, data: Any) -> Rows:
        binarize, device = self.config["data"]["binarize"], self.model.reference.device
        return encoded_rows(self.dataset_of(data), self.encoder, binarize, device)

    def generator(self, seed: int | None, purpose: str) -> Generator:
        device = self.model.reference.device
        return given_or_fresh(None, device) if seed is None else seeded(seed, purpose, device=device)

    def require_generative(self, purpose: str) -> None:
        if not self.is_generative:
            raise DBNError(f"To {purpose}, a run needs a pretrain or dbm stage, and this one had neither.")

    @torch.no_grad()
    def _over(self, rows: Rows, function: Callable[[Tensor], Tensor]) -> Tensor:
        return joined((function(chunk).cpu() for chunk in rows.chunks()), len(rows))

    def encode(self, data: Any) -> Tensor:
        """The rows as `model` and `to_sequential()` take them. NaN marks a missing value."""
        return self.rows_of(data).tensor()

    @torch.no_grad()
    def feature_chunks(self, rows: Rows, layer: int | None = None) -> Iterator[np.ndarray]:
        for chunk in rows.chunks():
            if layer is None and self.autoencoder is not None:
                yield self.autoencoder.encode(self.model, chunk).cpu().numpy()
            else:
                self.require_generative("give features")
                yield self.model.transform(chunk, layer=layer).cpu().numpy()

    def transform(self, data: Any, *, layer: int | None = None) -> np.ndarray:
        """The features in hidden layer `layer`, from 1. By default the top one, or an autoencoder's codes."""
        return np.concatenate(list(self.feature_chunks(self.rows_of(data), layer)))

    @torch.no_grad()
    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Any:
        """The rows that these features lead back to, in the original columns and units."""
        features = np.array(features) if isinstance(features, pd.DataFrame) else features
        if layer is None and self.autoencoder is not None:
            codes = as_rows(features, self.model.layer_units[-1].size, self.model.reference, "code")
            return self.encoder.decode(self.autoencoder.decode(codes))
        self.require_generative("map features back")
        return self.encoder.decode(self.model.inverse_transform(features, layer=layer))

    def outputs(self, rows: Rows, source: str | None = "network") -> Tensor:
        """Class probabilities or standardised targets, from the network named `source` or the label units."""
        if not self.can_predict:
            raise DBNError(
                "This run cannot predict. Train with a target and a finetune stage, or with `labels: true` "
                "under `model`."
            )
        if rows.has_gaps and (blank := int(self._over(rows, lambda chunk: chunk.isnan().all(1)).sum())):
            message = f"Nothing is observed in {blank:,} of the rows, so their predictions are mere guesses."
            warn(message)
        network = source and getattr(self, source)
        if not network:
            return self._over(rows, self.model.predict_proba)
        if self.classes is None:
            return self._over(rows, lambda chunk: network.predict(self.model, chunk))
        return self._over(rows, lambda chunk: network.predict(self.model, chunk).double().softmax(1))

    def predict(self, data: Any) -> np.ndarray:
        """The original labels, or the targets in their own units: (rows,), or (rows, targets) for several."""
        outputs = self.outputs(self.rows_of(data))
        assert self.target is not None
        predictions = self.target.decode(outputs)
        return predictions[:, 0] if predictions.shape[1:] == (1,) else predictions

    def predict_proba(self, data: Any) -> np.ndarray:
        """The probability of each of `classes`, as (rows, classes)."""
        if self.can_predict and self.classes is None:
            raise DBNError("This model predicts quantities, which have no class probabilities. Use predict.")
        return self.outputs(self.rows_of(data)).numpy()

    def label_index(self, label: Any) -> int | None:
        if label is None:
            return None
        if not (self.model.classes and self.target):
            raise DBNError("To draw a chosen label, train with `labels: true` under `model`.")
        return self.target.index(label)

    def sample_encoded(self, n: int, label: Any, means: bool, seed: int | None, **chain: Any) -> Tensor:
        self.require_generative("sample")
        settings = validated(SampleSettings, self.stage_settings("sample", **chain) | {"n": n})
        return draw(self.model, settings, self.label_index(label), means, self.generator(seed, "sample"))

    def stage_settings(self, name: str, **changes: Any) -> dict[str, Any]:
        """The settings of the run's last stage of that name, with the changes that are not None."""
        own: dict[str, Any] = next(
            (stage[name] for stage in reversed(self.config["stages"]) if name in stage), {}
        )
        return own | {key: value for key, value in changes.items() if value is not None}

    def sample(
        self,
        n: int,
        *,
        label: Any = None,
        steps: int | None = None,
        temperatures: int | None = None,
        means: bool | None = None,
        seed: int | None = None,
    ) -> Any:
        """`n` new rows in the original columns and units, of one label if that is given.

        `steps` and `temperatures` default to those of the run's `sample` stage. `means` gives the visible
        means in place of drawn states; by default it does if the training data was grey, as means are.
        """
        means = self.learned_grey if means is None else means
        encoded = self.sample_encoded(n, label, means, seed, steps=steps, temperatures=temperatures)
        return self.encoder.decode(encoded, drawn=not means)

    def score_samples(self, data: Any) -> np.ndarray:
        """Each row's log-probability, or a bound on it, up to one constant. Low scores mark outliers."""
        self.require_generative("score rows")
        dataset = self.dataset_of(data)

        def score(rows: Rows) -> Tensor:
            return self._over(rows, lambda chunk: row_scores(self.model, chunk))

        return score_rows(self.rows_of(dataset), self.encoder.unseen(dataset.inputs), score).numpy()

    def impute(self, data: Any, *, draws: int | None = None, seed: int | None = 0) -> Any:
        """A copy of the data with its missing cells filled by their expected values.

        With `draws`, a list of that many copies, each filled by a draw from the model.
        """
        self.require_generative("fill gaps")
        if draws is not None and draws < 1:
            raise DBNError(f"draws must be at least 1, not {draws}.")
        inputs = (
            self.dataset_of(data).inputs if isinstance(data, str | Path) or self._is_series(data) else data
        )
        generator = self.generator(seed, "impute")

        def filled(chunk: Tensor) -> Tensor:
            completed = complete(self.model, chunk, draws=draws, generator=generator)
            return completed[:, None] if draws is None else completed.transpose(0, 1)

        copies = [
            self.encoder.fill(inputs, one, drawn=draws is not None)
            for one in self._over(self.rows_of(inputs), filled).unbind(1)
        ]
        return copies[0] if draws is None else copies

    def evaluate(self, data: Any = None, targets: Any = None, **settings: Any) -> dict[str, Any]:
        """Errors and likelihood on `data`, or on the run's own held-out rows.

        The keywords are those of the `evaluate` stage.
        """
        chosen = validated(EvaluateSettings, self.stage_settings("evaluate", **settings))
        if data is None:
            split, dataset = chosen_split(
                load_splits(self.data_settings, seed=self.config["seed"]), chosen.split
            )
            results: dict[str, Any] = {"split": split}
        else:
            results, dataset = {}, self.dataset_of(data, targets)
        results |= evaluate(self, dataset, chosen, self.generator(self.config["seed"], "evaluate"))
        if self.can_predict and self.target and "predicted_by" not in results:
            message = f"No row has a value of {listed(self.target.names)}, so predictions are not measured."
            warn(message)
        for doubt in results.get("log_likelihood", {}).get("doubts", ()):
            warn(doubt)
        return results

    def explain(self, data: Any, *, layer: int = 1, top: int = 5) -> pd.DataFrame:
        """The `top` hidden units that each row switches on. `describe_units` says what they stand for."""
        self.require_generative("explain rows")
        return explanations.explain_rows(self.model, self.rows_of(data), layer, top)

    def describe_units(self, data: Any, *, layer: int = 1, top: int = 5) -> pd.DataFrame:
        """For each hidden unit, the inputs that it answers to and the rows of `data` that excite it most."""
        self.require_generative("describe hidden units")
        return explanations.describe_units(self.model, self.encoder, self.rows_of(data), layer, top)

    def associations(self, *, seed: int | None = 0) -> pd.DataFrame:
        """The correlations between the visible variables under the model's own distribution."""
        self.require_generative("give associations")
        return explanations.association_table(self.model, self.encoder, self.generator(seed, "associations"))

    def to_sequential(self) -> nn.Sequential:
        """Plain torch.nn layers that compute the stack's top features from `encode(data)`."""
        self.require_generative("export features")
        if not isinstance(self.model, DBN):
            raise DBNError("A DBM's features come from mean field, which plain layers cannot compute.")
        return copy.deepcopy(self.model).cpu().to_sequential()

    def save(self, path: str | Path) -> None:
        """Write one .safetensors file, which `dbn.load` opens."""
        from dbn.pipeline.model_file import save_fitted

        save_fitted(self, Path(path))
