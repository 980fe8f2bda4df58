"""Units that are −1 or +1."""

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.registry import register
from dbn.units.base import RAREST, Units


@register
class Spin(Units):
    name, values = "spin", (-1, 1)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return torch.logaddexp(field, -field)

    def mean(self, field: Tensor) -> Tensor:
        return field.tanh()

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return 2 * kernels.bernoulli(2 * field, generator) - 1

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return ((mean + 1) / 2).logit(RAREST) / 2, torch.ones_like(mean)

    def activation(self) -> list[nn.Module]:
        return [nn.Tanh()]
