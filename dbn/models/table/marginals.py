"""Gives drawn numbers the form that their column really has: spikes, bounds, round values and decimals."""

import math

import torch
from torch import Tensor, nn

from dbn.quantiles import weighted_quantiles

_KNOTS = 1024
_MOST_DECIMALS = 8
_MISFIT = 0.8
"""The Kolmogorov distance, times the root of the rows, up to which draws are left as they are."""


def _quantiles(values: Tensor, weights: Tensor | None = None) -> Tensor:
    return weighted_quantiles(values, (torch.arange(_KNOTS).double() + 0.5) / _KNOTS, weights)


def _distance(first: Tensor, second: Tensor) -> float:
    """The greatest gap between the distribution functions of two lists of quantiles."""
    both = torch.cat([first, second])
    ranks = [torch.searchsorted(knots, both, right=True) for knots in (first, second)]
    return float((ranks[0] - ranks[1]).abs().max()) / _KNOTS


def _rounded(values: Tensor, decimals: int) -> Tensor:
    return values.round(decimals=decimals) if decimals <= _MOST_DECIMALS else values


class Marginals(nn.Module):
    """Where the model's marginal is not the data's, a draw becomes the data's value of the same rank."""

    drawn: Tensor
    seen: Tensor
    decimals: Tensor
    is_matched: Tensor
    is_tied: Tensor
    limits: Tensor

    def __init__(self, reals: int) -> None:
        super().__init__()
        for name, size in (("drawn", _KNOTS), ("seen", _KNOTS), ("limits", 2)):
            self.register_buffer(name, torch.zeros(reals, size, dtype=torch.float64))
        for name, dtype in (("decimals", torch.int64), ("is_matched", torch.bool), ("is_tied", torch.bool)):
            self.register_buffer(name, torch.zeros(reals, dtype=dtype))

    def fit(self, numbers: Tensor, weights: Tensor, draws: Tensor) -> None:
        """`numbers` are the real columns of the training rows, and `draws` those of the model."""
        for column, (values, drawn) in enumerate(zip(numbers.T, draws.T, strict=True)):
            known = ~values.isnan()
            values, own = (values[known], weights[known]) if known.any() else (drawn[:1], weights[:1])
            self.drawn[column] = _quantiles(drawn)
            self.seen[column], self.limits[column] = _quantiles(values, own), torch.stack(values.aminmax())
            fitting = (k for k in range(_MOST_DECIMALS + 1) if values.round(decimals=k).equal(values))
            self.decimals[column] = decimals = next(fitting, _MOST_DECIMALS + 1)
            self.is_tied[column] = len(values.unique()) < len(values) / 2
            misfit = _distance(_rounded(self.drawn[column], decimals), self.seen[column])
            outside = ((drawn < values.min()) | (drawn > values.max())).double().mean()
            is_bounded = bool(outside > 0.002 + 5 / len(values))
            is_unlike = misfit > _MISFIT / math.sqrt(len(values)) + 0.005
            self.is_matched[column] = self.is_tied[column] | is_bounded | is_unlike

    def forward(self, numbers: Tensor) -> Tensor:
        result = self.bounded(numbers)
        for column, values in enumerate(numbers.T.contiguous()):
            if self.is_matched[column]:
                drawn, seen = self.drawn[column], self.seen[column]
                above = torch.searchsorted(drawn, values).clamp(1, _KNOTS - 1)
                part = ((values - drawn[above - 1]) / drawn.diff()[above - 1]).nan_to_num().clamp(0, 1)
                part = part.round() if self.is_tied[column] else part
                result[:, column] = seen[above - 1].lerp(seen[above], part)
            result[:, column] = _rounded(result[:, column], int(self.decimals[column]))
        return result

    def bounded(self, numbers: Tensor) -> Tensor:
        """No negative value in a column that had none, and none that a bent column has blown up."""
        low, high = self.limits.T
        least = (2 * low - high).where(low < 0, (2 * low - high).clamp(min=0))
        return numbers.clamp(least, 2 * high - low)
