"""What a unit family supplies. Free energy, sampling, AIS and learning are written once over this."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from dbn.errors import DBNError

# Data means are kept this far from certainty, so that a unit that was never on keeps a finite bias.
RAREST = 1e-4


def softplus(field: Tensor) -> Tensor:
    # torch's default threshold of 20 would cost float64 seven digits.
    return functional.softplus(field, threshold=40)


def digits(indices: Tensor, bases: list[int]) -> Tensor:
    """The mixed-radix digits of each index, as (indices, len(bases))."""
    places = torch.tensor([math.prod(bases[:position]) for position in range(len(bases))])
    return indices[:, None] // places % torch.tensor(bases)


class Units(ABC):
    """`size` units with p(values | field) = exp(values · field − energy − log_normalizer).

    Values and fields are (rows, size). So are energies and log-normalisers: they are not summed, so
    that a caller can leave out missing values. Units hold no parameters; real-valued families have
    unit variance, and `VisibleLayer` scales data to suit.
    """

    name: ClassVar[str]

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def log_normalizer(self, field: Tensor) -> Tensor: ...

    @abstractmethod
    def mean(self, field: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, field: Tensor, generator: Generator) -> Tensor: ...

    @abstractmethod
    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The field and precision at which independent units have about these moments."""

    @property
    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value of a unit."""

    def energy(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values)

    def log_probability(self, values: Tensor, field: Tensor) -> Tensor:
        """log p(values | field) for each row, over the values that are not NaN."""
        known = values.nan_to_num()
        terms = known * field - self.energy(known) - self.log_normalizer(field)
        return terms.masked_fill(values.isnan(), 0).sum(-1)

    def feature(self, field: Tensor) -> Tensor:
        """The output of a deterministic pass: what `activation` computes."""
        return self.mean(field)

    def activation(self) -> list[nn.Module]:
        """Plain torch layers that turn a field into a feature."""
        raise DBNError(f"No plain torch layer computes these {self.name} units.")

    @property
    def blocks(self) -> list[tuple[slice, "Units"]]:
        """Each single-family block with its columns."""
        return [(slice(0, self.size), self)]

    @property
    def is_real(self) -> bool:
        """Whether any unit is continuous."""
        return False

    @property
    def softmax_groups(self) -> tuple[tuple[int, int], ...] | None:
        """(start, size) of each one-hot group if all states are 0 or 1, as the kernels need; else None."""
        return None

    @property
    def state_count(self) -> float:
        """The number of joint states: an int, or infinity."""
        return math.inf

    def states(self, indices: Tensor) -> Tensor:
        """The states with these numbers, from 0 to `state_count`, in float64 on the CPU."""
        raise DBNError(f"The states of {self.name} units cannot be listed.")

    def is_state(self, values: Tensor) -> Tensor:
        """Which values a unit can really take, unlike a grey value in a binary unit. NaN passes."""
        low, high = self.limits
        valid = (values >= low) & (values <= high)
        return values.isnan() | (valid if self.is_real else valid & (values == values.round()))

    def to_states(self, values: Tensor, generator: Generator) -> Tensor:
        """Replace each value that lies between two states by one of them, keeping its expectation."""
        if self.is_real:
            return values
        noise = torch.rand(values.shape, generator=generator, dtype=values.dtype, device=values.device)
        return values.floor() + (noise < values - values.floor())

    def calibrate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The location and scale that suit data with these moments to the units."""
        return torch.zeros_like(mean), torch.ones_like(mean)

    def with_precision(self, precision: Tensor) -> "Units":
        """The same units with another inverse variance, (size,) or (rows, size). Discrete ones have none."""
        return self

    def like(self, values: Tensor) -> "Units":
        """The same units, conditioned on what they take as given in each row: a document's length."""
        return self

    def typical_of(self, values: Tensor) -> "Units":
        """The same units, set to generate rows that are typical of these in what `like` takes as given."""
        return self

    def spec(self) -> list[dict[str, Any]]:
        """Plain data from which `build_units` makes these units again."""
        return [{"units": self.name, "size": self.size}]

    def __repr__(self) -> str:
        return " + ".join(f"{block.size} {block.name}" for _, block in self.blocks)


class RealUnits(Units):
    """Continuous units whose own energy is precision · value² / 2."""

    def __init__(self, size: int, precision: Tensor | None = None) -> None:
        super().__init__(size)
        self.precision = torch.ones(()) if precision is None else precision

    @property
    def is_real(self) -> bool:
        return True

    def energy(self, values: Tensor) -> Tensor:
        return self.precision * values.square() / 2

    def with_precision(self, precision: Tensor) -> Units:
        return type(self)(self.size, precision)
