"""A layer that joins blocks of several families, side by side."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.units.base import Units, digits
from dbn.units.bernoulli import Bernoulli
from dbn.units.categorical import Categorical


def join(parts: Sequence[Units]) -> Units:
    """The parts side by side. Neighbouring Bernoulli blocks become one, which is quicker."""
    blocks: list[Units] = []
    for block in (block for part in parts for _, block in part.blocks):
        if blocks and type(block) is type(blocks[-1]) is Bernoulli:
            block = Bernoulli(blocks.pop().size + block.size)
        blocks.append(block)
    return blocks[0] if len(blocks) == 1 else Mixed(blocks)


def softmax_groups(units: Units) -> tuple[tuple[int, int], ...] | None:
    """(start, size) of each one-hot group, if the fused kernels can draw these units; else None.

    The kernels know two families. A subclass of either may draw otherwise, so it does not count.
    """
    groups: list[tuple[int, int]] = []
    for span, block in units.blocks:
        if type(block) is Categorical:
            groups += zip(accumulate(block.variables, initial=span.start), block.variables, strict=False)
        elif type(block) is not Bernoulli:
            return None
    return tuple(groups)


def are_binary(layers: Sequence[Units]) -> bool:
    """Whether all units are plain Bernoulli ones, or one-hot groups of one size, such as labels."""
    blocks = (block for units in layers for _, block in units.blocks)
    return all(type(one) in (Bernoulli, Categorical) and len(set(one.variables)) == 1 for one in blocks)


class Mixed(Units):
    name = "mixed"

    def __init__(self, blocks: Sequence[Units]) -> None:
        ends = list(accumulate(block.size for block in blocks))
        super().__init__(ends[-1])
        self._blocks = [(slice(end - b.size, end), b) for end, b in zip(ends, blocks, strict=True)]
        self.is_real = any(block.is_real for block in blocks)
        self.has_lengths = any(block.has_lengths for block in blocks)

    @property
    def blocks(self) -> list[tuple[slice, Units]]:
        return self._blocks

    def _each(self, function: Callable[[Units, Tensor], Tensor], values: Tensor) -> Tensor:
        return torch.cat([function(block, values[..., span]) for span, block in self._blocks], -1)

    def _each_units(self, function: Callable[[Units, Tensor], Units], values: Tensor) -> Units:
        blocks = [function(block, values[..., span]) for span, block in self._blocks]
        unchanged = all(new is old for new, (_, old) in zip(blocks, self._blocks, strict=True))
        return self if unchanged else Mixed(blocks)

    def energy(self, values: Tensor) -> Tensor:
        return self._each(lambda block, part: block.energy(part), values)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return self._each(lambda block, part: block.log_normalizer(part), field)

    def mean(self, field: Tensor) -> Tensor:
        return self._each(lambda block, part: block.mean(part), field)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self._each(lambda block, part: block.sample(part, generator), field)

    def is_state(self, values: Tensor) -> Tensor:
        return self._each(lambda block, part: block.is_state(part), values)

    def to_states(self, values: Tensor, generator: Generator) -> Tensor:
        return self._each(lambda block, part: block.to_states(part, generator), values)

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        fields, precisions = zip(*(b.match(mean[s], variance[s]) for s, b in self._blocks), strict=True)
        return torch.cat(fields), torch.cat(precisions)

    def calibrate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        locations, scales = zip(*(b.calibrate(mean[s], variance[s]) for s, b in self._blocks), strict=True)
        return torch.cat(locations), torch.cat(scales)

    def with_precision(self, precision: Tensor) -> Units:
        return self._each_units(lambda block, part: block.with_precision(part), precision)

    def like(self, values: Tensor) -> Units:
        return self._each_units(lambda block, part: block.like(part), values)

    def typical_of(self, values: Tensor, weight: Tensor | None = None) -> Units:
        return self._each_units(lambda block, part: block.typical_of(part, weight), values)

    @property
    def limits(self) -> tuple[float, float]:
        lows, highs = zip(*(block.limits for _, block in self._blocks), strict=True)
        return min(lows), max(highs)

    @property
    def variables(self) -> list[int]:
        return [size for _, block in self._blocks for size in block.variables]

    @property
    def state_count(self) -> float:
        counts = [block.state_count for _, block in self._blocks]
        return math.inf if math.inf in counts else math.prod(counts)

    def states(self, indices: Tensor) -> Tensor:
        parts = digits(indices, [int(block.state_count) for _, block in self._blocks])
        return torch.cat([block.states(parts[:, k]) for k, (_, block) in enumerate(self._blocks)], 1)

    def spec(self) -> list[dict[str, Any]]:
        return [entry for _, block in self._blocks for entry in block.spec()]
