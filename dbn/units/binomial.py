"""Units that count the successes in a fixed number of trials."""

import math

import torch
from torch import Generator, Tensor, nn

from dbn.registry import register
from dbn.units.base import RAREST, CountUnits, softplus, whole


@register
class Binomial(CountUnits):
    name = "binomial"

    def __init__(self, size: int, trials: int | None = None) -> None:
        super().__init__(size)
        self.trials = whole(trials, "`trials` of binomial units")
        self.values = range(self.trials + 1)

    def energy(self, values: Tensor) -> Tensor:
        return (values + 1).lgamma() + (self.trials - values + 1).lgamma() - math.lgamma(self.trials + 1)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return self.trials * softplus(field)

    def mean(self, field: Tensor) -> Tensor:
        return self.trials * field.sigmoid()

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return torch.binomial(torch.full_like(field, self.trials), field.sigmoid(), generator=generator)

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return (mean / self.trials).logit(RAREST), torch.ones_like(mean)

    def activation(self) -> list[nn.Module]:
        # torch.nn has no layer that multiplies by a constant.
        times_trials = nn.utils.skip_init(nn.Linear, self.size, self.size, bias=False)
        times_trials.weight = nn.Parameter(self.trials * torch.eye(self.size), requires_grad=False)
        return [nn.Sigmoid(), times_trials]
