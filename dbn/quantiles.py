"""Quantiles of rows that have weights."""

import torch
from torch import Tensor

_ROUNDING = 1e-7
"""It keeps rounding in the weights from breaking a tie upwards."""


def weighted_quantiles(values: Tensor, shares: Tensor, weights: Tensor | None = None) -> Tensor:
    """For each share, the least value that has this much of the weight at or below it."""
    values, order = values.cpu().sort()
    below = (torch.ones_like(values) if weights is None else weights.cpu()[order]).double().cumsum(0)
    return values[torch.searchsorted(below, (shares.double() - _ROUNDING) * below[-1])]
