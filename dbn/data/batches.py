"""What training takes: encoded rows with all that goes with them, a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from dbn.data.rows import Rows, take_rows


@dataclass(frozen=True)
class Batch:
    """Some rows. It knows whether they may have gaps, so that no update has to look."""

    values: Tensor
    """(rows, columns). NaN marks a missing value."""
    target: Tensor | None = None
    """One-hot labels or standardised quantities, (rows, size). An unlabelled row is NaN."""
    weight: Tensor | None = None
    """(rows,), with a mean of 1 over all the data."""
    context: Any = None
    """What the model takes as given for these rows, and does not explain."""
    has_gaps: bool = False
    has_unlabelled: bool = False

    @cached_property
    def visible(self) -> Tensor:
        """The values, then any labels: what the visible layer of an RBM sees."""
        return self.values if self.target is None else torch.cat([self.values, self.target], 1)

    def weighted(self, terms: Tensor) -> Tensor:
        """Each row of `terms` times its weight."""
        return terms if self.weight is None else terms * self.weight.view(-1, *[1] * (terms.ndim - 1))

    def mean(self, terms: Tensor) -> Tensor:
        """The weighted mean over these rows alone."""
        return self.weighted(terms).sum(0) / (len(terms) if self.weight is None else self.weight.sum())


class Batches(Protocol):
    """All that the training loop asks of data."""

    def __len__(self) -> int: ...

    def take(self, indices: Tensor) -> Batch: ...


@dataclass(frozen=True)
class Examples:
    """The targets and the weights are on the device of the inputs."""

    inputs: Rows
    targets: Tensor | None = None
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def total(self) -> float:
        """How many rows these stand for: whole-number weights count as repeats."""
        weights = self.weights
        return float(weights.sum()) if weights is not None and not weights.frac().any() else len(self)

    @cached_property
    def has_unlabelled(self) -> bool:
        return self.targets is not None and bool(self.targets.isnan().any())

    @cached_property
    def _shares(self) -> Tensor | None:
        return None if self.weights is None else self.weights / self.weights.mean()

    def take(self, indices: Tensor) -> Batch:
        target = None if self.targets is None else take_rows(self.targets, indices)
        weight = None if self._shares is None else take_rows(self._shares, indices)
        values, has_gaps = self.inputs.take(indices), self.inputs.has_gaps
        return Batch(values, target, weight, None, has_gaps, self.has_unlabelled)

    def sample(self, limit: int) -> Batch:
        """At most `limit` random rows, the same at every call."""
        return self.take(self.inputs.subsample(limit))

    def labelled(self) -> "Examples":
        """The rows that have a target."""
        if self.targets is None:
            return Examples(self.inputs.select(torch.arange(0)))
        if not self.has_unlabelled:
            return self
        known = ~self.targets.isnan().any(1)
        weights = None if self.weights is None else self.weights[known]
        return Examples(self.inputs.select(known.nonzero()[:, 0].cpu()), self.targets[known], weights)

    def for_labels(self, classes: int) -> "Examples":
        """As a model with so many label units takes them: without targets if it has none."""
        return self if classes else replace(self, targets=None)


@dataclass(frozen=True)
class TrainingData:
    """What a stage may learn from. Test rows are never in it."""

    train: Examples
    valid: Examples | None = None

    def map(self, function: Callable[[Examples], Examples]) -> "TrainingData":
        return TrainingData(function(self.train), function(self.valid) if self.valid else None)

    @property
    def splits(self) -> dict[str, Examples]:
        return {"train": self.train} | ({"valid": self.valid} if self.valid else {})

    def map_inputs(self, function: Callable[[Rows], Rows]) -> "TrainingData":
        return self.map(lambda examples: replace(examples, inputs=function(examples.inputs)))
