"""Units that count the successes in a fixed number of trials."""

import math
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.units.base import RAREST, Units, digits, softplus


class Binomial(Units):
    name = "binomial"

    def __init__(self, size: int, trials: int) -> None:
        super().__init__(size)
        self.trials = trials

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

    @property
    def limits(self) -> tuple[float, float]:
        return 0, self.trials

    @property
    def state_count(self) -> int:
        return (self.trials + 1) ** self.size

    def states(self, indices: Tensor) -> Tensor:
        return digits(indices, [self.trials + 1] * self.size).double()

    def spec(self) -> list[dict[str, Any]]:
        return [{"units": self.name, "size": self.size, "trials": self.trials}]
