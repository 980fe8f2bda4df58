"""A weight for every pair of units."""

from collections.abc import Sequence
from typing import final

from torch import Tensor

from dbn import kernels
from dbn.couplings.base import Coupling
from dbn.registry import register


@final
@register
class Dense(kernels.WeightMatrix, Coupling):
    """`weight` is the (lower, upper) matrix itself. Products and updates run on the kernels."""

    name = "dense"

    def __init__(self, weight: Tensor, shape: tuple[int, int] | None = None) -> None:
        super().__init__(weight)
        self.shape = weight.shape[0], weight.shape[1]

    def on(self, weight: Tensor) -> Coupling:
        return type(self)(weight)

    def reversed(self, weight: Tensor) -> Coupling:
        return self.on(weight)

    @property
    def matrix(self) -> Tensor:
        return self.weight

    def gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        return kernels.outer_sum(terms)
