"""What the phases of one run share: the seed, the processes, the callbacks and the history."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Generator

from dbn.files import FORMAT_VERSION
from dbn.randomness import seeded
from dbn.ranks import ALONE, Ranks

Record = dict[str, Any]
"""One line of metrics.jsonl."""


class Callback:
    """Hears how the training loop goes. `loop` is the `Loop` of one phase, such as a layer's pretraining."""

    def on_start(self, loop: Any) -> None:
        """Before the first epoch. It may put an earlier state into the loop."""

    def on_update(self, loop: Any) -> None: ...

    def on_epoch(self, loop: Any) -> None:
        """After each epoch. It may end the phase by setting `loop.is_done`."""

    def on_finish(self, loop: Any) -> None:
        """After the last epoch, unless the phase had finished in an earlier run."""

    def on_exit(self, loop: Any) -> None:
        """When the phase is over, perhaps by an error."""

    def on_record(self, record: Record) -> None: ...


@dataclass(frozen=True)
class Session:
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    ranks: Ranks = ALONE
    callbacks: Sequence[Callback] = ()
    history: list[Record] = field(default_factory=list)
    curve_points: float = 30
    """How many epochs of a phase to measure for its learning curve. Early stopping measures regardless."""
    format_version: int = FORMAT_VERSION
    """That of the checkpoints with which the run began. What they leave out is worked out as it was then."""
    stage: str = ""
    data_noise: Generator = field(default=None)  # type: ignore[assignment]
    """Draws the rows that are sampled afresh whenever they are taken. See `reseed_data_noise`."""

    def __post_init__(self) -> None:
        if self.data_noise is None:
            object.__setattr__(self, "data_noise", self.shared_generator("data", device=self.device))

    def reseed_data_noise(self, *purpose: object) -> None:
        """The loop calls this wherever a resumed run could rejoin, so no checkpoint needs the stream."""
        self.data_noise.manual_seed(self.shared_generator("data", *purpose).initial_seed())

    def record(self, record: Record) -> None:
        self.history.append(record)
        for callback in self.callbacks:
            callback.on_record(record)

    def for_stage(self, stage: str) -> "Session":
        return replace(self, stage=stage)

    def shared_generator(self, *purpose: object, device: torch.device | str = "cpu") -> Generator:
        """A stream that is the same in every process."""
        return seeded(self.seed, self.stage, *purpose, device=device)

    def own_generator(self, *purpose: object) -> Generator:
        """A stream of this process alone, on the run's device."""
        return seeded(self.seed, self.stage, *purpose, self.ranks.rank, device=self.device)
