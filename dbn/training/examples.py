"""Encoded rows with their targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from dbn.data.rows import Rows


@dataclass(frozen=True)
class Examples:
    inputs: Rows
    targets: Tensor | None = None
    """One-hot or standardised, (rows, size), on the run's device. An unlabelled row is NaN."""

    def __len__(self) -> int:
        return len(self.inputs)

    def with_targets(self) -> Rows:
        """The inputs with the targets on their right."""
        assert self.targets is not None
        return self.inputs.beside(Rows.of(self.targets))

    def labelled(self) -> "Examples":
        assert self.targets is not None
        known = ~self.targets.isnan().any(1)
        return (
            self
            if known.all()
            else Examples(self.inputs.select(known.nonzero()[:, 0].cpu()), self.targets[known])
        )

    def through(self, function: Callable[[Tensor], Tensor], width: int) -> "Examples":
        """The same targets beside a function of the inputs, which is worked out a batch at a time."""
        return replace(self, inputs=self.inputs.map(function, width))

    def cached(self) -> "Examples":
        return replace(self, inputs=self.inputs.cached())


@dataclass(frozen=True)
class Study:
    """What a stage may learn from. Test rows are never in it."""

    train: Examples
    valid: Examples | None = None

    def map(self, function: Callable[[Examples], Examples]) -> "Study":
        return Study(function(self.train), self.valid and function(self.valid))
