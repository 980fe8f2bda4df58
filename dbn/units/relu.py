"""Rectified Gaussian units: a Gaussian cut off below zero, whose most likely value is ReLU(field)."""

import math

import torch
from torch import Generator, Tensor, nn, special

from dbn.randomness import uniform_like
from dbn.registry import register
from dbn.units.base import RealUnits

# Below this the normal distribution function nears float64's floor, and the tail is all but exponential.
_FAR_TAIL = -35.0


def _log_mass(centre: Tensor) -> Tensor:
    """log ∫ exp(centre·x − x²/2) dx over x ≥ 0, in a form that neither overflows nor cancels."""
    below, above = centre.clamp(max=0), centre.clamp(min=0)
    from_below = (special.erfcx(-below / math.sqrt(2)) / 2).log()
    from_above = above.square() / 2 + special.log_ndtr(above)
    return torch.where(centre < 0, from_below, from_above) + math.log(2 * math.pi) / 2


@register
class Relu(RealUnits):
    name = "relu"

    def _centre(self, field: Tensor) -> Tensor:
        """The centre of the uncut Gaussian, in deviations."""
        return (field * self.precision.rsqrt()).double()

    def log_normalizer(self, field: Tensor) -> Tensor:
        return _log_mass(self._centre(field)).to(field.dtype) - self.precision.log() / 2

    def mean(self, field: Tensor) -> Tensor:
        centre = self._centre(field)
        return (centre + (-_log_mass(centre)).exp()).to(field.dtype) * self.precision.rsqrt()

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        centre = self._centre(field)
        share = 1 - uniform_like(centre, generator)
        mass = special.erfc(-centre / math.sqrt(2)) / 2
        draw = torch.where(centre > _FAR_TAIL, centre - special.ndtri(share * mass), share.log() / centre)
        return draw.clamp(min=0).to(field.dtype) * self.precision.rsqrt()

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
