"""Units that are −1 or +1."""

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.randomness import uniform_like
from dbn.units.base import RAREST, Units, digits


class Spin(Units):
    name = "spin"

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

    @property
    def limits(self) -> tuple[float, float]:
        return -1, 1

    @property
    def state_count(self) -> int:
        return 2**self.size

    def states(self, indices: Tensor) -> Tensor:
        return 2 * digits(indices, [2] * self.size).double() - 1

    def is_state(self, values: Tensor) -> Tensor:
        return values.isnan() | (values.abs() == 1)

    def to_states(self, values: Tensor, generator: Generator) -> Tensor:
        up = 2 * uniform_like(values, generator) - 1 < values
        return torch.where(values.isnan(), values, 2 * up.to(values.dtype) - 1)
