"""Encoded rows that are fetched a batch at a time, so that no stage needs them all in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from dbn.randomness import subsample

_CHUNK_VALUES = 2**21
_CACHE_VALUES = 2**26


def joined(chunks: Iterator[Tensor], count: int) -> Tensor:
    """The chunks' `count` rows as one tensor. Holding them all for torch.cat would double the memory."""
    first = next(chunks)
    if len(first) == count:
        return first.contiguous()
    whole, done = first.new_empty(count, *first.shape[1:]), 0
    for chunk in chain([first], chunks):
        whole[done : done + len(chunk)] = chunk
        done += len(chunk)
    return whole


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    # A blocking copy would make every update wait for a GPU.
    return values.index_select(0, indices.to(values.device, non_blocking=indices.is_cpu))


@dataclass(frozen=True)
class Rows:
    """`count` rows of `width` values. `take` maps int64 CPU indices to a (rows, width) tensor.

    NaN marks a missing value, and occurs only if `has_gaps` is set.
    """

    count: int
    width: int
    take: Callable[[Tensor], Tensor]
    has_gaps: bool = False
    is_random: bool = False
    """Whether a row is drawn afresh each time that it is taken."""

    @classmethod
    def of(cls, values: Tensor) -> "Rows":
        has_gaps = bool(values.sum().isnan() and values.isnan().any())  # The sum is far quicker.
        return cls(len(values), values.shape[1], partial(take_rows, values), has_gaps)

    def __len__(self) -> int:
        return self.count

    def chunks(self) -> Iterator[Tensor]:
        """All rows, in order, a few megabytes at a time."""
        size = min(2000, max(1, _CHUNK_VALUES // self.width))
        starts = range(0, max(1, self.count), size)
        return (self.take(torch.arange(start, min(start + size, self.count))) for start in starts)

    def tensor(self) -> Tensor:
        return joined(self.chunks(), self.count)

    def subsample(self, limit: int) -> Tensor:
        """The positions of at most `limit` random rows, the same at every call. Wide data gives fewer."""
        return subsample(self.count, min(limit, max(100, 8 * _CHUNK_VALUES // self.width)))

    def sample(self, limit: int) -> Tensor:
        return self.take(self.subsample(limit))

    def squared_error(self, reconstruct: Callable[[Tensor], Tensor]) -> float:
        """Summed over the observed values of a row, and averaged over the rows."""
        return sum((reconstruct(part) - part).square().nansum().item() for part in self.chunks()) / self.count

    def map(self, function: Callable[[Tensor], Tensor], width: int, **changes: bool) -> "Rows":
        """A function of the rows, worked out a batch at a time. It has gaps only if `changes` say so."""
        mapped = Rows(self.count, width, lambda indices: function(self.take(indices)), False, self.is_random)
        return replace(mapped, **changes)  # type: ignore[arg-type]

    def select(self, chosen: Tensor) -> "Rows":
        return replace(self, count=len(chosen), take=lambda indices: self.take(chosen[indices]))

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
        if self.is_random or self.count * self.width > _CACHE_VALUES * (1 + is_costly):
            return self
        return Rows.of(self.tensor())

    def to(self, device: torch.device) -> "Rows":
        if device.type == "cpu":
            return self
        return self.map(
            lambda batch: batch.to(device, non_blocking=True), self.width, has_gaps=self.has_gaps
        ).cached()
