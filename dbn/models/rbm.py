"""The restricted Boltzmann machine."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.couplings import COUPLINGS, Coupling
from dbn.couplings.convolution import Convolution, by, map_sides
from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.models.checks import MAX_MAP_UNITS, as_rows, chain_start, check_weight_count, with_parameters
from dbn.models.generative import Model
from dbn.models.layer_pair import LayerPair
from dbn.models.visible import VisibleLayer
from dbn.randomness import given_or_fresh
from dbn.registry import register
from dbn.units import Bernoulli, Units, UnitsSpec, build_units
from dbn.units.base import whole
from dbn.units.pooled import Pooled


def filter_layer(shape: Any, filters: int, kernel: Any, pool: int) -> tuple[Units, dict[str, Any]]:
    """The hidden units of a convolutional RBM, and the geometry of its coupling."""
    if not isinstance(shape, Sequence) or len(shape) not in (2, 3):
        raise DBNError(f"Filters take (channels, height, width) or (channels, length), not {shape!r}.")
    inputs = [whole(side, "Each side of the input") for side in shape]
    sizes = kernel if isinstance(kernel, Sequence) else [kernel] * (len(inputs) - 1)
    sizes, filters, pool = [whole(k, "kernel") for k in sizes], whole(filters, "filters"), whole(pool, "pool")
    size = filters * math.prod(sides := map_sides(inputs, sizes, pool))
    if size > MAX_MAP_UNITS:
        raise DBNError(
            f"{filters:,} feature maps of {by(sides)} would be {size:,} units; the limit is "
            f"{MAX_MAP_UNITS:,}. Use fewer filters, or smaller images by data.image_shape."
        )
    geometry = {"inputs": inputs, "filters": filters, "kernel": sizes, "pool": pool}
    return Bernoulli(size) if pool == 1 else Pooled(size, sides, pool), geometry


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
        _geometry: dict[str, Any] | None = None,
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
        self.geometry, self.sizes = _geometry or {}, (n_visible, n_hidden)
        check_weight_count(math.prod(shape := self.coupling_kind.weight_shape(*self.sizes, **self.geometry)))
        self.weight = nn.Parameter(torch.empty(shape))
        self.visible = VisibleLayer(visible_units, self.coupling().channels)
        self.visible_bias = nn.Parameter(torch.zeros(n_visible))
        self.hidden_bias = nn.Parameter(torch.zeros(n_hidden // self.coupling().uses))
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

    @classmethod
    def convolutional(
        cls,
        shape: Sequence[int],
        *,
        filters: int,
        kernel: int | Sequence[int],
        pool: int = 1,
        visible: UnitsSpec = "bernoulli",
        generator: Generator | None = None,
    ) -> "RBM":
        """An RBM whose hidden units are feature maps. Rows may be flat or have the `shape`.

        Parameters
        ----------
        shape : (channels, height, width) for images, or (channels, length) for signals.
        filters, kernel : the number of maps, and the side or sides of a filter.
        pool : the side of the blocks in which at most one unit is on. Each block gives one feature.

        Examples
        --------
        >>> rbm = RBM.convolutional((1, 28, 28), filters=40, kernel=12, pool=2)
        >>> tuple(rbm.weight.shape), tuple(rbm(torch.ones(5, 1, 28, 28)).shape)
        ((40, 1, 12, 12), (5, 3240))
        """
        hidden, geometry = filter_layer(shape, filters, kernel, pool)
        return cls.between(build_units(visible, math.prod(shape)), hidden, geometry, generator)

    @classmethod
    def between(cls, visible: Units, hidden: Units, geometry: Any, generator: Generator | None) -> "RBM":
        """Dense, unless a `geometry` is given."""
        if geometry and len(visible.blocks) > 1:
            raise DBNError(
                "Filters take one unit family, and no label units. Put a dense layer on top for those."
            )
        own: Any = {"_coupling": Convolution.name, "_geometry": geometry} if geometry else {}
        return cls(visible.size, hidden.size, visible=visible, hidden=hidden, generator=generator, **own)

    def spec(self) -> dict[str, Any]:
        units = {"visible": self.visible.units.spec(), "hidden": self.hidden_units.spec()}
        return units | {"coupling": self.coupling_kind.name, "geometry": self.geometry}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "RBM":
        visible, hidden = build_units(spec["visible"]), build_units(spec["hidden"])
        own: Any = {"_coupling": spec.get("coupling", "dense"), "_geometry": spec.get("geometry")}
        return cls(visible.size, hidden.size, visible=visible, hidden=hidden, **own)

    @property
    def layer_units(self) -> list[Units]:
        return [self.visible.units, self.hidden_units]

    @torch.no_grad()
    def start_from(self, values: Tensor, weight: Tensor | None = None, resting_field: float = 0) -> None:
        """Set the scale and the biases so that the untrained model has about the marginals of this data."""
        self.visible.observe(values, weight)
        base = self.visible.base()
        assert base is not None
        coupling, field = self.coupling(), self.weight.new_full((self.sizes[1],), resting_field)
        self.visible_bias.copy_(coupling.down(-self.hidden_units.mean(field[None]), base[0])[0])
        biases = coupling.up(-self.visible.standard_mean[None], field)[0]
        self.hidden_bias.copy_(coupling.gathered(biases) / coupling.uses)

    def coupling(self) -> Coupling:
        return self.coupling_kind(self.weight, self.sizes, **self.geometry)

    def bipartite(self) -> Bipartite:
        """This model on standard values. It shares the parameters, but for the biases of feature maps."""
        coupling = self.coupling()
        biases = self.visible_bias, coupling.spread(self.hidden_bias)
        return Bipartite(self.visible.units, self.hidden_units, coupling, *biases)

    def undirected(self, label: int | None = None) -> Bipartite:
        if label is not None:
            raise DBNError("To draw a chosen label, use dbn.DBN.from_rbms([rbm], labels=True).sample.")
        return replace(self.bipartite(), base=self.visible.base(), trajectory=self.trajectory).detached()

    def layer_pair(self) -> LayerPair:
        visible, coupling = self.visible, self.coupling().onward()
        biases = self.visible_bias, coupling.spread(self.hidden_bias)
        model = Bipartite(visible.units, self.hidden_units.output, coupling, *biases)
        return LayerPair(model, visible.location, visible.log_deviation.exp(), visible.mean)

    def _visible_rows(self, visible: Any) -> Tensor:
        return as_rows(visible, len(self.visible_bias), self.weight)

    def _hidden_rows(self, hidden: Any) -> Tensor:
        return as_rows(hidden, self.sizes[1], self.weight, "hidden")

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
        return ", ".join(
            f"{key}={own}" for key, own in {"hidden": self.hidden_units, **self.geometry}.items()
        )
