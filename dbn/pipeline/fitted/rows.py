"""A trained model that takes raw data."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from dbn.data import load_splits
from dbn.data.cells import listed, with_gaps
from dbn.data.encoders.unseen import score_rows
from dbn.data.single import row_as_table
from dbn.errors import DBNError, warn
from dbn.inference.conditional import complete
from dbn.inference.density.scores import row_scores
from dbn.inference.explanations import active_units, associations, associations_in, unit_preferences
from dbn.inference.inputs import as_deep
from dbn.models.checks import as_rows
from dbn.modes import plain_modes
from dbn.pipeline.fitted.couplings import couplings
from dbn.pipeline.fitted.evaluation import EvaluateSettings, evaluate
from dbn.pipeline.fitted.intervals import predictions_and_bounds
from dbn.pipeline.fitted.oddities import odd_columns
from dbn.pipeline.fitted.parts import Parts
from dbn.pipeline.fitted.sampling import encoded_samples, sample
from dbn.pipeline.fitted.sequences import mutation_scores
from dbn.validation import validated

_ASSOCIATED_SAMPLES = 10_000


class Fitted(Parts):
    """What `dbn.train` and `dbn.load` return.

    Wherever a method takes `data`, that is a DataFrame, an array, a sparse matrix, a torch Dataset, or
    the path of a file or folder, in the form that the training data had. One row may be a dict or a Series.
    """

    def encode(self, data: Any) -> Tensor:
        """The rows as `model` and `to_sequential()` take them, on the CPU. NaN marks a missing value."""
        return self.over(self.rows_of(data), lambda chunk: chunk)

    def transform(self, data: Any, *, layer: int | None = None) -> np.ndarray:
        """The features in hidden layer `layer`, from 1. By default the top one, or an autoencoder's codes."""
        return np.concatenate(list(self.feature_chunks(self.rows_of(data), layer)))

    @plain_modes()
    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Any:
        """The rows that these features lead back to, in the original columns and units."""
        features = np.array(features) if isinstance(features, pd.DataFrame) else features
        if layer is None and self.autoencoder is not None:
            codes = as_rows(features, self.model.layer_units[-1].size, self.model.reference, "code")
            return self.encoder.decode(self.autoencoder.decode(codes))
        self.require_generative("map features back")
        return self.encoder.decode(self.model.inverse_transform(features, layer=layer))

    def predict(self, data: Any) -> np.ndarray:
        """The original labels, or the targets in their own units: (rows,), or (rows, targets) for several."""
        outputs = self.outputs(self.rows_of(data))
        assert self.target is not None
        predictions = self.target.decode(outputs)
        return predictions[:, 0] if predictions.shape[1:] == (1,) else predictions

    def predict_interval(self, data: Any, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper bounds that hold this share of new rows' targets, wider where the noise is.

        They are in the targets' own units: (rows, 2), or (rows, targets, 2) for several.
        """
        bounds = predictions_and_bounds(self, self.rows_of(data), coverage)[1]
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def predict_proba(self, data: Any) -> np.ndarray:
        """The probability of each of `classes`, as (rows, classes)."""
        if self.can_predict and self.classes is None:
            raise DBNError("This model predicts quantities, which have no class probabilities. Use predict.")
        return self.outputs(self.rows_of(data)).numpy()

    def sample(
        self,
        n: int,
        *,
        label: Any = None,
        given: Mapping[Any, Any] | None = None,
        steps: int | None = None,
        temperatures: int | None = None,
        temperature: float | None = None,
        method: str | None = None,
        means: bool | None = None,
        seed: int | None = None,
    ) -> Any:
        """`n` new rows in the original columns and units.

        `given` holds any columns or sites at a value, the target too, and `label` holds the class. `steps`,
        `temperatures`, `temperature` and `method` default to those of the run's `sample` stage. `means` gives
        the stack's visible means in place of drawn states; by default it does if the training data was grey.
        """
        chain = {"steps": steps, "temperatures": temperatures, "temperature": temperature, "method": method}
        return sample(self, n, label, given, means, seed, **chain)

    def score_samples(self, data: Any) -> np.ndarray:
        """Each row's log-probability, or a bound on it, up to one constant. Low scores mark outliers."""
        self.require_generative("score rows")
        dataset, table = self.dataset_of(data), self.table_queries
        score = partial(self.over, function=table.scores if table else partial(row_scores, self.model))
        if (rows := self.rows_of(dataset)).has_gaps and self.encoder.stored_as == "sequences":
            warn(
                "Sequences with missing letters are scored on their other sites alone, which raises their "
                "scores."
            )
        return score_rows(rows, self.encoder.unseen(dataset.inputs), score).numpy()

    def score_mutations(self, data: Any) -> pd.DataFrame:
        """Every single mutation of each aligned sequence, with its score and the `change` that it makes."""
        self.require_generative("score mutations")
        return mutation_scores(self, data)

    def odd_columns(self, data: Any, *, top: int = 3) -> pd.DataFrame:
        """For each row, the `top` cells that lower its score most, and the values expected in their place.

        `gain` is how many nats likelier the row would be with the expected value.
        """
        self.require_generative("score rows")
        return odd_columns(self, self.dataset_of(data).inputs, top)

    def impute(self, data: Any, *, draws: int | None = None, seed: int | None = 0) -> Any:
        """A copy of the data with its missing cells filled by their expected values.

        With `draws`, a list of that many copies, each filled by a draw from the model.
        """
        self.require_generative("fill gaps")
        if self.config["data"].get("spectrum"):
            raise DBNError("This model knows only spectra, from which no values can be filled in.")
        if draws is not None and draws < 1:
            raise DBNError(f"draws must be at least 1, not {draws}.")
        data = row_as_table(data, self.encoder)
        if not isinstance(data, pd.DataFrame) or self._is_series(data):
            data = self.dataset_of(data).inputs
        elif (gaps := self.data_settings.gaps) is not None:
            data = with_gaps(data, gaps)
        table, is_drawn = self.table_queries, draws is not None
        generator = self.generator(seed, "impute", on_cpu=bool(table))

        def filled(chunk: Tensor) -> Tensor:
            if table:
                return table.filled(chunk, draws, generator)
            completed = complete(self.model, chunk, draws=draws, generator=generator)
            return completed.transpose(0, 1) if is_drawn else completed[:, None]

        fillings = self.over(self.rows_of(data), filled).unbind(1)
        copies = [
            table.encoder.fill_cells(data, one.numpy(), drawn=is_drawn)
            if table
            else self.encoder.fill(data, one, drawn=is_drawn)
            for one in fillings
        ]
        return copies[0] if draws is None else copies

    @plain_modes()
    def evaluate(self, data: Any = None, targets: Any = None, **settings: Any) -> dict[str, Any]:
        """Errors and likelihood on `data`, or on the run's own held-out rows.

        The keywords are those of the `evaluate` stage.
        """
        chosen = validated(EvaluateSettings, self.stage_settings("evaluate", **settings))
        results: dict[str, Any] = {}
        splits = load_splits(self.data_settings, seed=self.config["seed"]) if data is None else None
        if splits:
            results["split"], dataset = self.own_split(splits, chosen.split)
        else:
            dataset = self.dataset_of(data, targets)
        generator = self.generator(self.config["seed"], "evaluate")
        results |= evaluate(self, dataset, chosen, generator, splits=splits)
        if self.can_predict and self.target and "predicted_by" not in results:
            warn(f"No row has a value of {listed(self.target.names)}, so predictions are not measured.")
        return results

    @plain_modes()
    def explain(self, data: Any, *, layer: int = 1, top: int = 5) -> pd.DataFrame:
        """The `top` hidden units that each row switches on. `describe_units` says what they stand for."""
        self.require_generative("explain rows")
        parts = [active_units(self.model, rows, layer=layer, top=top) for rows in self.rows_of(data).chunks()]
        units = torch.cat([part.units for part in parts]).cpu().numpy()
        activities = torch.cat([part.activities for part in parts]).cpu().numpy()
        row = np.arange(len(units)).repeat(units.shape[1])
        return pd.DataFrame({"row": row, "unit": units.ravel(), "activity": activities.ravel()})

    @plain_modes()
    def describe_units(self, data: Any, *, layer: int = 1, top: int = 5) -> pd.DataFrame:
        """For each hidden unit, the inputs that it answers to and the rows of `data` that excite it most."""
        self.require_generative("describe hidden units")
        found = unit_preferences(self.model, self.rows_of(data).tensor(), layer=layer, top=top)
        inputs = found.inputs_in_words(self.encoder.names)
        return pd.DataFrame({"unit": np.arange(len(inputs)), "inputs": inputs, "rows": found.rows.tolist()})

    @plain_modes()
    def associations(self, *, seed: int | None = 0) -> pd.DataFrame:
        """The correlations between the visible variables under the model's own distribution."""
        self.require_generative("give associations")
        if self.table:
            found = associations_in(encoded_samples(self, _ASSOCIATED_SAMPLES, seed))
        else:
            found = associations(self.model, generator=self.generator(seed, "associations"))
        names = pd.Index(self.encoder.names)[found.columns.tolist()]
        return pd.DataFrame(found.correlations.cpu().numpy(), index=names, columns=names)

    @plain_modes()
    def couplings(self, *, seed: int | None = 0) -> pd.DataFrame:
        """How strongly each pair of columns or sites is linked directly, and not only through the others."""
        self.require_generative("give couplings")
        return couplings(self, seed)

    def to_sequential(self, *, finetuned: bool | None = None) -> nn.Sequential:
        """Plain torch.nn layers on the CPU that take `encode(data)`.

        They compute the stack's top features. With `finetuned=True` they are the fine-tuned network, which
        gives logits or targets in their own units, or else an autoencoder's encoder.
        """
        tuned = self.network or (self.autoencoder and self.autoencoder.encoder)
        if finetuned and not tuned:
            raise DBNError("This run has no finetune or autoencoder stage. Leave out `finetuned`.")
        if self.model.name == "dbm" and not (finetuned and tuned and not any(tuned.feedback)):
            raise DBNError("A DBM's features come from mean field, which plain layers cannot compute.")
        if not (finetuned and tuned):
            self.require_generative("export features")
            if tuned and finetuned is None:
                warn(
                    "These layers have the weights from before fine-tuning. Pass finetuned=True for the "
                    "tuned ones, or finetuned=False to ask for these."
                )
            return as_deep(self.model).to_sequential().cpu()
        layers = tuned.to_sequential().cpu()
        if self.network and self.target and self.classes is None:
            head, scale = layers[-1].state_dict(), torch.tensor(self.target.scale)
            head["weight"].mul_(scale[:, None])
            head["bias"].mul_(scale).add_(torch.tensor(self.target.mean))
        return layers

    def forecast(self, *_: Any, **__: Any) -> NoReturn:
        raise DBNError("This is not a series run. Train one with `data.time` or `model.past` to forecast.")

    def recommend(self, *_: Any, **__: Any) -> NoReturn:
        raise DBNError("This is not a ratings run. Train one with `data.ratings` to recommend items.")
