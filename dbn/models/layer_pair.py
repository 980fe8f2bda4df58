"""The deterministic passes between two neighbouring layers of a stack."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dbn import kernels
from dbn.models.bipartite import Bipartite
from dbn.models.filters import Filters
from dbn.units import Units

_FILL_ITERATIONS = 25


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A Linear layer with copies of `weight`, (inputs, outputs), and `bias`."""
    layer = nn.Linear(len(weight), len(bias), device="meta")
    layer.weight = nn.Parameter(weight.detach().T.clone(memory_format=torch.contiguous_format))
    layer.bias = nn.Parameter(bias.detach().clone())
    return layer


def plain_layers(layers: Sequence[Any], outputs: Sequence[Units | None]) -> nn.Sequential:
    """Copies in torch.nn alone, each followed by its units' activation. Filters take flat rows or images."""
    maps = [layer for layer in layers if isinstance(layer, Filters)]
    parts = [part for layer in maps for part in (layer.plain(), layer.plain_pooling())]
    if maps:
        parts = [nn.Flatten(), nn.Unflatten(1, tuple(maps[0].geometry["inputs"])), *parts, nn.Flatten()]
    for layer, units in zip(layers[len(maps) :], outputs[len(maps) :], strict=True):
        parts += [linear(layer.weight.T, layer.bias), *(units.activation() if units else [])]
    return nn.Sequential(*parts).to(layers[0].weight)


@dataclass(frozen=True)
class LayerPair:
    """`standard` works on standard lower values, and its coupling may differ in its two directions.

    Products here are torch's own, so that a row's features do not depend on the size of its batch.
    """

    standard: Bipartite
    location: Tensor
    scale: Tensor
    lower_mean: Tensor

    @property
    def lower(self) -> Units:
        return self.standard.visible

    @property
    def upper(self) -> Units:
        return self.standard.hidden

    def standardize(self, values: Tensor) -> Tensor:
        return (values - self.location) / self.scale if self.lower.is_real else values

    def log_jacobian(self, values: Tensor) -> Tensor | float:
        if not self.lower.is_real:
            return 0.0
        return -self.scale.log().expand_as(values).masked_fill(values.isnan(), 0).sum(1)

    @kernels.use("torch")
    def up_field(self, values: Tensor) -> Tensor:
        return self.standard.hidden_field(self.standardize(values))

    @kernels.use("torch")
    def down_field(self, features: Tensor) -> Tensor:
        return self.standard.visible_field(features)

    def up(self, values: Tensor) -> Tensor:
        return self.upper.feature(self.up_field(values))

    def down(self, features: Tensor) -> Tensor:
        return self.location + self.scale * self.lower.mean(self.down_field(features))

    def fill(self, values: Tensor) -> Tensor:
        """Replace each NaN by its mean-field expectation given the rest of its row."""
        gaps = values.isnan()
        incomplete = gaps.any(1)
        # An exported graph cannot branch, so it fills a selection of no rows.
        if not torch.compiler.is_exporting() and not incomplete.any():
            return values
        gaps, rows = gaps[incomplete], values[incomplete]
        rows = torch.where(gaps, self.lower_mean.nan_to_num(), rows)
        for _ in range(_FILL_ITERATIONS):
            rows = torch.where(gaps, self.down(self.upper.mean(self.up_field(rows))), rows)
        return values.index_put((incomplete,), rows)

    def up_layer(self) -> Any:
        """`up_field` as one Linear layer or as Filters, with the scaling folded in."""
        if self.standard.coupling.channels:
            return Filters.of(self.standard.coupling, self.standard.hidden_bias, self.location, self.scale)
        weight = self.standard.weight / self.scale[:, None]
        return linear(weight, self.standard.hidden_bias - self.location @ weight)

    def down_linear(self) -> nn.Linear:
        """`down_field` in the data's scale, as one Linear layer."""
        bias = self.standard.visible_bias
        with kernels.use("torch"):
            weight = self.standard.coupling.down(torch.eye(self.upper.size).to(bias), torch.zeros_like(bias))
        return linear(weight * self.scale, bias * self.scale + self.location)
