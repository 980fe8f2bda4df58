"""What a unit family supplies. Free energy, sampling, AIS and learning are written once over this."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from inspect import signature
from numbers import Integral
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from dbn.errors import DBNError
from dbn.randomness import uniform_like
from dbn.registry import FAMILIES, Named

# Data means are kept this far from certainty, so that a unit that was never on keeps a finite bias.
RAREST = 1e-4


def softplus(field: Tensor) -> Tensor:
    # torch's default threshold of 20 would cost float64 seven digits.
    return functional.softplus(field, threshold=40)


def digits(indices: Tensor, bases: list[int]) -> Tensor:
    """The mixed-radix digits of each index, as (indices, len(bases))."""
    places = torch.tensor([math.prod(bases[:position]) for position in range(len(bases))])
    return indices[:, None] // places % torch.tensor(bases)


class Units(Named, ABC):
    """`size` units with p(values | field) = exp(values · field − energy − log_normalizer).

    A family needs a `name`, `log_normalizer` and `sample`. Values and fields are (..., size). So are
    energies and log-normalisers: they are not summed, so that a caller can leave out missing values.
    A family that also derives from `torch.nn.Module` may own parameters, which are trained and stored.

    Examples
    --------
    >>> class Ternary(Units):
    ...     name, values = "ternary", (-1, 0, 1)
    ...     def log_normalizer(self, field):
    ...         return torch.stack([-field, 0 * field, field]).logsumexp(0)
    ...     def sample(self, field, generator):
    ...         noise = torch.rand(3, *field.shape, generator=generator).log().neg().log()
    ...         return (torch.stack([-field, 0 * field, field]) - noise).argmax(0).to(field) - 1
    >>> Ternary(2).mean(torch.zeros(1, 2))
    tensor([[0., 0.]])
    """

    registry, name = FAMILIES, "unnamed"
    values: Sequence[float] = ()
    """All that one unit can take, rising, if that is a finite list. Exact sums over these units need it."""
    is_real = False
    """Whether any unit is continuous. In a visible layer such units get a learned scale."""
    has_lengths = False
    """Whether the units take the sum of each row as given, as word counts do."""
    _reach = (-math.inf, math.inf)
    """The limits of a user's family that lists no `values`, which `build_units` finds from its mean."""

    def __init_subclass__(cls) -> None:
        if nn.Module in cls.__mro__[: cls.__mro__.index(Units)]:
            raise DBNError(f"dbn.Units must come first: write class {cls.__name__}(dbn.Units, nn.Module).")

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    @abstractmethod
    def log_normalizer(self, field: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, field: Tensor, generator: Generator) -> Tensor: ...

    def mean(self, field: Tensor) -> Tensor:
        is_tracked = torch.is_grad_enabled() and field.requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            field = field if is_tracked else field.detach().clone().requires_grad_()
            return torch.autograd.grad(self.log_normalizer(field).sum(), field, create_graph=is_tracked)[0]

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The field and precision at which independent units have about these moments."""
        # The mean rises with the field, so bisection finds it.
        field, step = torch.zeros_like(mean), -math.log(RAREST)
        for _ in range(20):
            step /= 2
            field += step * (mean - self.mean(field[None])[0]).sign()
        return field, torch.ones_like(mean)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value of a unit."""
        return (self.values[0], self.values[-1]) if self.values else self._reach

    @property
    def tail_width(self) -> Tensor:
        """For real-valued units: the deviation of the Gaussian that their heavier tail resembles."""
        return torch.ones(self.size)

    def energy(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values)

    def log_probability(self, values: Tensor, field: Tensor) -> Tensor:
        """log p(values | field) for each row, over the values that are not NaN."""
        known = values.nan_to_num()
        terms = known * field - self.energy(known) - self.log_normalizer(field)
        return terms.masked_fill(values.isnan(), 0).sum(-1)

    @property
    def output(self) -> "Units":
        """What the layer above sees of these units: themselves, unless they are pooled."""
        return self

    def feature(self, field: Tensor) -> Tensor:
        """The `output` in a deterministic pass: what `activation` computes."""
        return self.mean(field)

    def activation(self) -> list[nn.Module]:
        """Plain torch layers that turn a field into a feature."""
        raise DBNError(f"No plain torch layer computes these {self.name} units. Define their `activation`.")

    @property
    def blocks(self) -> list[tuple[slice, "Units"]]:
        """Each single-family block with its columns."""
        return [(slice(0, self.size), self)]

    @property
    def variables(self) -> list[int]:
        """How many neighbouring units make up each variable."""
        return [1] * self.size

    @property
    def state_count(self) -> float:
        """The number of joint states: an int, or infinity."""
        return len(self.values) ** self.size if self.values else math.inf

    def states(self, indices: Tensor) -> Tensor:
        """The states with these numbers, from 0 to `state_count`, in float64 on the CPU."""
        return torch.tensor(self.values, dtype=torch.float64)[digits(indices, [len(self.values)] * self.size)]

    def _neighbours(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest value that a unit can take at or below each of these, and the way to the next."""
        if not self.values:
            return values, values.new_ones(())
        grid = torch.tensor(self.values).to(values)
        below = (torch.bucketize(values.contiguous(), grid, right=True) - 1).clamp(min=0)
        return grid[below], grid.diff(append=grid[-1:] + math.inf)[below]

    def is_state(self, values: Tensor) -> Tensor:
        """Which values a unit can really take, unlike a grey value in a binary unit. NaN passes."""
        low, high = self.limits
        return values.isnan() | ((values >= low) & (values <= high) & (values == self._neighbours(values)[0]))

    def to_states(self, values: Tensor, generator: Generator) -> Tensor:
        """Replace each value that lies between two states by one of them, keeping its expectation."""
        if self.is_real:
            return values
        below, step = self._neighbours(values)
        drawn = torch.where(uniform_like(values, generator) * step < values - below, below + step, below)
        return torch.where(values.isnan(), values, drawn)

    def calibrate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The location and scale that suit data with these moments to the units."""
        return torch.zeros_like(mean), torch.ones_like(mean)

    def with_precision(self, precision: Tensor) -> "Units":
        """The same units with another inverse variance, (size,) or (rows, size). Discrete ones have none."""
        return self

    def like(self, values: Tensor) -> "Units":
        """The same units, conditioned on what they take as given in each row: a document's length."""
        return self

    def typical_of(self, values: Tensor, weight: Tensor | None = None) -> "Units":
        """The same units, set to generate rows that are typical of these in what `like` takes as given."""
        return self

    def spec(self) -> list[dict[str, Any]]:
        """Plain data from which `build_units` makes these units again."""
        options = {name: getattr(self, name) for name in self.option_names()}
        return [{"units": self.name, "size": self.size, **options}]

    @classmethod
    def option_names(cls) -> list[str]:
        """The constructor's arguments after `size`. Each must be kept as an attribute of the same name."""
        return list(signature(cls).parameters)[1:]

    def __repr__(self) -> str:
        return " + ".join(f"{block.size} {block.name}" for _, block in self.blocks)


class CountUnits(Units):
    """Units whose values are whole numbers."""

    def _neighbours(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values.floor(), values.new_ones(())


class RealUnits(Units):
    """Continuous units whose own energy is precision · value² / 2. `VisibleLayer` scales data to suit."""

    is_real = True
    precision = torch.ones((), dtype=torch.float32)

    def energy(self, values: Tensor) -> Tensor:
        return self.precision * values.square() / 2

    def with_precision(self, precision: Tensor) -> Units:
        units = copy.copy(self)
        units.precision = precision
        return units


def whole(value: Any, what: str) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise DBNError(f"{what} must be a whole number of at least 1, not {value!r}.")
    return int(value)
