"""A chain of layers seen as two sides, the even layers and the odd ones: neither side touches itself."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from dbn.couplings.base import Coupling


class Alternating(Coupling):
    """It gives fields alone. `couplings[k]` joins layers k and k + 1, and each is updated by itself."""

    def __init__(self, couplings: Sequence[Coupling]) -> None:
        self.couplings, self.sizes = couplings, [couplings[0].shape[0], *(one.shape[1] for one in couplings)]
        self.shape = sum(self.sizes[::2]), sum(self.sizes[1::2])

    def layer_field(self, layer: int, states: Sequence[Tensor], bias: Tensor) -> Tensor:
        """The input to one layer from both of its neighbours."""
        if layer > 0:
            bias = self.couplings[layer - 1].up(states[layer - 1], bias)
        return self.couplings[layer].down(states[layer + 1], bias) if layer < len(self.couplings) else bias

    def layers(self, even: Tensor, odd: Tensor) -> list[Tensor]:
        """Each layer's part of the two sides."""
        layers = [even] * len(self.sizes)
        layers[::2], layers[1::2] = even.split(self.sizes[::2], -1), odd.split(self.sizes[1::2], -1)
        return [part.contiguous() for part in layers]

    def _side(self, first: int, parts: list[Tensor]) -> Tensor:
        fields = [self.layer_field(layer, parts, parts[layer]) for layer in range(first, len(parts), 2)]
        return torch.cat(fields, 1) if len(fields) > 1 else fields[0]

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return self._side(1, self.layers(lower, bias))

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return self._side(0, self.layers(bias, upper))

    @property
    def matrix(self) -> Tensor:
        rows, columns = (list(accumulate(self.sizes[side::2], initial=0)) for side in (0, 1))
        matrix = self.couplings[0].weight.new_zeros(self.shape)
        for lower, coupling in enumerate(self.couplings):
            row, column = (lower + 1) // 2, lower // 2
            block = coupling.matrix.T if lower % 2 else coupling.matrix
            matrix[rows[row] : rows[row + 1], columns[column] : columns[column + 1]] = block
        return matrix
