"""Word counts: the replicated softmax of Salakhutdinov and Hinton (2009).

A row's length is taken as given, so probabilities are conditional on it and each length has its own
log Z. The paper multiplies the hidden biases by the length; that equals adding them to every word's
weights, so the weights cover it.
"""

import copy
import math

import torch
from torch import Generator, Tensor

from dbn.quantiles import weighted_quantiles
from dbn.registry import register
from dbn.units.base import RAREST, CountUnits, Units, whole


@register
class Multinomial(CountUnits):
    name, has_lengths = "multinomial", True

    def __init__(self, size: int, trials: int = 1) -> None:
        """Rows have `trials` words each, until `like` gives each its own length."""
        super().__init__(size)
        self.trials = whole(trials, "`trials` of multinomial units")
        self._lengths = torch.tensor(trials)

    def energy(self, values: Tensor) -> Tensor:
        return (values + 1).lgamma() - (values.sum(-1, keepdim=True) + 1).lgamma() / self.size

    def log_normalizer(self, field: Tensor) -> Tensor:
        return (self._lengths * field.logsumexp(-1, keepdim=True) / self.size).expand_as(field)

    def mean(self, field: Tensor) -> Tensor:
        return self._lengths * field.softmax(-1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        # Halve the vocabulary again and again, splitting each count by a binomial draw: the cost does
        # not depend on the lengths.
        depth = (self.size - 1).bit_length()
        masses = [torch.nn.functional.pad(field.softmax(-1), (0, 2**depth - self.size))]
        for _ in range(depth):
            masses.append(masses[-1].unflatten(-1, (-1, 2)).sum(-1))
        counts = self._lengths.to(field).expand_as(masses.pop()).contiguous()
        for mass in reversed(masses):
            left, right = mass[..., ::2], mass[..., 1::2]
            taken = torch.binomial(counts, (left / (left + right)).nan_to_num(1), generator=generator)
            counts = torch.stack([taken, counts - taken], -1).flatten(-2)
        return counts[..., : self.size]

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        share = mean / mean.sum().clamp(min=RAREST)
        return share.clamp(min=100 * RAREST / self.size).log(), torch.ones_like(mean)

    def like(self, values: Tensor) -> Units:
        units = copy.copy(self)
        units._lengths = values.nansum(-1, keepdim=True).round()
        return units

    def typical_of(self, values: Tensor, weight: Tensor | None = None) -> Units:
        median = weighted_quantiles(values.nansum(-1), torch.tensor(0.5), weight)
        return type(self)(self.size, max(1, round(median.item())))

    @property
    def limits(self) -> tuple[float, float]:
        return 0, math.inf
