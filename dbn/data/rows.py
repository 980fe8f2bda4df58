"""Encoded rows that are fetched a batch at a time, so that no stage needs them all in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

_CHUNK_VALUES = 2**21
_CACHE_VALUES = 2**26


def joined(chunks: Iterator[Tensor], count: int) -> Tensor:
    """The chunks' `count` rows as one tensor. Holding them all for torch.cat would double the memory."""
    first = next(chunks)
    whole, done = first.new_empty(count, *first.shape[1:]), 0
    for chunk in chain([first], chunks):
        whole[done : done + len(chunk)] = chunk
        done += len(chunk)
    return whole


@dataclass(frozen=True)
class Rows:
    """`count` rows of `width` values. `take` maps int64 CPU indices to a (rows, width) tensor.

    NaN marks a missing value, and occurs only if `has_gaps` is set.
    """

    count: int
    width: int
    take: Callable[[Tensor], Tensor]
    has_gaps: bool = False

    @classmethod
    def of(cls, values: Tensor) -> "Rows":
        def take(indices: Tensor) -> Tensor:
            # A blocking copy would make every update wait for a GPU.
            return values.index_select(0, indices.to(values.device, non_blocking=indices.is_cpu))

        return cls(len(values), values.shape[1], take, bool(values.isnan().any()))

    def __len__(self) -> int:
        return self.count

    def chunks(self) -> Iterator[Tensor]:
        """All rows, in order, a few megabytes at a time."""
        size = min(2000, max(1, _CHUNK_VALUES // self.width))
        return map(self.take, torch.arange(self.count).split(size))

    def tensor(self) -> Tensor:
        return joined(self.chunks(), self.count)

    def spread(self, limit: int) -> Tensor:
        """At most `limit` rows, picked evenly from first to last. Very wide data gives fewer."""
        count = min(self.count, limit, max(100, 8 * _CHUNK_VALUES // self.width))
        return self.take(torch.arange(count) * self.count // count)

    def map(self, function: Callable[[Tensor], Tensor], width: int, *, has_gaps: bool = False) -> "Rows":
        return Rows(self.count, width, lambda indices: function(self.take(indices)), has_gaps)

    def select(self, chosen: Tensor) -> "Rows":
        return Rows(len(chosen), self.width, lambda indices: self.take(chosen[indices]), self.has_gaps)

    def beside(self, other: "Rows") -> "Rows":
        """The same rows with the columns of `other` on their right."""

        def take(indices: Tensor) -> Tensor:
            return torch.cat([self.take(indices), other.take(indices)], dim=1)

        return Rows(self.count, self.width + other.width, take, self.has_gaps or other.has_gaps)

    def followed_by(self, other: "Rows") -> "Rows":
        """These rows, then those of `other`."""

        def take(indices: Tensor) -> Tensor:
            own = indices < self.count
            picked = ((self, indices[own]), (other, indices[~own] - self.count))
            values = torch.cat([rows.take(part) for rows, part in picked if len(part)])
            return values[torch.argsort(~own, stable=True).argsort().to(values.device)]

        return Rows(self.count + other.count, self.width, take, self.has_gaps or other.has_gaps)

    def cached(self, *, is_costly: bool = False) -> "Rows":
        """The same rows, computed once if they fit in 256 MB, or in twice that if they are costly."""
        if self.count * self.width > _CACHE_VALUES * (1 + is_costly):
            return self
        return Rows.of(self.tensor())

    def to(self, device: torch.device) -> "Rows":
        if device.type == "cpu":
            return self
        return self.map(
            lambda batch: batch.to(device, non_blocking=True), self.width, has_gaps=self.has_gaps
        ).cached()
