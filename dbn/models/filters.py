"""A convolutional layer of a feed-forward network, and its form in plain torch.nn layers."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from dbn.couplings import Coupling
from dbn.couplings.convolution import Convolution, map_sides


class Filters(nn.Module):
    """It stands where a Linear layer would: from flat rows to the field of the (pooled) feature maps."""

    def __init__(self, geometry: dict[str, Any]) -> None:
        super().__init__()
        self.geometry, self.in_features = geometry, math.prod(geometry["inputs"])
        self.weight = nn.Parameter(torch.zeros(Convolution.weight_shape(0, 0, **geometry)))
        self.bias = nn.Parameter(torch.zeros(len(self.weight)))
        self.sides = map_sides(geometry["inputs"], geometry["kernel"])
        self.out_features = self.coupling().shape[1]

    @classmethod
    @torch.no_grad()
    def of(cls, coupling: Coupling, bias: Tensor, location: Tensor, scale: Tensor) -> "Filters":
        """A copy that takes `location + scale * standard`. Those are the same all over a channel."""
        layer = cls(coupling.geometry).to(bias)
        scales = scale.view(coupling.channels, -1)[:, 0].view(-1, *[1] * len(layer.sides))
        layer.weight.copy_(coupling.weight / scales)
        layer.bias.copy_(bias[:: coupling.uses] - layer.response(location))
        return layer

    def coupling(self) -> Coupling:
        shape = self.in_features, len(self.weight) * math.prod(self.sides)
        return Convolution(self.weight, shape, **self.geometry).onward()

    def response(self, level: Tensor) -> Tensor:
        """What each filter makes of an input that is the same all over a channel."""
        return self.weight.flatten(2).sum(2) @ level.view(self.weight.shape[1], -1)[:, 0]

    def forward(self, inputs: Tensor) -> Tensor:
        # Convolutions in float64 are slow, and ONNX Runtime has none.
        coupling = self.coupling()
        return coupling.up(inputs.to(self.weight), coupling.spread(self.bias)).to(inputs)

    def plain(self) -> nn.Module:
        """A Conv1d or Conv2d layer with copies of the parameters."""
        kind = nn.Conv1d if len(self.sides) == 1 else nn.Conv2d
        layer = kind(self.weight.shape[1], len(self.weight), tuple(self.geometry["kernel"]), device="meta")
        layer.weight, layer.bias = (nn.Parameter(own.detach().clone()) for own in (self.weight, self.bias))
        return layer

    def plain_pooling(self) -> nn.Module:
        """From the fields of the maps to the chance that a unit is on in each block: a softmax with an off
        state, which is summed over the other states."""
        if (pool := self.geometry["pool"]) == 1:
            return nn.Sigmoid()
        spare = [-side % pool for side in self.sides]
        if len(spare) == 1:
            return nn.Sequential(
                nn.ConstantPad1d((0, spare[0]), -math.inf),
                nn.Unflatten(2, (-1, pool)),
                nn.ZeroPad1d((0, 1)),
                nn.Softmax(3),
                nn.AvgPool2d((1, pool), divisor_override=1),
                nn.Flatten(2),
            )
        return nn.Sequential(
            nn.ConstantPad2d((0, spare[1], 0, spare[0]), -math.inf),
            nn.PixelUnshuffle(pool),
            nn.Unflatten(1, (-1, pool**2)),
            nn.ZeroPad3d((0, 0, 0, 0, 0, 1)),
            nn.Softmax(2),
            nn.AvgPool3d((pool**2, 1, 1), divisor_override=1),
            nn.Flatten(1, 2),
        )
