"""Gaussians that are cut off below zero, alone or back to back: the maths of `relu` and `drelu` units.

A half with the centre c has the density exp(c·x − x²/2) over x ≥ 0. Torch works on halves in float64.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor, special

from dbn.kernels.selection import can_compile, compiled, needs_graph

# Below this the normal distribution function nears float64's floor, and the tail is all but exponential.
_FAR_TAIL = -35.0
MOST_TILT = 2.0
MOST_VARIANCE = 5.0
"""One batch counts as at most this, so that a few wild rows cannot crush a unit's scale."""


def pace_at(rate: float) -> float:
    """How fast units follow the data. It falls with the rate, or the noise of the last batches would stay."""
    return min(0.1, 20 * rate)


def log_mass(centre: Tensor) -> Tensor:
    """The log of a half's integral, in a form that neither overflows nor cancels."""
    is_cut = centre < 0
    tail, height = special.erfcx(torch.where(is_cut, -centre, centre) / math.sqrt(2)) / 2, centre.square() / 2
    logs = torch.where(is_cut, tail, 1 - tail * (-height.clamp(max=700)).exp()).log()
    return torch.where(is_cut, logs, logs + height) + math.log(2 * math.pi) / 2


def half_mean(centre: Tensor, log_masses: Tensor) -> Tensor:
    return centre + (-log_masses).exp()


def half_draw(centre: Tensor, noise: Tensor) -> Tensor:
    """From uniform noise in [0, 1)."""
    share, mass = 1 - noise, special.erfc(-centre / math.sqrt(2)) / 2
    return torch.where(centre > _FAR_TAIL, centre - special.ndtri(share * mass), share.log() / centre).clamp(
        0
    )


class DoubleRectified(NamedTuple):
    """Units with the value location + exp(log_scale ± tilt) · z and the energy z²/2 + threshold · |z|.

    The sign is that of z. Each field holds one number for each unit.
    """

    location: Tensor
    log_scale: Tensor
    tilt: Tensor
    threshold: Tensor

    def _halves(self, field: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The signed width, centre, log mass and log weight of the two halves, along a new last axis."""
        signs = field.new_tensor([1, -1], dtype=torch.float64)
        log_width = self.log_scale.double()[:, None] + self.tilt.double()[:, None] * signs
        width = log_width.exp() * signs
        centre = field.double()[..., None] * width - self.threshold.double()[:, None]
        return width, centre, (masses := log_mass(centre)), masses + log_width

    def _can_compile(self, field: Tensor) -> bool:
        fits = field.shape[-1:] == self.location.shape
        return can_compile(field, *self) and fits and not needs_graph(field, *self)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return (torch.logaddexp(*self._halves(field)[3].unbind(-1)) + field * self.location.double()).to(
            field
        )

    def mean(self, field: Tensor) -> Tensor:
        if self._can_compile(field):
            return compiled().rectified_means(self, field)
        width, centre, masses, weights = self._halves(field)
        return ((weights.softmax(-1) * width * half_mean(centre, masses)).sum(-1) + self.location).to(field)

    @torch.no_grad()
    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        if self._can_compile(field):
            return compiled().rectified_draws(self, field, generator)
        width, centre, _, weights = self._halves(field)
        noise = torch.rand(2, *field.shape, generator=generator, dtype=width.dtype, device=field.device)
        is_upper = noise[0] < weights.softmax(-1)[..., 0]
        width, centre = (torch.where(is_upper, pair[..., 0], pair[..., 1]) for pair in (width, centre))
        return (self.location + width * half_draw(centre, noise[1])).to(field)

    @torch.no_grad()
    def statistics(self, field: Tensor) -> Tensor:
        """(4, *field.shape): the mean of value − location and of its square, and the gradient of the
        log-normaliser in the tilt and in the threshold."""
        if self._can_compile(field):
            return compiled().rectified_statistics(self, field)
        width, centre, masses, weights = self._halves(field)
        mean = half_mean(centre, masses)
        tilts = width.sign() + width.abs() * field[..., None] * mean
        parts = torch.stack([width * mean, width.square() * (1 + centre * mean), tilts, -mean])
        return (parts * weights.softmax(-1)).sum(-1).to(field)
