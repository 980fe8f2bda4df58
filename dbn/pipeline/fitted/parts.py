"""The parts of a trained run on rows, and the passes through them that its answers are made of."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from dbn.data import Dataset, DataSettings, Encoder, Rows, TargetEncoder, as_dataset, encoder_from_dict
from dbn.data.encoders.table import TableEncoder
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.roles import for_new_rows
from dbn.data.rows import joined
from dbn.data.single import row_as_table
from dbn.data.sources import read_dataset
from dbn.errors import DBNError, warn
from dbn.models import Generative
from dbn.models.autoencoder import Autoencoder
from dbn.models.intervals import Intervals
from dbn.models.network import Network
from dbn.models.stored import Stored, rebuild, write_parts
from dbn.models.table import TableModel
from dbn.modes import plain_modes
from dbn.pipeline.fitted.base import Trained
from dbn.pipeline.fitted.encoding import encoded_rows
from dbn.pipeline.fitted.table import TableQueries
from dbn.randomness import given_or_fresh, seeded

_PARTS = ("model", "network", "scratch_network", "autoencoder", "intervals", "table")


class _Table:
    """A field that may hold a `partial`, which is to fit the table model and set it, once that is read."""

    def __get__(self, fitted: Any, _: Any = None) -> TableModel | None:
        if fitted is None:
            return None
        if isinstance(fit := vars(fitted).get("table"), partial):
            fit(fitted)
        return vars(fitted).get("table")

    def __set__(self, fitted: Any, table: Any) -> None:
        vars(fitted)["table"] = table


@dataclass(eq=False, repr=False)
class Parts(Trained):
    model: Generative
    """The DBN or DBM, which works on encoded rows."""
    encoder: Encoder
    target: TargetEncoder | None
    is_generative: bool = False
    """Whether `model` has been trained. A run of `finetune` alone only borrows its shape."""
    network: Network | None = None
    scratch_network: Network | None = None
    autoencoder: Autoencoder | None = None
    intervals: Intervals | None = None
    table: _Table = _Table()
    """If there is one, it and not `model` draws, fills and scores rows."""
    has_new_labels: bool = False
    """Whether label units were added to an inherited model, and have not been trained yet."""

    def __repr__(self) -> str:
        sizes = "-".join(str(units.size) for units in self.model.layer_units)
        unrolled = "".join(f", {name}" for name in ("network", "autoencoder") if getattr(self, name))
        return f"<Fitted {type(self.model).__name__} {sizes}{unrolled}>"

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.target.classes if self.target else None

    @property
    def table_queries(self) -> TableQueries | None:
        if self.table is None or not isinstance(self.encoder, TableEncoder):
            return None
        return TableQueries(self.table, self.encoder)

    @property
    def query_settings(self) -> DataSettings:
        """For new rows, which may lack the target: its position would then name an input."""
        settings = for_new_rows(self.data_settings, self.target)
        if len(shape := settings.image_shape or []) == 2:
            # New images take the colours of the training ones.
            settings = settings.model_copy(
                update={"image_shape": [*shape, self.encoder.size // math.prod(shape)]}
            )
        return settings

    def _is_series(self, data: Any) -> bool:
        if not (self.config["data"].get("window") and isinstance(data, pd.DataFrame | pd.Series)):
            return False
        return not any(str(name).endswith(("[t]", "[f1]")) for name in pd.DataFrame(data).columns)

    @property
    def has_trained_labels(self) -> bool:
        return bool(self.model.classes) and self.is_generative and not self.has_new_labels

    @property
    def can_predict(self) -> bool:
        return self.network is not None or self.has_trained_labels

    def dataset_of(self, data: Any, targets: Any = None) -> Dataset:
        """The rows, read as the training rows were. Only a file or a series is cut into windows."""
        if isinstance(data, Dataset):
            return as_dataset(data, targets)
        data = row_as_table(data, self.encoder)
        settings, names = self.query_settings, self.target.names if self.target else None
        if not (isinstance(data, str | Path | TextTable) or (targets is None and self._is_series(data))):
            settings = settings.model_copy(update={"window": None})
        if targets is None and names and not settings.targets and isinstance(data, pd.DataFrame):
            targets = data[names] if set(names) <= set(data.columns) else None
        return as_dataset(read_dataset(data, settings, width=self.encoder.width), targets)

    def _is_plain(self, data: Any) -> bool:
        """Whether the encoder can pick its own columns. Sorting out roles costs more than one prediction."""
        if not (isinstance(data, pd.DataFrame) and isinstance(self.encoder, TableEncoder) and len(data)):
            return False
        if any(self.config["data"].get(key) is not None for key in ("window", "weight", "gaps")):
            return False
        targets = self.target.names if self.target else ()
        return set(data.columns.tolist()).difference(targets) == set(self.encoder.column_names)

    def rows_of(self, data: Any) -> Rows:
        binarize, device = self.config["data"]["binarize"], self.model.reference.device
        data = row_as_table(data, self.encoder, object)
        dataset = Dataset(data) if self._is_plain(data) else self.dataset_of(data)
        return encoded_rows(dataset, self.encoder, binarize, device)

    def generator(self, seed: int | None, purpose: str, *, on_cpu: bool = False) -> Generator:
        device = "cpu" if on_cpu else self.model.reference.device
        return given_or_fresh(None, device) if seed is None else seeded(seed, purpose, device=device)

    def require_generative(self, purpose: str) -> None:
        if not self.is_generative:
            raise DBNError(f"To {purpose}, a run needs a pretrain or dbm stage, and this one had neither.")

    @plain_modes()
    def over(self, rows: Rows, function: Callable[[Tensor], Tensor]) -> Tensor:
        return joined((function(chunk).cpu() for chunk in rows.chunks()), len(rows))

    def feature_chunks(self, rows: Rows, layer: int | None = None) -> Iterator[np.ndarray]:
        if layer is None and self.autoencoder is not None:
            features = partial(self.autoencoder.encode, self.model)
        else:
            self.require_generative("give features")
            features = partial(self.model.transform, layer=layer)
        return (plain_modes()(features)(chunk).cpu().numpy() for chunk in rows.chunks())

    def warn_of_blank(self, rows: Rows) -> None:
        if rows.has_gaps and (blank := int(self.over(rows, lambda chunk: chunk.isnan().all(1)).sum())):
            warn(f"Nothing is observed in {blank:,} of the rows, so their predictions are mere guesses.")

    def outputs(self, rows: Rows, source: str | None = "network") -> Tensor:
        """Class probabilities or standardised targets, from the network named `source` or the label units."""
        if not self.can_predict:
            raise DBNError("This run cannot predict. Train with a target, and finetune or model.labels.")
        self.warn_of_blank(rows)
        network = source and getattr(self, source)
        if not network:
            return self.over(rows, self.model.predict_proba)
        if self.classes is None:
            return self.over(rows, lambda chunk: network.predict(self.model, chunk))
        return self.over(rows, lambda chunk: network.predict(self.model, chunk).double().softmax(1))

    @property
    def _modules(self) -> dict[str, Stored]:
        return {name: part for name in _PARTS if (part := getattr(self, name)) is not None}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no training rows, and opens without a GPU."""
        on_cpu = {name: copy.deepcopy(part).cpu() for name, part in self._modules.items()}
        return vars(self) | on_cpu | {"sources": None}

    def save(self, path: str | Path) -> None:
        """Write one .safetensors file, which `dbn.load` opens."""
        encoders = {"encoder": self.encoder.to_dict(), "target": self.target and self.target.to_dict()}
        flags = {"is_generative": self.is_generative, "has_new_labels": self.has_new_labels}
        write_parts(path, self._modules, self.facts | encoders | flags)

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], facts: dict[str, Any]) -> Self:
        return cls(
            encoder=encoder_from_dict(facts["encoder"]),
            target=facts["target"] and TargetEncoder.from_dict(facts["target"]),
            is_generative=facts["is_generative"],
            has_new_labels=facts.get("has_new_labels", False),
            **cls.from_facts(facts),
            **{name: rebuild(name, tensors, facts) for name in facts["parts"]},
        )

    def to(self, device: torch.device) -> Self:
        for part in self._modules.values():
            part.to("cpu" if part is self.table else device)
        return self
