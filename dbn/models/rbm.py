"""The restricted Boltzmann machine."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.couplings import COUPLINGS, Coupling
from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows, chain_start, check_weight_count, with_parameters
from dbn.models.generative import Model
from dbn.models.layer_pair import LayerPair
from dbn.models.visible import VisibleLayer
from dbn.randomness import given_or_fresh
from dbn.registry import register
from dbn.units import Units, UnitsSpec, build_units


@register
class RBM(Model):
    """A restricted Boltzmann machine. With binary units, E(v, h) = −a·v − b·h − vᵀWh.

    Parameters
    ----------
    n_visible, n_hidden : the sizes of the two layers.
    visible, hidden : a unit family's name; or a dict such as ``{"units": "binomial", "trials": 5}``;
        or, for the visible layer, a list of such dicts, each with a ``"size"``.
    generator : draws the initial weights. Without one, `dbn.fit` draws them again from its seed.

    Examples
    --------
    >>> rbm = RBM(6, 3)
    >>> rbm.hidden_mean(torch.ones(2, 6)).shape
    torch.Size([2, 3])
    """

    name = "rbm"

    @torch.inference_mode(False)
    def __init__(
        self,
        n_visible: int,
        n_hidden: int,
        *,
        visible: UnitsSpec = "bernoulli",
        hidden: UnitsSpec = "bernoulli",
        generator: Generator | None = None,
        _coupling: str = "dense",
    ) -> None:
        super().__init__()
        visible_units, self.hidden_units = build_units(visible, n_visible), build_units(hidden, n_hidden)
        if len(self.hidden_units.blocks) > 1:
            raise DBNError("A hidden layer has one unit family; only a visible layer can mix them.")
        if self.hidden_units.has_lengths:
            raise DBNError(
                "multinomial units count a row's words, so they cannot be hidden. Use categorical."
            )
        self.coupling_kind: type[Coupling] = COUPLINGS.find(_coupling)
        check_weight_count(math.prod(shape := self.coupling_kind.weight_shape(n_visible, n_hidden)))
        self.visible = VisibleLayer(visible_units)
        self.weight = nn.Parameter(torch.empty(shape))
        self.visible_bias = nn.Parameter(torch.zeros(n_visible))
        self.hidden_bias = nn.Parameter(torch.zeros(n_hidden))
        self.draw_weights(generator)

    def couplings(self) -> Sequence[Coupling]:
        return [self.coupling()]

    @classmethod
    def from_parameters(cls, weight: Any, visible_bias: Any, hidden_bias: Any) -> "RBM":
        """A binary RBM with copies of these parameters, in the dtype of `weight`, (visible, hidden)."""
        weight, visible_bias, hidden_bias = map(torch.as_tensor, (weight, visible_bias, hidden_bias))
        if weight.ndim != 2 or (visible_bias.shape, hidden_bias.shape) != (
            weight.shape[:1],
            weight.shape[1:],
        ):
            raise DBNError(
                "Expected weight (visible, hidden), visible_bias (visible,) and hidden_bias (hidden,); got "
                f"{tuple(weight.shape)}, {tuple(visible_bias.shape)} and {tuple(hidden_bias.shape)}."
            )
        rbm = cls(*weight.shape)
        own = rbm.weight, rbm.visible_bias, rbm.hidden_bias
        return with_parameters(rbm, own, [weight, visible_bias, hidden_bias])

    def spec(self) -> dict[str, Any]:
        units = {"visible": self.visible.units.spec(), "hidden": self.hidden_units.spec()}
        return units | {"coupling": self.coupling_kind.name}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "RBM":
        visible, hidden = build_units(spec["visible"]), build_units(spec["hidden"])
        kind = spec.get("coupling", "dense")
        return cls(visible.size, hidden.size, visible=visible, hidden=hidden, _coupling=kind)

    @property
    def layer_units(self) -> list[Units]:
        return [self.visible.units, self.hidden_units]

    @torch.no_grad()
    def start_from(self, values: Tensor, weight: Tensor | None = None) -> None:
        """Set the scale and the biases so that the untrained model has about the marginals of this data."""
        self.visible.observe(values, weight)
        base = self.visible.base()
        assert base is not None
        model = self.bipartite()
        resting = self.hidden_units.mean(torch.zeros_like(self.hidden_bias)[None])
        self.visible_bias.copy_(model.coupling.down(-resting, base[0])[0])
        self.hidden_bias.copy_(model.coupling.up(-self.visible.standard_mean[None], 0 * self.hidden_bias)[0])

    def coupling(self) -> Coupling:
        return self.coupling_kind(self.weight, (len(self.visible_bias), len(self.hidden_bias)))

    def bipartite(self) -> Bipartite:
        """This model on standard values. It shares the parameters."""
        biases = self.visible_bias, self.hidden_bias
        return Bipartite(self.visible.units, self.hidden_units, self.coupling(), *biases)

    def undirected(self, label: int | None = None) -> Bipartite:
        if label is not None:
            raise DBNError("To draw a chosen label, use dbn.DBN.from_rbms([rbm], labels=True).sample.")
        return replace(self.bipartite(), base=self.visible.base(), trajectory=self.trajectory).detached()

    def layer_pair(self) -> LayerPair:
        visible = self.visible
        return LayerPair(self.bipartite(), visible.location, visible.log_deviation.exp(), visible.mean)

    def _visible_rows(self, visible: Any) -> Tensor:
        return as_rows(visible, len(self.visible_bias), self.weight)

    def _hidden_rows(self, hidden: Any) -> Tensor:
        return as_rows(hidden, len(self.hidden_bias), self.weight, "hidden")

    def energy(self, visible: Any, hidden: Any) -> Tensor:
        """E(v, h) of each row."""
        visible, hidden = self._visible_rows(visible), self._hidden_rows(hidden)
        if len(visible) != len(hidden) and 1 not in (len(visible), len(hidden)):
            raise DBNError(f"There are {len(visible)} visible rows, but {len(hidden)} hidden ones.")
        energy = self.bipartite().energy(self.visible.standardize(visible), hidden)
        return energy + self.visible.log_deviation.sum()

    def free_energy(self, visible: Any) -> Tensor:
        """F(v) of each row, where p(v) = exp(−F(v)) / Z."""
        standard = self.visible.standardize(self._visible_rows(visible))
        return self.bipartite().free_energy(standard) + self.visible.log_deviation.sum()

    def hidden_mean(self, visible: Any) -> Tensor:
        """E[h | v], as (rows, hidden)."""
        return self.bipartite().hidden_mean(self.visible.standardize(self._visible_rows(visible)))

    def visible_mean(self, hidden: Any) -> Tensor:
        """E[v | h], as (rows, visible)."""
        return self.visible.restore(self.bipartite().visible_mean(self._hidden_rows(hidden)))

    def forward(self, visible: Any) -> Tensor:
        """The features, as a DBN and its exported layers give them: the means, or ReLU for `relu` units."""
        field = self.bipartite().hidden_field(self.visible.standardize(self._visible_rows(visible)))
        return self.hidden_units.feature(field)

    @torch.no_grad()
    def gibbs(self, visible: Any, *, steps: int = 1, generator: Generator | None = None) -> Tensor:
        """The visible states after `steps` block Gibbs sweeps. Each row is an independent chain."""
        standard = self.visible.standardize(chain_start(self.visible.units, visible, steps, self.weight))
        generator = given_or_fresh(generator, self.weight.device)
        return self.visible.restore(self.bipartite().like(standard).gibbs(standard, steps, generator))

    def extra_repr(self) -> str:
        return f"hidden={self.hidden_units}"
