"""The deterministic passes between two neighbouring layers of a stack."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dbn.units import Units

_FILL_ITERATIONS = 25


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A Linear layer with copies of `weight`, (inputs, outputs), and `bias`."""
    layer = nn.Linear(len(weight), len(bias), device="meta")
    layer.weight = nn.Parameter(weight.detach().T.clone(memory_format=torch.contiguous_format))
    layer.bias = nn.Parameter(bias.detach().clone())
    return layer


@dataclass(frozen=True)
class Level:
    """Weights are (inputs, outputs) in their own direction, and act on standard lower values."""

    lower: Units
    upper: Units
    up_weight: Tensor
    up_bias: Tensor
    down_weight: Tensor
    down_bias: Tensor
    location: Tensor
    scale: Tensor
    lower_mean: Tensor

    def up_field(self, values: Tensor) -> Tensor:
        standard = (values - self.location) / self.scale if self.lower.is_real else values
        return torch.addmm(self.up_bias, standard, self.up_weight)

    def down_field(self, features: Tensor) -> Tensor:
        return torch.addmm(self.down_bias, features, self.down_weight)

    def up(self, values: Tensor) -> Tensor:
        return self.upper.feature(self.up_field(values))

    def down(self, features: Tensor) -> Tensor:
        return self.location + self.scale * self.lower.mean(self.down_field(features))

    def fill(self, values: Tensor) -> Tensor:
        """Replace each NaN by its mean-field expectation given the rest of its row."""
        gaps = values.isnan()
        incomplete = gaps.any(1)
        if not incomplete.any():
            return values
        gaps, rows = gaps[incomplete], values[incomplete]
        rows = torch.where(gaps, self.lower_mean.nan_to_num(), rows)
        for _ in range(_FILL_ITERATIONS):
            rows = torch.where(gaps, self.down(self.upper.mean(self.up_field(rows))), rows)
        return values.index_put((incomplete,), rows)

    def up_linear(self) -> nn.Linear:
        """`up_field` as one Linear layer, with the scaling folded in."""
        weight = self.up_weight / self.scale[:, None]
        return linear(weight, self.up_bias - self.location @ weight)
