"""What an RBM, a deep belief network and a deep Boltzmann machine have in common."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.couplings import Coupling
from dbn.couplings.convolution import by
from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.models.stored import Stored
from dbn.models.visible import VisibleLayer
from dbn.randomness import given_or_fresh
from dbn.registry import METHODS
from dbn.units import Units

MAX_SAMPLE_VALUES = 2**30
_SETTLING_SWEEPS = 10


def padded(rows: Tensor, width: int) -> Tensor:
    """The rows with unobserved columns added, such as labels or the upper layers of a DBM."""
    return torch.nn.functional.pad(rows, (0, width - rows.shape[1]), value=torch.nan)


class Model(Stored):
    """A density over visible rows, with an undirected part in which Markov chains run."""

    classes = 0
    """The number of label units."""
    _start, is_seeded = math.nan, True
    trajectory: Tensor | None
    """That of `undirected()`, if trajectory tempering trained it. A DBN's is its top RBM's."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("trajectory", None)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        # Training decides how many rungs there are, and whether there are any.
        given = state.get(f"{prefix}trajectory")
        self.trajectory = None if given is None else self.reference.new_empty(given.shape)
        super()._load_from_state_dict(state, prefix, *others)

    @property
    @abstractmethod
    def layer_units(self) -> list[Units]:
        """The units of the visible layer and of each hidden layer, labels aside."""

    @abstractmethod
    def undirected(self, label: int | None = None) -> Bipartite:
        """The part of the model that chains run in, outside autograd, given the label if there is one."""

    @torch.no_grad()
    def emit(self, states: Tensor, label: int | None, means: bool, generator: Generator) -> Tensor:
        """Visible rows from the visible-side `states` of chains in `undirected(label)`."""
        model, units = self.undirected(label), self.bottom.units
        field = model.visible_field(model.hidden.sample(model.hidden_field(states), generator))
        field = field[:, : units.size]
        return self.bottom.restore(units.mean(field) if means else units.sample(field, generator))

    @property
    def bottom(self) -> VisibleLayer:
        """The layer that sees the data. In a DBN of one RBM it ends with any labels."""
        return next(part for part in self.modules() if type(part) is VisibleLayer)

    @property
    def reference(self) -> Tensor:
        """A tensor with the model's dtype and device."""
        return next(self.parameters())

    def couplings(self) -> Sequence[Coupling]:
        """The weights that a new model draws at random."""
        return []

    @torch.no_grad()
    def draw_weights(self, generator: Generator | None) -> None:
        noise = given_or_fresh(generator, getattr(generator, "device", "cpu"))
        for coupling in self.couplings():
            coupling.weight.copy_(coupling.initial_weight(noise))
        self._start, self.is_seeded = self._checksum(), generator is not None

    def _checksum(self) -> float:
        return sum(float(values.detach().abs().sum(dtype=torch.float64)) for values in self.parameters())

    @property
    def is_untouched(self) -> bool:
        """Whether nothing has trained or set the parameters, so that training may choose its own start."""
        return not self.bottom.has_seen_data and math.isclose(self._checksum(), self._start, rel_tol=1e-12)

    @property
    def widest(self) -> int:
        """The most values that one row has in any layer, before any pooling."""
        sizes = [*(units.size for units in self.layer_units), *(one.shape[1] for one in self.couplings())]
        return max(sizes)

    @property
    def fan(self) -> int:
        """The most weights that meet in one unit, which the usual learning rates follow."""
        return max(one.fan for one in self.couplings()) if self.geometries[0] else self.widest

    @property
    def geometries(self) -> list[dict[str, Any]]:
        """For each hidden layer, the geometry of its filters, or nothing if it is dense."""
        return [coupling.geometry for coupling in self.couplings()][: len(self.layer_units) - 1]

    @property
    def layer_names(self) -> list[str]:
        names = [str(units) for units in self.layer_units]
        for layer, own in enumerate(filter(None, self.geometries), 1):
            names[layer] += f" ({own['filters']} filters of {by(own['kernel'])}, pool {own['pool']})"
        return names

    @property
    def weight_count(self) -> int:
        """A weight that is shared counts each time that it is used."""
        layers = zip(self.couplings(), pairwise(self.layer_units), strict=False)
        return sum(one.products if one.geometry else low.size * high.size for one, (low, high) in layers)

    def one_hot(self, label: int = 0) -> Tensor:
        if not self.classes:
            raise DBNError("This model has no label units. Train it with `labels: true` under `model`.")
        if not 0 <= label < self.classes:
            raise DBNError(f"Label {label} is out of range: this model has labels 0 to {self.classes - 1}.")
        return torch.eye(self.classes).to(self.reference)[label]

    def check_sample_size(self, n: int, steps: int) -> None:
        if not all(isinstance(count, Integral) and count >= 1 for count in (n, steps)):
            raise DBNError(f"Sampling needs at least 1 row and 1 step, as integers, not {n} and {steps}.")
        if n * self.layer_units[0].size > MAX_SAMPLE_VALUES:
            limit = MAX_SAMPLE_VALUES // self.layer_units[0].size
            raise DBNError(f"{n:,} samples would not fit in memory; the limit is {limit:,} at a time.")

    def chain_labels(self, n: int, generator: Generator) -> Tensor | None:
        """The label to hold in each chain that is given none, if free chains would get their shares wrong."""
        return None

    @torch.no_grad()
    def sample(
        self,
        n: int,
        *,
        steps: int = 1000,
        label: int | None = None,
        means: bool = False,
        method: str = "auto",
        temperatures: int = 1,
        generator: Generator | None = None,
    ) -> Tensor:
        """Draw `n` visible rows, (n, visible), each from its own chain of `steps` sweeps.

        `label` clamps the label units to that index. `means=True` returns the means that the visible
        states would be drawn from, which make better pictures. `method` names a sampler; `auto` is
        tempering if there are several `temperatures`, else `trajectory` if that trained the model, else
        Gibbs sampling after annealing.
        """
        self.check_sample_size(n, steps)
        generator = given_or_fresh(generator, self.reference.device)
        if label is None and (labels := self.chain_labels(n, generator)) is not None:
            chain: Any = {"steps": steps, "means": means, "method": method, "temperatures": temperatures}
            counts = ((own, count) for own, count in enumerate(labels.bincount().tolist()) if count)
            rows = torch.cat(
                [self.sample(count, label=own, generator=generator, **chain) for own, count in counts]
            )
            return rows[labels.argsort(stable=True).argsort()]
        model = self.undirected(label)
        usual = "tempering" if temperatures != 1 else "pcd" if model.trajectory is None else "trajectory"
        kind = METHODS.find(usual if method == "auto" else method)
        if not hasattr(kind, "draw"):
            raise DBNError(f"{method} is a learner, which draws no samples. Choose a sampler, such as pcd.")
        sampler = kind.made() if temperatures == 1 else kind.made(temperatures=temperatures)
        parts = sampler.draw(model, n, steps, generator)
        return torch.cat([self.emit(states, label, means, generator) for states in parts])


