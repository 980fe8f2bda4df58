"""Units that are 0 or 1."""

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.units.base import RAREST, Units, digits, softplus


class Bernoulli(Units):
    name = "bernoulli"

    def log_normalizer(self, field: Tensor) -> Tensor:
        return softplus(field)

    def mean(self, field: Tensor) -> Tensor:
        return field.sigmoid()

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return kernels.bernoulli(field, generator)

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean.logit(RAREST), torch.ones_like(mean)

    def activation(self) -> list[nn.Module]:
        return [nn.Sigmoid()]

    @property
    def limits(self) -> tuple[float, float]:
        return 0, 1

    @property
    def softmax_groups(self) -> tuple[tuple[int, int], ...]:
        return ()

    @property
    def state_count(self) -> int:
        return 2**self.size

    def states(self, indices: Tensor) -> Tensor:
        return digits(indices, [2] * self.size).double()
