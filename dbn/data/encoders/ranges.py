"""The values that each family of units can take."""

from dataclasses import dataclass

import numpy as np

from dbn.errors import DBNError

BOUNDS = {
    "bernoulli": (0.0, 1.0),
    "gaussian": (-np.inf, np.inf),
    "relu": (0.0, np.inf),
    "spin": (-1.0, 1.0),
    "binomial": (0.0, np.inf),
    "multinomial": (0.0, np.inf),
}
COUNTS = ("binomial", "multinomial")
DENSITIES = ("gaussian", "relu")
# Rounding in a user's own scaling is not worth a message.
TOLERANCE = 1e-6
# Squares of anything larger overflow float32.
LARGEST = 1e18
_NEEDS = {"bernoulli": "values in 0..1", "spin": "values in -1..1", "relu": "values of 0 or more"}


@dataclass
class Extent:
    """A running summary of values that arrive in chunks."""

    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    has_gaps: bool = False

    def add(self, values: np.ndarray) -> "Extent":
        if values.size and values.dtype.kind == "f":
            gaps = np.isnan(values)
            if gaps.any():
                self.has_gaps, values = True, values[~gaps]
            self.whole = self.whole and bool((values == np.rint(values)).all())
        if values.size:
            self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        return self

    def within(self, low: float, high: float) -> bool:
        return self.low >= low - TOLERANCE and self.high <= high + TOLERANCE

    def require(self, family: str, subject: str) -> None:
        """Refuse values that units of this family cannot take."""
        if self.within(*BOUNDS[family]) and (self.whole or family not in COUNTS):
            return
        raise DBNError(
            f"{subject} has {'' if self.whole or family not in COUNTS else 'fractional '}values from "
            f"{self.low:g} to {self.high:g}, but {family} units need "
            f"{_NEEDS.get(family, 'whole numbers of 0 or more')}. Rescale the data, or let the units be "
            "chosen automatically."
        )


def far_outside(values: np.ndarray) -> tuple[int, int]:
    """How many values miss 0..1 by more than its width, and how many are neither zero nor missing."""
    return int(((values < -1) | (values > 2)).sum()), int((np.abs(values) > 0).sum())


def refuse_other_scale(far: int, nonzero: int, subject: str, extent: Extent, expected: str) -> None:
    """A few outliers are clipped, but rows on another scale altogether would be silent nonsense."""
    if far > nonzero / 4:
        raise DBNError(
            f"{subject} has values from {extent.low:g} to {extent.high:g}, but the model was trained on "
            f"values in {expected}. Scale the new rows as the training rows were scaled."
        )