class Generative(Model):
    """A DBN or a DBM. Rows are (rows, visible), and NaN in them marks a missing value."""

    @abstractmethod
    def hidden_means(self, visible: Any, depth: int) -> list[Tensor]:
        """The features of the lowest `depth` hidden layers."""

    def transform(self, visible: Any, *, layer: int | None = None) -> Tensor:
        """The features in hidden layer `layer`, from 1; by default the top."""
        return self.hidden_means(visible, self.layer_number(layer))[-1]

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
    def unrolled(self) -> list[Any]:
        """A layer of a feed-forward network for each hidden layer. Its last inputs take any `feedback`."""

    def feedback(self, visible: Tensor) -> list[Tensor]:
        """What each hidden layer hears from above, given these rows."""
        return []

    @abstractmethod
    def posterior(self, visible: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """For the visible side of `undirected()`: its first values given these rows, and a guess at all."""

    @torch.no_grad()
    def data_states(self, visible: Tensor, generator: Generator) -> Tensor:
        """For each row, a visible-side state of `undirected()`, drawn about as the posterior would."""
        known, guess = self.posterior(self.layer_units[0].to_states(visible, generator), generator)
        clamp = padded(known, guess.shape[1])
        if not clamp.isnan().any():
            return clamp
        return self.undirected().like(guess).gibbs(guess, _SETTLING_SWEEPS, generator, clamp)

    def forward(self, visible: Any) -> Tensor:
        return self.transform(visible)

    def layer_number(self, layer: int | None) -> int:
        depth = len(self.layer_units) - 1
        if layer is not None and not 1 <= layer <= depth:
            raise DBNError(f"There is no hidden layer {layer}: they are numbered 1 to {depth}.")
        return layer or depth
