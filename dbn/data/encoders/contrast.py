"""Whitening: it weakens the slow changes of brightness, which would otherwise be all that filters learn.

Each cosine component of an image gets a gain. That is linear and can be undone, so samples and likelihoods
are still those of the images themselves.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_RADII = np.array([0, *np.geomspace(1 / 64, 0.4, 11)])
"""The frequencies at which gains are stored, where 1 is the finest. Past the last, the gain stays level."""
_MOST_WEAKENING = 500
_FILL_ITERATIONS = 40


def _cosines(side: int) -> Tensor:
    """The orthonormal discrete cosine transform, with a row for each frequency."""
    places = torch.arange(side, dtype=torch.float64)
    rows = (math.pi / side * places[:, None] * (places + 0.5)).cos()
    return (rows / rows.norm(dim=1, keepdim=True)).float()


class Whitening:
    """For rows of planes with these two sides. `gains` are those at `_RADII`."""

    @torch.inference_mode(False)
    def __init__(self, sides: Sequence[int], gains: Sequence[float] = (1,) * len(_RADII)) -> None:
        self.sides, (self.down, self.across) = sides, map(_cosines, sides)
        self.radii = np.hypot(*np.indices(sides) / np.reshape(sides, (2, 1, 1)))
        self.gains = torch.tensor(np.interp(self.radii, _RADII, gains), dtype=torch.float32)

    def _components(self, rows: Tensor) -> Tensor:
        return self.down @ rows.unflatten(1, (-1, *self.sides)) @ self.across.T

    def _filtered(self, rows: Tensor, power: int) -> Tensor:
        return (self.down.T @ (self._components(rows) * self.gains**power) @ self.across).flatten(1)

    def gains_for(self, rows: Tensor) -> list[float]:
        """Those that level the spectrum of these standardised rows, and leave their variance at 1."""
        power = self._components(rows.nan_to_num()).square().mean((0, 1)).numpy() + 1e-6
        distances = np.abs(np.log((self.radii[..., None] + 0.01) / (_RADII + 0.01)))
        near = distances <= np.maximum(distances.min((0, 1)), 0.25)
        levels = np.array([power[ring].mean() for ring in np.moveaxis(near, -1, 0)])
        gains = np.clip(levels / levels[-1], 1, _MOST_WEAKENING**2) ** -0.5
        return (gains / np.sqrt((power * np.interp(self.radii, _RADII, gains) ** 2).mean())).tolist()

    def bridged(self, rows: Tensor, aim: Tensor | float = 0.0) -> Tensor:
        """Gaps get the values that bring the whitened rows nearest to `aim`, by conjugate gradients."""
        gaps, values = rows.isnan(), rows.nan_to_num()
        residual = direction = self._filtered(aim - self._filtered(values, 1), 1) * gaps
        for _ in range(_FILL_ITERATIONS):
            curved, before = (
                self._filtered(direction, 2) * gaps,
                residual.square().sum(1, keepdim=True) + 1e-20,
            )
            step = before / ((direction * curved).sum(1, keepdim=True) + 1e-12)
            values, residual = values + step * direction, residual - step * curved
            direction = residual + residual.square().sum(1, keepdim=True) / before * direction
        return values

    def applied(self, rows: Tensor, has_gaps: bool) -> Tensor:
        """A missing pixel stays missing."""
        if not has_gaps:
            return self._filtered(rows, 1)
        incomplete = (gaps := rows.isnan()).any(1)
        whole = rows.index_put((incomplete,), self.bridged(rows[incomplete]))
        return self._filtered(whole, 1).masked_fill(gaps, math.nan)

    def undone(self, rows: Tensor) -> Tensor:
        return self._filtered(rows.nan_to_num(), -1).masked_fill(rows.isnan(), math.nan)
