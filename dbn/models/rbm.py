"""The restricted Boltzmann machine."""

import math
from numbers import Integral
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows, check_complete, check_weight_count
from dbn.models.visible import VisibleLayer
from dbn.randomness import given_or_fresh
from dbn.units import Multinomial, UnitsSpec, build_units


def initial_weight(rows: int, columns: int, generator: Generator) -> Tensor:
    """Small enough for any pair of families to be normalisable, large enough to tell units apart."""
    deviation = min(0.1, 0.5 / (math.sqrt(rows) + math.sqrt(columns)))
    return deviation * torch.randn(rows, columns, generator=generator, device=generator.device).cpu()


class RBM(nn.Module):
    """A restricted Boltzmann machine. With binary units, E(v, h) = −a·v − b·h − vᵀWh.

    Parameters
    ----------
    n_visible, n_hidden : the sizes of the two layers.
    visible, hidden : a unit family's name; or a dict such as ``{"units": "binomial", "trials": 5}``;
        or, for the visible layer, a list of such dicts, each with a ``"size"``.
    generator : draws the initial weights.

    Examples
    --------
    >>> rbm = RBM(6, 3)
    >>> rbm.hidden_mean(torch.ones(2, 6)).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        n_visible: int,
        n_hidden: int,
        *,
        visible: UnitsSpec = "bernoulli",
        hidden: UnitsSpec = "bernoulli",
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        visible_units, self.hidden_units = build_units(visible, n_visible), build_units(hidden, n_hidden)
        if len(self.hidden_units.blocks) > 1:
            raise DBNError("A hidden layer has one unit family; only a visible layer can mix them.")
        if isinstance(self.hidden_units, Multinomial):
            raise DBNError(
                "multinomial units count a row's words, so they cannot be hidden. Use categorical."
            )
        check_weight_count(n_visible * n_hidden)
        self.visible = VisibleLayer(visible_units)
        self.weight = nn.Parameter(initial_weight(n_visible, n_hidden, given_or_fresh(generator)))
        self.visible_bias = nn.Parameter(torch.zeros(n_visible))
        self.hidden_bias = nn.Parameter(torch.zeros(n_hidden))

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
        rbm = cls(*weight.shape).to(weight.device, weight.dtype if weight.is_floating_point() else None)
        with torch.no_grad():
            rbm.weight.copy_(weight)
            rbm.visible_bias.copy_(visible_bias)
            rbm.hidden_bias.copy_(hidden_bias)
        if not all(parameter.isfinite().all() for parameter in rbm.parameters()):
            raise DBNError("The parameters hold NaN or infinity.")
        return rbm

    @torch.no_grad()
    def start_from(self, values: Tensor) -> None:
        """Set the scale and the biases so that the untrained model has about the marginals of this data."""
        self.visible.observe(values)
        base = self.visible.base()
        assert base is not None
        mean = self.visible.standardize(self.visible.mean)
        resting = self.hidden_units.mean(torch.zeros_like(self.hidden_bias)[None])[0]
        self.visible_bias.copy_(base[0] - self.weight @ resting)
        self.hidden_bias.copy_(-mean @ self.weight)

    def bipartite(self, *, with_base: bool = True) -> Bipartite:
        """The maths of this model on standard values. It shares the parameters."""
        base = self.visible.base() if with_base else None
        link = kernels.Link(self.weight)
        return Bipartite(
            self.visible.units, self.hidden_units, link, self.visible_bias, self.hidden_bias, base
        )

    def _visible_rows(self, visible: Any) -> Tensor:
        return as_rows(visible, self.weight.shape[0], self.weight)

    def _hidden_rows(self, hidden: Any) -> Tensor:
        return as_rows(hidden, self.weight.shape[1], self.weight, "hidden")

    def energy(self, visible: Any, hidden: Any) -> Tensor:
        """E(v, h) of each row."""
        visible, hidden = self._visible_rows(visible), self._hidden_rows(hidden)
        if len(visible) != len(hidden) and 1 not in (len(visible), len(hidden)):
            raise DBNError(f"There are {len(visible)} visible rows, but {len(hidden)} hidden ones.")
        energy = self.bipartite(with_base=False).energy(self.visible.standardize(visible), hidden)
        return energy + self.visible.log_scale.sum()

    def free_energy(self, visible: Any) -> Tensor:
        """F(v) of each row, where p(v) = exp(−F(v)) / Z."""
        standard = self.visible.standardize(self._visible_rows(visible))
        return self.bipartite(with_base=False).free_energy(standard) + self.visible.log_scale.sum()

    def hidden_mean(self, visible: Any) -> Tensor:
        """E[h | v], as (rows, hidden)."""
        standard = self.visible.standardize(self._visible_rows(visible))
        return self.hidden_units.mean(self.bipartite(with_base=False).hidden_field(standard))

    def visible_mean(self, hidden: Any) -> Tensor:
        """E[v | h], as (rows, visible)."""
        field = self.bipartite(with_base=False).visible_field(self._hidden_rows(hidden))
        return self.visible.restore(self.visible.units.mean(field))

    def forward(self, visible: Any) -> Tensor:
        return self.hidden_mean(visible)

    @torch.no_grad()
    def gibbs(self, visible: Any, *, steps: int = 1, generator: Generator | None = None) -> Tensor:
        """The visible states after `steps` block Gibbs sweeps. Each row is an independent chain."""
        if not isinstance(steps, Integral) or steps < 0:
            raise DBNError(f"steps must be a whole number from 0, not {steps!r}.")
        visible = self._visible_rows(visible)
        # On a GPU, looking at the values would make the host wait.
        if visible.is_cpu:
            check_complete(self.visible.units, visible)
        standard = self.visible.standardize(visible)
        generator = given_or_fresh(generator, self.weight.device)
        return self.visible.restore(self.bipartite(with_base=False).gibbs(standard, steps, generator))

    def extra_repr(self) -> str:
        return f"hidden={self.hidden_units}"
