"""The values that each family of units can take."""

import math
from dataclasses import dataclass

import numpy as np

from dbn.errors import DBNError
from dbn.units import Units, build_units

_COUNTS = ("binomial", "multinomial")
# Rounding in a user's own scaling is not worth a message.
TOLERANCE = 1e-6
# Squares of anything larger overflow float32.
LARGEST = 1e18
_CACHED_VALUES = 2**16


def units_of(family: str, trials: int = 0) -> Units:
    """One unit of any registered family, to ask for its `limits` and whether it `is_real`."""
    return build_units({"units": family, "size": 1} | ({"trials": trials} if trials else {}))


@dataclass
class Extent:
    """A running summary of values that arrive in chunks."""

    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    has_gaps: bool = False

    def add(self, values: np.ndarray) -> "Extent":
        flat = values.ravel("K")
        for start in range(0, flat.size, _CACHED_VALUES):
            part = flat[start : start + _CACHED_VALUES]
            if math.isnan(low := float(part.min())):
                self.has_gaps = True
                self.add(part[~np.isnan(part)])
                continue
            self.low, self.high = min(self.low, low), max(self.high, float(part.max()))
            if self.whole and part.dtype.kind == "f":
                self.whole = bool((part == np.rint(part)).all())
        return self

    def within(self, low: float, high: float) -> bool:
        return self.low >= low - TOLERANCE and self.high <= high + TOLERANCE

    def require(self, family: str, subject: str) -> None:
        """Refuse values that units of this family cannot take."""
        # The number of trials follows from the data.
        low, high = (0, np.inf) if family in _COUNTS else units_of(family).limits
        is_fractional = family in _COUNTS and not self.whole
        if is_fractional or not self.within(low, high):
            span = f"of {low:g} or more" if high == np.inf else f"in {low:g}..{high:g}"
            raise DBNError(
                f"{subject} has {'fractional ' * is_fractional}values from {self.low:g} to {self.high:g}, "
                f"but {family} units need {'whole numbers' if family in _COUNTS else 'values'} {span}. "
                "Rescale the data, or let the units be chosen automatically."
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
