"""Softmax over the blocks of feature maps, which is the maths of probabilistic max-pooling."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from dbn.kernels.selection import can_compile, compiled, needs_graph


@dataclass(frozen=True)
class Blocks:
    """`maps` maps with these `sides`, cut into blocks of side `pool`. A side's last block may be smaller.

    Units and blocks both lie along the last axis of a tensor, map by map and row by row.
    """

    maps: int
    sides: tuple[int, ...]
    pool: int

    @staticmethod
    @lru_cache(64)
    def of(maps: int, sides: tuple[int, ...], pool: int) -> "Blocks":
        """Couplings are made anew for each pass, and share the tables that this keeps."""
        return Blocks(maps, sides, pool)

    @property
    def pooled_sides(self) -> tuple[int, ...]:
        return tuple(-(-side // self.pool) for side in self.sides)

    @property
    def size(self) -> int:
        return self.maps * math.prod(self.sides)

    @property
    def count(self) -> int:
        return self.maps * math.prod(self.pooled_sides)

    @cached_property
    def places(self) -> np.ndarray:
        """Each unit's cell in a flattened table of (places in a block, blocks)."""
        which, *position = np.indices((self.maps, *self.sides)).reshape(-1, self.size)
        corner, within = np.divmod(position, self.pool)
        block = np.ravel_multi_index((which, *corner), (self.maps, *self.pooled_sides))
        return np.ravel_multi_index(tuple(within), (self.pool,) * len(self.sides)) * self.count + block

    @cached_property
    def cells(self) -> np.ndarray:
        """The unit in each cell of that table, or `size` where there is none."""
        cells = np.full(self.pool ** len(self.sides) * self.count, self.size, dtype=np.int32)
        cells[self.places] = np.arange(self.size)
        return cells.reshape(-1, self.count)

    def table(self, values: Tensor, filler: float = -math.inf) -> Tensor:
        cells = torch.from_numpy(self.cells).flatten().to(values.device, non_blocking=True)
        return pad(values, (0, 1), value=filler).index_select(-1, cells).unflatten(-1, self.cells.shape)

    def flat(self, table: Tensor) -> Tensor:
        places = torch.from_numpy(self.places).to(table.device, non_blocking=True)
        return table.flatten(-2).index_select(-1, places)

    def log_odds(self, field: Tensor) -> Tensor:
        """log Σ exp(field) of each block: the log odds that one of its units is on."""
        if can_compile(field) and field.shape[-1] == self.size:
            return _LogOdds.apply(field, self)
        # `logsumexp` cannot be exported where there may be no rows.
        peak = (table := self.table(field)).detach().amax(-2)
        return (table - peak.unsqueeze(-2)).exp().sum(-2).log() + peak

    def _fits(self, values: Tensor, width: int) -> bool:
        return can_compile(values) and not needs_graph(values) and values.shape[-1] == width

    def _with_off_state(self, field: Tensor) -> Tensor:
        return pad(self.table(field), (0, 0, 0, 1)).softmax(-2)[..., :-1, :]

    def means(self, field: Tensor) -> Tensor:
        if self._fits(field, self.size):
            return compiled().pooled_means(self, field)
        return self.flat(self._with_off_state(field))

    def draw(self, field: Tensor, generator: Generator) -> Tensor:
        if self._fits(field, self.size):
            return compiled().pooled_draws(self, field, generator)
        ends = self._with_off_state(field.detach()).cumsum(-2)
        mark = torch.rand(ends[..., :1, :].shape, generator=generator, dtype=ends.dtype, device=ends.device)
        passed = (mark < ends).to(ends)
        return self.flat(passed.diff(dim=-2, prepend=torch.zeros_like(mark)))

    def shared_out(self, totals: Tensor) -> Tensor:
        """Each block's value, in equal parts among its units."""
        if self._fits(totals, self.count):
            return compiled().pooled_shares(self, None, totals)
        return self.flat(totals.unsqueeze(-2) * self.table(totals.new_zeros(self.size)).softmax(-2))


class _LogOdds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, field: Tensor, blocks: Blocks) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(field)
        return compiled().pooled_log_odds(blocks, field)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (field,), blocks = ctx.saved_tensors, ctx.blocks
        if needs_graph(field, gradient):
            return blocks.flat(gradient.unsqueeze(-2) * blocks.table(field).softmax(-2)), None
        return compiled().pooled_shares(blocks, field, gradient), None
