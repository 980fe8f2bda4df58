"""Probabilistic max-pooling (Lee et al. 2009): in each block of a feature map, at most one unit is on."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.errors import DBNError
from dbn.registry import register
from dbn.units.base import CountUnits, Units, digits, softplus, whole
from dbn.units.bernoulli import Bernoulli


@register
class Pooled(CountUnits):
    """The layer above sees one binary unit for each block, which is on if any unit in the block is."""

    name, values = "pooled", (0, 1)

    def __init__(self, size: int, sides: Sequence[int], pool: int) -> None:
        """The units are maps with these `sides`, and a block has the side `pool`."""
        super().__init__(size)
        self.sides, self.pool = [whole(side, "Each of `sides`") for side in sides], whole(pool, "`pool`")
        if size % math.prod(self.sides):
            raise DBNError(f"{size} units cannot be split into maps with the sides {self.sides}.")
        self.layout = kernels.Blocks.of(size // math.prod(self.sides), tuple(self.sides), self.pool)

    @property
    def output(self) -> Units:
        return Bernoulli(self.layout.count)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return self.layout.shared_out(softplus(self.layout.log_odds(field)))

    def mean(self, field: Tensor) -> Tensor:
        return self.layout.means(field)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self.layout.draw(field, generator)

    def feature(self, field: Tensor) -> Tensor:
        return self.layout.log_odds(field).sigmoid()

    def is_state(self, values: Tensor) -> Tensor:
        table = self.layout.table(values, 0)
        return super().is_state(values) & ~self.layout.flat(table.sum(-2, keepdim=True).expand_as(table) > 1)

    @property
    def _choices(self) -> list[int]:
        return ((self.layout.cells < self.size).sum(0) + 1).tolist()

    @property
    def state_count(self) -> int:
        return math.prod(self._choices)

    def states(self, indices: Tensor) -> Tensor:
        # The digit 0 is the off state, and the others number a block's units.
        ranks = torch.from_numpy((self.layout.cells < self.size).cumsum(0))
        return self.layout.flat(digits(indices, self._choices)[:, None] == ranks).double()
