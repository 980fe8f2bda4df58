"""Softmax units: consecutive groups, in each of which exactly one unit is on."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Generator, Tensor, nn

from dbn.errors import DBNError
from dbn.randomness import uniform_like
from dbn.registry import register
from dbn.units.base import RAREST, CountUnits, digits, whole


@register
class Categorical(CountUnits):
    name, values = "categorical", (0, 1)

    def __init__(self, size: int, categories: Sequence[int] | int | None = None) -> None:
        """`categories` is the size of each group, or of all of them. By default there is one group."""
        super().__init__(size)
        given = size if categories is None else categories
        groups = given if isinstance(given, Sequence) else [given] * (size // whole(given, "`categories`"))
        self.categories = categories = [whole(count, "`categories`") for count in groups]
        if sum(categories) != size:
            raise DBNError(f"{size} units cannot be split into groups of {given} categories.")
        self._starts = [0, *accumulate(categories)][:-1]
        self._widest = max(categories)
        self._is_even = min(categories) == self._widest
        # Groups are laid out as a (groups, widest) table; this is each unit's cell in it.
        cells = [group * self._widest + k for group, count in enumerate(categories) for k in range(count)]
        self._cells = torch.tensor(cells, device="cpu")

    def _table(self, values: Tensor, padding: float = -math.inf) -> Tensor:
        if not self._is_even:
            table = values.new_full((*values.shape[:-1], len(self.categories) * self._widest), padding)
            values = table.index_copy(-1, self._cells.to(values.device, non_blocking=True), values)
        return values.unflatten(-1, (len(self.categories), self._widest))

    def _flat(self, table: Tensor) -> Tensor:
        values = table.flatten(-2)
        return (
            values
            if self._is_even
            else values.index_select(-1, self._cells.to(values.device, non_blocking=True))
        )

    def log_normalizer(self, field: Tensor) -> Tensor:
        # A group's log-normaliser is shared out among its units by their probabilities, which sum to 1.
        table = self._table(field)
        return self._flat(table.logsumexp(-1, keepdim=True) * table.softmax(-1).detach())

    def mean(self, field: Tensor) -> Tensor:
        return self._flat(self._table(field).softmax(-1))

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        noise = uniform_like(field, generator).clamp_(min=1e-30)
        table = self._table(field - (-noise.log()).log())
        return self._flat(torch.zeros_like(table).scatter_(-1, table.argmax(-1, keepdim=True), 1))

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean.clamp(min=RAREST).log(), torch.ones_like(mean)

    def to_states(self, values: Tensor, generator: Generator) -> Tensor:
        return torch.where(values.isnan(), values, self.sample(values.nan_to_num(1).log(), generator))

    def activation(self) -> list[nn.Module]:
        if not self._is_even:
            return super().activation()
        return [nn.Unflatten(-1, (len(self.categories), self._widest)), nn.Softmax(-1), nn.Flatten(-2)]

    def is_state(self, values: Tensor) -> Tensor:
        table = self._table(values, 0)
        total = table.sum(-1, keepdim=True).expand_as(table)
        return super().is_state(values) & self._flat(total.isnan() | (total == 1))

    @property
    def variables(self) -> list[int]:
        return self.categories

    @property
    def state_count(self) -> int:
        return math.prod(self.categories)

    def states(self, indices: Tensor) -> Tensor:
        chosen = digits(indices, self.categories) + torch.tensor(self._starts)
        return torch.zeros(len(indices), self.size, dtype=torch.float64).scatter_(1, chosen, 1)
