"""Encoded series, and what lies before any of their steps. Lags are gathered for a batch, never for all."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Context:
    """What some steps take as given, with a row for each."""

    lags: Tensor
    """(rows, past, units), oldest first and without gaps. Before its start, a series repeats its first
    step."""
    calendar: Tensor
    unseen: Tensor
    """For each real-valued column, how many of the latest steps were missing."""
    age: Tensor
    """How many steps of its series lie before it."""
    memory: Tensor
    """The state of the recurrent network, which has read the steps before."""

    def repeated(self, count: int) -> "Context":
        return Context(*(getattr(self, own.name).repeat_interleave(count, 0) for own in fields(self)))


@dataclass
class Timeline:
    """Series, one after another, with a row for each step. The `real` columns come first."""

    values: Tensor
    age: Tensor
    calendar: Tensor
    real: int
    filled: Any = None
    """The values, with each gap filled from the steps before it alone."""
    memory: Any = None

    def __post_init__(self) -> None:
        self.filled, self.unseen = self.values, self.values.new_zeros(1, self.real).expand(len(self), -1)
        self.memory = self.values.new_zeros(len(self), 0)
        self.has_gaps = bool(self.values.isnan().any())
        if self.has_gaps:
            places = torch.arange(len(self), device=self.age.device)[:, None]
            is_anchor = ~self.values.isnan() | (self.age == 0)[:, None]
            latest = torch.where(is_anchor, places, 0).cummax(0).values
            self.filled = self.values.gather(0, latest).nan_to_num()
            self.unseen = (places - latest)[:, : self.real].to(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def lags(self, last: Tensor, age: Tensor, past: int) -> Tensor:
        back = torch.arange(past - 1, -1, -1, device=last.device).minimum(age[:, None] - 1)
        return self.filled[(last[:, None] - back).clamp(0, len(self) - 1)] * (age > 0)[:, None, None]

    def context(self, steps: Tensor, past: int, memory: Tensor | None = None) -> Context:
        age, memory = self.age[steps], self.memory[steps] if memory is None else memory
        unseen = self.unseen[steps - 1] * (age > 0)[:, None]
        return Context(self.lags(steps - 1, age, past), self.calendar[steps], unseen, age, memory)

    def ahead(self, steps: Tensor, horizon: int) -> tuple[Tensor, Tensor]:
        """The places of `horizon` steps from each of these on, and which of them are in the same series."""
        counts = torch.arange(horizon, device=steps.device)
        places = (steps[:, None] + counts).clamp(max=len(self) - 1)
        return places, self.age[places] == self.age[steps, None] + counts
