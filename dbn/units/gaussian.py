"""Real-valued units. In a visible layer their variance is learned, as the layer's scale."""

import math

import torch
from torch import Generator, Tensor, nn

from dbn.randomness import normal_like
from dbn.registry import register
from dbn.units.base import RealUnits


@register
class Gaussian(RealUnits):
    name = "gaussian"

    def log_normalizer(self, field: Tensor) -> Tensor:
        return (field.square() / self.precision - self.precision.log()) / 2 + math.log(2 * math.pi) / 2

    def mean(self, field: Tensor) -> Tensor:
        return field / self.precision

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self.mean(field) + normal_like(field, generator) * self.precision.rsqrt()

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        # No model is narrower than its own noise.
        precision = 1 / variance.clamp(min=1)
        return mean * precision, precision

    def calibrate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean, torch.where(variance > 0, variance.sqrt(), 1)

    def activation(self) -> list[nn.Module]:
        return []
