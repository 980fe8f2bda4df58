"""What a deep belief network and a deep Boltzmann machine have in common."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.errors import DBNError
from dbn.models.annealing import AnnealingPath
from dbn.models.bipartite import Bipartite
from dbn.randomness import given_or_fresh
from dbn.units import Units

MAX_SAMPLE_VALUES = 2**30
_CHAINS_AT_ONCE = 10_000


class Generative(nn.Module, ABC):
    classes: int
    """The number of label units; 0 if there are none."""

    @property
    @abstractmethod
    def layer_units(self) -> list[Units]:
        """The units of the visible layer and of each hidden layer, labels aside."""

    @abstractmethod
    def transform(self, visible: Any, *, layer: int | None = None) -> Tensor:
        """The features in hidden layer `layer`, from 1; by default the top. NaN marks a missing value."""

    @abstractmethod
    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Tensor:
        """The visible means that features of hidden layer `layer` lead back to."""

    @abstractmethod
    def predict_proba(self, visible: Any) -> Tensor:
        """p(label | v), as (rows, classes)."""

    @abstractmethod
    def fill(self, visible: Tensor) -> Tensor:
        """Replace each NaN by its mean-field expectation."""

    @abstractmethod
    def undirected(self, label: int | None = None) -> Bipartite:
        """The part of the model that Gibbs chains run in, given the label if there is one."""

    @abstractmethod
    def emit(self, states: Tensor, label: int | None, means: bool, generator: Generator) -> Tensor:
        """Visible rows from the visible-side `states` of chains in `undirected(label)`."""

    @property
    def reference(self) -> Tensor:
        """A tensor with the model's dtype and device."""
        return next(self.parameters())

    def forward(self, visible: Any) -> Tensor:
        return self.transform(visible)

    def layer_number(self, layer: int | None) -> int:
        depth = len(self.layer_units) - 1
        if layer is not None and not 1 <= layer <= depth:
            raise DBNError(f"There is no hidden layer {layer}: they are numbered 1 to {depth}.")
        return layer or depth

    def check_sample_size(self, n: int, steps: int) -> None:
        if n < 1 or steps < 1:
            raise DBNError(f"Sampling needs at least 1 row and 1 step, not {n} and {steps}.")
        if n * self.layer_units[0].size > MAX_SAMPLE_VALUES:
            limit = MAX_SAMPLE_VALUES // self.layer_units[0].size
            raise DBNError(f"{n:,} samples would not fit in memory; the limit is {limit:,} at a time.")

    @torch.no_grad()
    def sample(
        self,
        n: int,
        *,
        steps: int = 1000,
        label: int | None = None,
        means: bool = False,
        generator: Generator | None = None,
    ) -> Tensor:
        """Draw `n` visible rows, each from its own chain of `steps` Gibbs sweeps.

        `label` clamps the label units to that index. `means=True` returns the means that the visible
        states would be drawn from, which make better pictures.
        """
        self.check_sample_size(n, steps)
        generator = given_or_fresh(generator, self.reference.device)
        path = AnnealingPath(self.undirected(label))
        counts = (min(_CHAINS_AT_ONCE, n - start) for start in range(0, n, _CHAINS_AT_ONCE))
        parts = [self.emit(path.sample(count, steps, generator), label, means, generator) for count in counts]
        return torch.cat(parts)
