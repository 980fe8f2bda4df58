"""Rectified Gaussian units: a Gaussian cut off below zero, whose most likely value is ReLU(field)."""

import math

import torch
from torch import Generator, Tensor, nn

from dbn.kernels.rectified import half_draw, half_mean, log_mass
from dbn.randomness import uniform_like
from dbn.registry import register
from dbn.units.base import RealUnits


@register
class Relu(RealUnits):
    name = "relu"

    def _centre(self, field: Tensor) -> Tensor:
        """The centre of the uncut Gaussian, in deviations."""
        return (field * self.precision.rsqrt()).double()

    def log_normalizer(self, field: Tensor) -> Tensor:
        return log_mass(self._centre(field)).to(field.dtype) - self.precision.log() / 2

    def mean(self, field: Tensor) -> Tensor:
        centre = self._centre(field)
        return half_mean(centre, log_mass(centre)).to(field.dtype) * self.precision.rsqrt()

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        centre = self._centre(field)
        return half_draw(centre, uniform_like(centre, generator)).to(field.dtype) * self.precision.rsqrt()

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(mean), 1 / (variance + mean.square()).clamp(min=1)

    def calibrate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        power = variance + mean.square()
        return torch.zeros_like(mean), torch.where(power > 0, power.sqrt(), 1)

    def feature(self, field: Tensor) -> Tensor:
        return field.relu()

    def activation(self) -> list[nn.Module]:
        return [nn.ReLU()]

    @property
    def limits(self) -> tuple[float, float]:
        return 0, math.inf
