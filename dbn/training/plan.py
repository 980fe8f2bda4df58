"""The settings that every training stage has, and the defaults that scale with the data."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from dbn.data.batches import Examples, TrainingData
from dbn.errors import DBNError
from dbn.settings import Auto, Count, Fraction, NonNegative, Positive, Settings

_MOST_BATCH_VALUES = 2**30
PRIOR = 0.3
"""The usual weight decay times the number of rows: a fixed prior, which more data outweighs."""
START_ROWS = 10_000
"""The most rows that a model takes its first scales and biases from."""
StepSchedule = Count | Annotated[list[Count], Field(min_length=1)]


def scheduled(steps: StepSchedule, progress: float) -> int:
    """The entries of a list share the training equally."""
    return steps if isinstance(steps, int) else steps[int(progress * len(steps))]


def or_auto(setting: Any, usual: Any) -> Any:
    return usual if setting == "auto" else setting


@dataclass(frozen=True)
class Plan:
    """Loop settings with every `auto` worked out."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    adam: bool = True
    momentum: float = 0.9
    schedule: str = "cosine"
    patience: int | None = None
    sync_every: int = 1
    """Above 1, each process makes so many updates by itself, and then all average their parameters."""

    def rate_at(self, progress: float) -> float:
        if self.schedule == "constant":
            return self.learning_rate
        left = 1 - progress if self.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * left


class LoopSettings(Settings):
    epochs: Count | Auto = "auto"
    """Passes over the training rows; `auto` makes more of them on smaller data."""
    batch_size: Count | Auto = "auto"
    """Rows in one update, over all processes; `auto` is 100, or fewer on small data."""
    optimizer: Literal["adam", "momentum"] = "adam"
    """Adam, or plain gradient steps with momentum."""
    learning_rate: Positive | Auto = "auto"
    """The rate at the start; `auto` suits it to the optimizer and the layer's size."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """How the rate falls to zero over the epochs, if it does."""
    momentum: Fraction = 0.9
    """The share of the last step that the next one keeps; Adam's first beta."""
    weight_decay: NonNegative | Auto = "auto"
    """The L2 penalty on weights, never on biases; `auto` is stronger on smaller data."""
    patience: Count | None = None
    """Stop after this many epochs without a better validation figure, and keep the best epoch."""

    def check_data(self, data: TrainingData, widest: int = 1) -> None:
        """Refuse now what would fail later, for a model whose widest layer has so many units."""
        if self.patience and not data.valid:
            raise DBNError("`patience` needs validation rows. Give `valid`, or set data.valid_fraction.")
        chains = getattr(self, "chains", None)
        if isinstance(chains, int) and chains * widest > _MOST_BATCH_VALUES:
            raise DBNError(f"the limit for this model is {_MOST_BATCH_VALUES // widest:,} chains.")

    def plan(
        self,
        examples: Examples,
        *,
        updates: int,
        adam_rate: float,
        momentum_rate: float,
        prior: float = PRIOR,
        epoch_range: tuple[int, int] = (10, 500),
    ) -> Plan:
        """The keywords are the stage's defaults. `auto` epochs aim at `updates`, within `epoch_range`."""
        rows, is_adam = len(examples), self.optimizer == "adam"
        batch_size = min(rows, or_auto(self.batch_size, min(100, max(32, rows // 20))))
        wanted = math.ceil(updates / math.ceil(rows / batch_size))
        epochs = or_auto(self.epochs, min(max(wanted, epoch_range[0]), epoch_range[1]))
        rate = or_auto(self.learning_rate, adam_rate if is_adam else momentum_rate)
        decay = or_auto(self.weight_decay, prior / examples.total)
        return Plan(epochs, batch_size, rate, decay, is_adam, self.momentum, self.schedule, self.patience)
