"""What the phases of one run share: the seed, the processes, the checkpoints and the history."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Generator, Tensor

from dbn.randomness import seeded
from dbn.ranks import ALONE, Ranks

Record = dict[str, Any]
"""One line of metrics.jsonl."""
Snapshot = tuple[dict[str, Tensor], dict[str, Any]]
"""Tensors, and plain data beside them."""


class Checkpoints(Protocol):
    def load(self, phase: str) -> Snapshot | None: ...

    def save(self, phase: str, snapshot: Snapshot) -> None: ...


class Observer:
    """Hears how a run goes. This one says nothing and keeps the records."""

    def __init__(self) -> None:
        self.history: list[Record] = []

    def begin(self, title: str, done: int, updates: int) -> None:
        """A phase of `updates` updates starts, or goes on after `done` of them."""

    def advance(self) -> None:
        """One update was made."""

    def record(self, record: Record) -> None:
        self.history.append(record)

    def end(self) -> None:
        """The phase is over, perhaps early or by an error."""


@dataclass(frozen=True)
class Session:
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    ranks: Ranks = ALONE
    checkpoints: Checkpoints | None = None
    observer: Observer = field(default_factory=Observer)
    draws_curves: bool = True
    """Whether to measure for learning curves alone. Early stopping measures regardless."""
    stage: str = ""
    data_noise: Generator = field(default=None)  # type: ignore[assignment]
    """Draws the rows that are sampled afresh whenever they are taken. See `reseed_data_noise`."""

    def __post_init__(self) -> None:
        if self.data_noise is None:
            object.__setattr__(self, "data_noise", self.shared_generator("data", device=self.device))

    def reseed_data_noise(self, *purpose: object) -> None:
        """The loop calls this wherever a resumed run could rejoin, so no checkpoint needs the stream."""
        self.data_noise.manual_seed(self.shared_generator("data", *purpose).initial_seed())

    def for_stage(self, stage: str) -> "Session":
        return replace(self, stage=stage)

    def shared_generator(self, *purpose: object, device: torch.device | str = "cpu") -> Generator:
        """A stream that is the same in every process."""
        return seeded(self.seed, self.stage, *purpose, device=device)

    def own_generator(self, *purpose: object) -> Generator:
        """A stream of this process alone, on the run's device."""
        return seeded(self.seed, self.stage, *purpose, self.ranks.rank, device=self.device)
