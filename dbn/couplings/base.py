"""What a coupling supplies. Every model, sampler and estimate is written once over this."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from dbn import kernels
from dbn.registry import Named, Registry

COUPLINGS = Registry("coupling", "dbn.couplings")
Pair = tuple[Tensor, Tensor]


class Coupling(Named, ABC):
    """The energy −lowerᵀ W upper between two layers of `shape` units, where `weight` stands for W.

    A coupling is a view: it owns no tensor. Inputs are (rows, units); a bias is (units,) or (rows, units).
    """

    registry = COUPLINGS

    def __init__(self, weight: Tensor, shape: tuple[int, int]) -> None:
        self.weight, self.shape = weight, shape

    @abstractmethod
    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        """The upper layer's field, lower @ W + bias."""

    @abstractmethod
    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        """The lower layer's field, upper @ Wᵀ + bias."""

    @classmethod
    def weight_shape(cls, lower: int, upper: int) -> tuple[int, ...]:
        """It has at least two dimensions."""
        return lower, upper

    def initial_weight(self, generator: torch.Generator) -> Tensor:
        """Small enough for any pair of families to be normalisable, large enough to tell units apart."""
        noise = torch.randn(
            self.weight.shape, generator=generator, device=generator.device, dtype=torch.float32
        )
        return min(0.1, 0.5 / sum(map(math.sqrt, self.shape))) * noise

    def on(self, weight: Tensor) -> "Coupling":
        """The same coupling with other weights."""
        other = copy.copy(self)
        other.weight = weight
        return other

    def reversed(self, weight: Tensor) -> "Coupling":
        """This kind of coupling upside down. `weight` is laid out as `self.weight.mT`."""
        return _Reversed(self, weight)

    @property
    def matrix(self) -> Tensor:
        """W, written out."""
        return self.up(torch.eye(self.shape[0]).to(self.weight), self.weight.new_zeros(self.shape[1]))

    def allow_rounding(self) -> None:
        """Let training trade the last digits of its products for speed."""

    def gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        """The gradient in `weight` of Σ scale · lowerᵀ W upper, over the terms and their rows."""
        with torch.enable_grad():
            free, silence = (
                self.on(self.weight.detach().requires_grad_()),
                self.weight.new_zeros(self.shape[1]),
            )
            total = [scale * (free.up(lower, silence) * upper).sum() for lower, upper, scale in terms]
            return torch.autograd.grad(total, free.weight)[0]

    def ascend(
        self,
        gradient: Sequence[kernels.Outer] | Tensor,
        moments: Sequence[Tensor],
        rule: kernels.Rule,
        offsets: Pair | None = None,
    ) -> Pair | None:
        """Update `weight` in place. Given both layers' offsets, return how much their fields changed."""

        def fields(lower: Tensor, upper: Tensor) -> Pair:
            return self.down(upper[None], 0 * lower)[0], self.up(lower[None], 0 * upper)[0]

        before = offsets and fields(*offsets)
        dense = gradient if isinstance(gradient, Tensor) else self.gradient(gradient)
        kernels.ascend(self.weight, dense, moments, rule)
        after = offsets and fields(*offsets)
        return before and after and (after[0] - before[0], after[1] - before[1])


class _Reversed(Coupling):
    def __init__(self, upright: Coupling, weight: Tensor) -> None:
        super().__init__(weight, upright.shape[::-1])
        self._upright = upright

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return self._upright.on(self.weight.mT).down(lower, bias)

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return self._upright.on(self.weight.mT).up(upper, bias)
