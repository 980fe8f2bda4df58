"""The deep Boltzmann machine of Salakhutdinov and Hinton (2009)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.couplings import Coupling, Dense
from dbn.couplings.alternating import Alternating
from dbn.errors import DBNError, warn
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows, chain_start, check_weight_count, with_parameters
from dbn.models.generative import Generative
from dbn.models.layer_pair import linear
from dbn.models.layered import Layered, MeanField
from dbn.models.visible import VisibleLayer
from dbn.randomness import given_or_fresh
from dbn.registry import register
from dbn.units import Categorical, Units, UnitsSpec, build_units


@register
class DBM(Generative):
    """A Boltzmann machine in layers, undirected throughout. Hidden units are binary.

    Parameters
    ----------
    n_visible, hidden_layer_sizes : the sizes of the layers.
    visible : the visible units, as for `RBM`.
    classes : the number of label units. They form one more layer, joined to the top hidden layer.
    generator : draws the initial weights. Without one, `dbn.fit` draws them again from its seed.

    Examples
    --------
    >>> [means.shape for means in DBM(6, [4, 3]).mean_field(torch.ones(2, 6))]
    [torch.Size([2, 4]), torch.Size([2, 3])]
    """

    name = "dbm"
    upper_means: Tensor

    @torch.inference_mode(False)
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
        if units.has_lengths:
            raise DBNError(
                "A DBM cannot have multinomial units: its log Z would depend on each row's length."
            )
        if isinstance(hidden_layer_sizes, int) or not len(hidden_layer_sizes):
            raise DBNError("A DBM needs a list of at least one hidden layer size.")
        self.visible = VisibleLayer(units)
        self.classes = classes
        self._upper_units = [build_units("bernoulli", size) for size in hidden_layer_sizes]
        self._upper_units += [Categorical(classes)] if classes else []
        sizes = [n_visible, *(layer.size for layer in self._upper_units)]
        check_weight_count(sum(sizes[::2]) * sum(sizes[1::2]))
        self.weights = nn.ParameterList(torch.empty(pair) for pair in pairwise(sizes))
        self.biases = nn.ParameterList(torch.zeros(size) for size in sizes)
        # The data's mean activity above the visible layer: annealing starts from it.
        self.register_buffer("upper_means", torch.full((sum(sizes[1:]),), math.nan))
        self.draw_weights(generator)

    def couplings(self) -> Sequence[Coupling]:
        return [Dense(weight) for weight in self.weights]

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
        dbm = cls(sizes[0], sizes[1:])
        return with_parameters(dbm, [*dbm.weights, *dbm.biases], [*weights, *biases])

    def spec(self) -> dict[str, Any]:
        visible, *hidden = self.layer_units
        return {
            "visible": visible.spec(),
            "hidden": [units.size for units in hidden],
            "classes": self.classes,
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "DBM":
        visible = build_units(spec["visible"])
        return cls(visible.size, spec["hidden"], visible=visible, classes=spec["classes"])

    @property
    def layer_units(self) -> list[Units]:
        return [self.visible.units, *self._upper_units[: -1 if self.classes else None]]

    def layered(self) -> Layered:
        """This model on standard values, with any labels as the last layer. It shares the parameters."""
        return Layered(
            [self.visible.units, *self._upper_units], Alternating(self.couplings()), list(self.biases)
        )

    def _standard(self, visible: Any) -> Tensor:
        return self.visible.standardize(as_rows(visible, self.visible.units.size, self.reference))

    def energy(self, visible: Any, hidden: Sequence[Any]) -> Tensor:
        """E of each row. `hidden` has the states of each hidden layer, then any one-hot labels."""
        if len(hidden) != len(self._upper_units):
            raise DBNError(f"Expected states for {len(self._upper_units)} layers, but got {len(hidden)}.")
        pairs = zip(hidden, self._upper_units, strict=True)
        states = [as_rows(values, units.size, self.reference, "hidden") for values, units in pairs]
        return self.layered().energy([self._standard(visible), *states]) + self.visible.log_deviation.sum()

    @torch.no_grad()
    def infer(self, visible: Any, labels: Any = None, **limits: Any) -> MeanField:
        """Mean field over every layer, without a warning. See `mean_field`."""
        standard = self._standard(visible)
        if labels is not None:
            self.one_hot()
            labels = as_rows(labels, self.classes, self.reference, "one-hot label")
            if len(labels) != len(standard):
                raise DBNError(f"There are {len(labels)} rows of labels for {len(standard)} visible rows.")
        return self.layered().mean_field(standard, labels, guess=self.visible.standard_mean, **limits)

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

    def hidden_means(self, visible: Any, depth: int) -> list[Tensor]:
        return self.infer(visible).means[1 : depth + 1]

    def forward(self, visible: Any) -> Tensor:
        """`transform`, with a gradient through the iterations of mean field."""
        rows, layer = as_rows(visible, self.visible.units.size, self.reference), self.visible
        # NaN must stay out of the products, or it would reach the scale's gradient.
        standard = layer.standardize(rows.nan_to_num()).masked_fill(rows.isnan(), math.nan)
        guess = layer.standardize(layer.mean.nan_to_num())
        return self.layered().mean_field(standard, guess=guess).means[self.layer_number(None)]

    @torch.no_grad()
    def gibbs(self, visible: Any, *, steps: int = 1, generator: Generator | None = None) -> Tensor:
        """The visible states after `steps` sweeps over all layers. Each row is an independent chain.

        The hidden layers start as a draw given the row: by mean field, then by sweeps that hold the row.
        """
        rows = chain_start(self.visible.units, visible, steps, self.reference)
        generator = given_or_fresh(generator, rows.device)
        states = self.undirected().gibbs(self.data_states(rows, generator), steps, generator)
        return self.visible.restore(states[:, : rows.shape[1]]) if steps else rows.clone()

    @torch.no_grad()
    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Tensor:
        number = self.layer_number(layer)
        features = as_rows(features, self.layer_units[number].size, self.reference, "hidden")
        return self.visible.restore(self.layered().descend(features, number))

    def predict_proba(self, visible: Any) -> Tensor:
        """p(label | v), from the mean-field bound with each label clamped in turn.

        One mean field with the label left free would settle on whichever label it first leant to.
        """
        self.one_hot()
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

    @torch.no_grad()
    def undirected(self, label: int | None = None) -> Bipartite:
        """The even layers, the visible one first, against the odd layers, as one dense RBM."""
        layers = self.layered() if label is None else self.layered().given_top(self.one_hot(label))
        model, base = layers.bipartite(), self.visible.base()
        model = replace(
            model, coupling=Dense(model.weight), trajectory=self.trajectory if label is None else None
        )
        if base is None or self.upper_means.isnan().any():
            return model
        means = self.upper_means.split([units.size for units in self._upper_units])
        upper = zip(layers.units[2::2], means[1::2], strict=False)
        fields, precisions = zip(base, *(units.match(mean, mean) for units, mean in upper), strict=True)
        return replace(model, base=(torch.cat(fields), torch.cat(precisions)))

    def posterior(self, visible: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        return self.visible.standardize(visible), torch.cat(self.infer(visible).means[::2], 1)

    def unrolled(self) -> list[nn.Linear]:
        """One mean-field update of each hidden layer, which leaves a fixed point where it is."""
        weights, biases = list(self.weights), list(self.biases)
        weights[0] = weights[0] * (-self.visible.log_deviation).exp()[:, None]
        biases[1] = biases[1] - self.visible.location @ weights[0]
        return [
            linear(torch.cat([weights[i], *(above.T for above in weights[i + 1 : i + 2])]), biases[i + 1])
            for i in range(len(self.layer_units) - 1)
        ]

    def feedback(self, visible: Tensor) -> list[Tensor]:
        return self.infer(visible).means[2:]
