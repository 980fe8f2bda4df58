"""Weights for the entries that a row has, and none for its gaps: the coupling of a ratings RBM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dbn import kernels
from dbn.couplings.base import Coupling


@dataclass(frozen=True, eq=False)
class Matrix:
    """Row r has the entries from starts[r] up to starts[r + 1]. An entry is a column and a level."""

    starts: Tensor
    columns: Tensor
    levels: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, levels: Tensor, count: int) -> "Matrix":
        order = rows.argsort(stable=True)
        return cls(_starts(rows.bincount(minlength=count)), columns[order], levels[order])

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Tensor:
        return self.starts.diff()

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.sizes)

    def take(self, chosen: Tensor) -> "Matrix":
        sizes = self.sizes[chosen]
        starts = _starts(sizes)
        entries = (self.starts[chosen] - starts[:-1]).repeat_interleave(sizes)
        entries += torch.arange(len(entries), device=entries.device)
        return Matrix(starts, self.columns[entries], self.levels[entries])

    def where(self, kept: Tensor) -> "Matrix":
        """The same rows with only the marked entries."""
        sizes = self.rows[kept].bincount(minlength=len(self))
        return Matrix(_starts(sizes), self.columns[kept], self.levels[kept])

    def transposed(self, width: int) -> "Matrix":
        return Matrix.of(self.columns, self.rows, self.levels, width)

    def to(self, device: torch.device) -> "Matrix":
        return Matrix(self.starts.to(device), self.columns.to(device), self.levels.to(device))

    def times(self, weight: Tensor, values: Tensor | None = None) -> Tensor:
        """The product with a (columns, hidden) matrix, if the entries hold `values`, or else ones."""
        return torch.nn.functional.embedding_bag(
            self.columns, weight, self.starts, mode="sum", per_sample_weights=values, include_last_offset=True
        )


def _starts(sizes: Tensor) -> Tensor:
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


class Sparse(Coupling):
    """The lower layer is the entries of `pattern`, as one flat (entries,) tensor. Each row has a `gain`.

    `weight` is (columns, hidden). A gradient covers only `touched`, the columns that the pattern has.
    """

    def __init__(self, weight: Tensor, pattern: Matrix, gain: Tensor) -> None:
        super().__init__(weight, (len(pattern.columns), weight.shape[1]))
        self.pattern, self.gain = pattern, gain[:, None]

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return bias + self.gain * self.pattern.times(self.weight, lower)

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        gained = (self.gain * upper).index_select(0, self.pattern.rows)
        return bias + (self.weight.index_select(0, self.pattern.columns) * gained).sum(1)

    @cached_property
    def touched(self) -> tuple[Tensor, Matrix]:
        """The columns, and a row for each whose levels are the places of its entries in the pattern."""
        columns, places = self.pattern.columns.unique(return_inverse=True)
        entries = torch.arange(len(places), device=places.device)
        return columns, Matrix.of(places, self.pattern.rows, entries, len(columns))

    def gradient(self, terms: Sequence[kernels.Outer]) -> Tensor:
        by_column = self.touched[1]
        parts = [
            by_column.times(scale * self.gain * upper, lower[by_column.levels])
            for lower, upper, scale in terms
        ]
        return sum(parts[1:], parts[0])
