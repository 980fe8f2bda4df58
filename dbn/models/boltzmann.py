"""The deep Boltzmann machine of Salakhutdinov and Hinton (2009)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.errors import DBNError, warn
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows, check_label, check_weight_count
from dbn.models.generative import Generative
from dbn.models.layered import Layered, MeanField
from dbn.models.rbm import initial_weight
from dbn.models.visible import VisibleLayer
from dbn.randomness import given_or_fresh
from dbn.units import Bernoulli, Categorical, Multinomial, Units, UnitsSpec, build_units


class DBM(Generative):
    """A Boltzmann machine in layers, undirected throughout. Hidden units are binary.

    Parameters
    ----------
    n_visible, hidden_layer_sizes : the sizes of the layers.
    visible : the visible units, as for `RBM`.
    classes : the number of label units. They form one more layer, joined to the top hidden layer.
    generator : draws the initial weights.

    Examples
    --------
    >>> [means.shape for means in DBM(6, [4, 3]).mean_field(torch.ones(2, 6))]
    [torch.Size([2, 4]), torch.Size([2, 3])]
    """

    upper_means: Tensor

    def __init__(
        self,
        n_visible: int,
        hidden_layer_sizes: Sequence[int],
        *,
        visible: UnitsSpec = "bernoulli",
        classes: int = 0,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        units = build_units(visible, n_visible)
        if any(isinstance(block, Multinomial) for _, block in units.blocks):
            raise DBNError(
                "A DBM cannot have multinomial units: its log Z would depend on each row's length."
            )
        if isinstance(hidden_layer_sizes, int) or not len(hidden_layer_sizes):
            raise DBNError("A DBM needs a list of at least one hidden layer size.")
        self.visible = VisibleLayer(units)
        self.classes = classes
        self._upper_units = [build_units("bernoulli", size) for size in hidden_layer_sizes]
        self._upper_units += [Categorical([classes])] if classes else []
        sizes = [n_visible, *(layer.size for layer in self._upper_units)]
        check_weight_count(sum(sizes[::2]) * sum(sizes[1::2]))
        generator = given_or_fresh(generator)
        self.weights = nn.ParameterList(initial_weight(*pair, generator) for pair in pairwise(sizes))
        self.biases = nn.ParameterList(torch.zeros(size) for size in sizes)
        # The data's mean activity above the visible layer: annealing starts from it.
        self.register_buffer("upper_means", torch.full((sum(sizes[1:]),), math.nan))

    @classmethod
    def from_parameters(cls, weights: Sequence[Any], biases: Sequence[Any]) -> "DBM":
        """A binary DBM with copies of these parameters, in their dtype.

        `weights[i]` is (layer i, layer i + 1), and `biases[0]` is the visible layer's.
        """
        weights, biases = [torch.as_tensor(w) for w in weights], [torch.as_tensor(b) for b in biases]
        shapes, sizes = [tuple(w.shape) for w in weights], [b.numel() for b in biases]
        if not weights or shapes != list(pairwise(sizes)) or any(bias.ndim != 1 for bias in biases):
            raise DBNError(
                f"Weights of shapes {shapes} do not join layers of sizes {sizes}. Give one bias vector for "
                "each layer, the visible one first, and one (lower, upper) matrix between each two."
            )
        first = weights[0]
        dbm = cls(sizes[0], sizes[1:]).to(first.device, first.dtype if first.is_floating_point() else None)
        with torch.no_grad():
            for own, given in zip([*dbm.weights, *dbm.biases], [*weights, *biases], strict=True):
                own.copy_(given)
        if not all(parameter.isfinite().all() for parameter in dbm.parameters()):
            raise DBNError("The parameters hold NaN or infinity.")
        return dbm

    @property
    def layer_units(self) -> list[Units]:
        return [self.visible.units, *(units for units in self._upper_units if isinstance(units, Bernoulli))]

    def layered(self) -> Layered:
        """The maths of this model on standard values, labels as the last layer. It shares the parameters."""
        links = [kernels.Link(weight) for weight in self.weights]
        return Layered([self.visible.units, *self._upper_units], links, list(self.biases))

    def _standard(self, visible: Any) -> Tensor:
        return self.visible.standardize(as_rows(visible, self.visible.units.size, self.reference))

    def energy(self, visible: Any, hidden: Sequence[Any]) -> Tensor:
        """E of each row. `hidden` has the states of each hidden layer, then any one-hot labels."""
        if len(hidden) != len(self._upper_units):
            raise DBNError(f"Expected states for {len(self._upper_units)} layers, but got {len(hidden)}.")
        pairs = zip(hidden, self._upper_units, strict=True)
        states = [as_rows(values, units.size, self.reference, "hidden") for values, units in pairs]
        return self.layered().energy([self._standard(visible), *states]) + self.visible.log_scale.sum()

    @torch.no_grad()
    def infer(self, visible: Any, labels: Any = None, **limits: Any) -> MeanField:
        """Mean field over every layer, without a warning. See `mean_field`."""
        standard = self._standard(visible)
        if labels is not None:
            check_label(0, self.classes)
            labels = as_rows(labels, self.classes, self.reference, "one-hot label")
            if len(labels) != len(standard):
                raise DBNError(f"There are {len(labels)} rows of labels for {len(standard)} visible rows.")
        guess = self.visible.standardize(self.visible.mean).nan_to_num()
        return self.layered().mean_field(standard, labels, guess=guess, **limits)

    def mean_field(
        self,
        visible: Any,
        *,
        labels: Any = None,
        tolerance: float = 1e-5,
        max_iterations: int = 200,
        damping: float = 0.0,
    ) -> list[Tensor]:
        """The mean of each hidden layer under the factorised approximation to p(hidden | visible).

        NaN leaves a visible unit unobserved. `labels` is one-hot, with NaN rows or None for unobserved.
        A row has converged when no mean would move by more than `tolerance`; a warning names the rows
        that have not. `damping` is the share of the old mean that each update keeps.
        """
        if not (0 <= damping < 1 and max_iterations >= 1 and tolerance >= 0):
            raise DBNError("Mean field needs 0 ≤ damping < 1, max_iterations ≥ 1 and tolerance ≥ 0.")
        result = self.infer(
            visible, labels, tolerance=tolerance, max_iterations=max_iterations, damping=damping
        )
        if stuck := (~result.converged).nonzero()[:, 0].tolist():
            warn(
                f"Mean field did not converge in {len(stuck)} of {len(result.converged)} rows (such as "
                f"{stuck[:10]}). Raise max_iterations, now {max_iterations}."
            )
        return result.means[1 : len(self.layer_units)]

    def transform(self, visible: Any, *, layer: int | None = None) -> Tensor:
        return self.infer(visible).means[self.layer_number(layer)]

    @torch.no_grad()
    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Tensor:
        number = self.layer_number(layer)
        features = as_rows(features, self.layer_units[number].size, self.reference, "hidden")
        return self.visible.restore(self.layered().descend(features, number))

    def predict_proba(self, visible: Any) -> Tensor:
        """p(label | v), from the mean-field bound with each label clamped in turn.

        One mean field with the label left free would settle on whichever label it first leant to.
        """
        check_label(0, self.classes)
        layers, standard = self.layered(), self._standard(visible)
        labels = torch.eye(self.classes).to(standard)[:, None].expand(-1, len(standard), -1)
        with torch.no_grad():
            bounds = [layers.bound(self.infer(visible, label).means, standard) for label in labels]
        return torch.stack(bounds, 1).softmax(1)

    @torch.no_grad()
    def fill(self, visible: Tensor) -> Tensor:
        gaps = visible.isnan()
        if not gaps.any():
            return visible
        return torch.where(gaps, self.visible.restore(self.infer(visible).means[0]), visible)

    def _given(self, label: int | None) -> Layered:
        if label is None:
            return self.layered()
        check_label(label, self.classes)
        return self.layered().given_top(torch.eye(self.classes).to(self.reference)[label])

    @torch.no_grad()
    def undirected(self, label: int | None = None) -> Bipartite:
        """The even layers, the visible one first, against the odd layers."""
        layers, base = self._given(label), self.visible.base()
        if base is not None and not self.upper_means.isnan().any():
            means = self.upper_means.split([units.size for units in self._upper_units])
            upper = zip(layers.units[2::2], means[1::2], strict=False)
            fields, precisions = zip(base, *(units.match(mean, mean) for units, mean in upper), strict=True)
            return layers.bipartite((torch.cat(fields), torch.cat(precisions)))
        return layers.bipartite()

    @torch.no_grad()
    def emit(self, states: Tensor, label: int | None, means: bool, generator: Generator) -> Tensor:
        model, units = self.undirected(label), self.visible.units
        field = model.visible_field(model.hidden.sample(model.hidden_field(states), generator))
        field = field[:, : units.size]
        return self.visible.restore(units.mean(field) if means else units.sample(field, generator))
