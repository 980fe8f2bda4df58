"""What a coupling supplies. Every model, sampler and estimate is written once over this."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dbn import kernels
from dbn.registry import Named, Registry

COUPLINGS = Registry("coupling", "dbn.couplings")
Pair = tuple[Tensor, Tensor]


def evened(values: Tensor, channels: int) -> Tensor:
    """Each of the (units,) values replaced by the mean of its channel, unless `channels` is 0."""
    if not channels:
        return values
    return values.view(channels, -1).mean(1).repeat_interleave(len(values) // channels)


class Coupling(Named, ABC):
    """The energy −lowerᵀ W upper between two layers of `shape` units, where `weight` stands for W.

    A coupling is a view: it owns no tensor. Inputs are (rows, units); a bias is (units,) or (rows, units).
    """

    registry = COUPLINGS
    geometry: dict[str, Any] = {}  # noqa: RUF012
    """Plain data that the constructor needs beside the sizes. It is stored with the model."""
    uses = 1
    """How many neighbouring upper units share their weights and their bias, as those of a feature map do."""
    channels = 0
    """If not 0, the lower layer is so many planes, and a weight serves all the units of one."""

    def __init__(self, weight: Tensor, shape: tuple[int, int], **geometry: Any) -> None:
        self.weight, self.shape, self.geometry = weight, shape, geometry

    @abstractmethod
    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        """The upper layer's field, lower @ W + bias."""

    @abstractmethod
    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        """The lower layer's field, upper @ Wᵀ + bias."""

    @classmethod
    def weight_shape(cls, lower: int, upper: int, **geometry: Any) -> tuple[int, ...]:
        """It has at least two dimensions."""
        return lower, upper

    @property
    def fan(self) -> int:
        """The most weights that meet in one unit."""
        return max(self.shape)

    @property
    def products(self) -> int:
        """The multiplications that a field takes for one row."""
        return math.prod(self.shape)

    def spread(self, bias: Tensor) -> Tensor:
        """From the stored biases to one for each upper unit."""
        return bias if self.uses == 1 else bias[:, None].expand(-1, self.uses).flatten()

    def gathered(self, values: Tensor) -> Tensor:
        """The sum of the upper units' values for each stored bias."""
        return values if self.uses == 1 else values.view(-1, self.uses).sum(1)

    def onward(self) -> "Coupling":
        """The coupling to the `output` of the upper units, for passes in one direction."""
        return self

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

    def downward_gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        """The same for Σ scale · lowerᵀ down(upper), which differs only if `down` is no transpose of `up`."""
        return self.gradient(terms)

    def ascend(
        self,
        gradient: Sequence[kernels.Outer] | Tensor,
        moments: Sequence[Tensor],
        rule: kernels.Rule,
        offsets: Pair | None = None,
    ) -> Pair | None:
        """Update `weight` in place. Given both layers' offsets, return how much their fields changed."""
        before = self.weight.detach().clone()
        dense = gradient if isinstance(gradient, Tensor) else self.gradient(gradient)
        kernels.ascend(self.weight, dense, moments, rule)
        if not offsets:
            return None
        change, (lower, upper) = self.on(self.weight.detach() - before), offsets
        return change.down(upper[None], 0 * lower)[0], change.up(lower[None], 0 * upper)[0]


class _Reversed(Coupling):
    def __init__(self, upright: Coupling, weight: Tensor) -> None:
        super().__init__(weight, upright.shape[::-1])
        self._upright = upright

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return self._upright.on(self.weight.mT).down(lower, bias)

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return self._upright.on(self.weight.mT).up(upper, bias)

    def gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        turned = [kernels.Outer(upper, lower, scale) for lower, upper, scale in terms]
        return self._upright.on(self.weight.mT).downward_gradient(turned).mT
