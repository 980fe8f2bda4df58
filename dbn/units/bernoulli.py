"""Units that are 0 or 1."""

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.registry import register
from dbn.units.base import RAREST, CountUnits, softplus


@register
class Bernoulli(CountUnits):
    name, values = "bernoulli", (0, 1)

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
