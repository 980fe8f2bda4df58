"""Filters that slide over images or signals, with no padding and a stride of 1."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dbn import kernels
from dbn.couplings.base import Coupling
from dbn.errors import DBNError
from dbn.registry import register

_CHUNK_VALUES = 2**21


def by(sizes: Sequence[int]) -> str:
    return " × ".join(map(str, sizes))


def map_sides(inputs: Sequence[int], kernel: Sequence[int], pool: int = 1) -> tuple[int, ...]:
    """The sides of each feature map, for `inputs` of (channels, height, width) or (channels, length)."""
    sides = inputs[1:]
    if len(kernel) != len(sides):
        raise DBNError(f"A kernel of {by(kernel)} does not suit an input of {by(sides)}. Give one number.")
    if any(own > side for own, side in zip(kernel, sides, strict=True)):
        raise DBNError(
            f"The kernel of {by(kernel)} is larger than its input of {by(sides)}. Make it smaller."
        )
    maps = tuple(side - own + 1 for own, side in zip(kernel, sides, strict=True))
    if pool > max(maps):
        raise DBNError(f"The pool of {pool} is larger than the feature maps of {by(maps)}. Make it smaller.")
    return maps


def _planar(values: Tensor) -> Tensor:
    """A signal is an image of one row."""
    return values if values.ndim == 4 else values.unsqueeze(2)


def _correlations(images: Tensor, maps: Tensor) -> Tensor:
    """The gradient of the filters. Torch's own routine for it is five times slower on few channels."""
    return functional.conv2d(images.transpose(0, 1), maps.transpose(0, 1)).transpose(0, 1)


class _Filtering(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(images, weight)
        return functional.conv2d(images, weight)

    @staticmethod
    def backward(ctx: Any, maps: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (images, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            functional.conv_transpose2d(maps, weight) if wanted[0] else None,
            _correlations(images, maps) if wanted[1] else None,
        )


@register
class Convolution(Coupling):
    """`weight` is (filters, channels, *kernel). Both layers lie map by map, and each map row by row."""

    name = "convolution"

    def __init__(self, weight: Tensor, shape: tuple[int, int], **geometry: Any) -> None:
        """The geometry has `inputs`, which is (channels, *sides), and `filters`, `kernel` and `pool`."""
        super().__init__(weight, shape, **geometry)
        self.inputs, self.channels = tuple(geometry["inputs"]), geometry["inputs"][0]
        sides = map_sides(self.inputs, geometry["kernel"])
        self.blocks = kernels.Blocks.of(geometry["filters"], sides, geometry["pool"])
        self.uses = shape[1] // geometry["filters"]

    @classmethod
    def weight_shape(cls, lower: int, upper: int, **geometry: Any) -> tuple[int, ...]:
        return geometry["filters"], geometry["inputs"][0], *geometry["kernel"]

    @property
    def fan(self) -> int:
        return max(len(self.weight), self.weight[0].numel())

    @property
    def products(self) -> int:
        return self.weight[0].numel() * self.blocks.size

    def initial_weight(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(
            self.weight.shape, generator=generator, device=generator.device, dtype=torch.float32
        )
        return noise * 0.3 / math.sqrt(self.weight[0].numel())

    def _images(self, lower: Tensor) -> Tensor:
        return _planar(lower.reshape(-1, *self.inputs))

    def _maps(self, upper: Tensor) -> Tensor:
        return _planar(upper.reshape(-1, self.blocks.maps, *self.blocks.sides))

    def _filtered(self, lower: Tensor) -> Tensor:
        convolve = _Filtering.apply if torch.is_grad_enabled() else functional.conv2d
        return convolve(self._images(lower), _planar(self.weight)).flatten(1)

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return self._filtered(lower) + bias if torch.is_grad_enabled() else self._filtered(lower).add_(bias)

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return functional.conv_transpose2d(self._maps(upper), _planar(self.weight)).flatten(1) + bias

    def gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        total = torch.zeros_like(_planar(self.weight))
        for lower, upper, scale in terms:
            total.add_(_correlations(self._images(lower), self._maps(upper)), alpha=scale)
        return total.view_as(self.weight)

    def onward(self) -> Coupling:
        if self.blocks.pool == 1:
            return self
        return PooledConvolution(self.weight, (self.shape[0], self.blocks.count), **self.geometry)


class PooledConvolution(Convolution):
    """From the input straight to the pooling units, as a directed layer has it. It has no energy.

    Upward it gives their exact log odds. Downward, a pooling unit stands for each unit of its block in part.
    """

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        # The maps are larger than both layers, so only a few rows have them at once.
        is_whole = torch.compiler.is_exporting()
        parts = [lower] if is_whole else lower.split(max(1, _CHUNK_VALUES // self.blocks.size))
        return torch.cat([self.blocks.log_odds(self._filtered(part)) for part in parts]) + bias

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return super().down(self.blocks.shared_out(upper), bias)

    def gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        return Coupling.gradient(self, terms)

    def downward_gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        return super().gradient([term._replace(upper=self.blocks.shared_out(term.upper)) for term in terms])
