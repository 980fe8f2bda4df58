"""The levels that a rating can take."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dbn.errors import DBNError, warn

MAX_LEVELS = 21


@dataclass(frozen=True)
class Scale:
    """Implicit feedback has one level."""

    levels: list[float]
    mean: float
    """A rating at or above the mean counts as liked."""
    deviation: float

    @classmethod
    def of(cls, ratings: np.ndarray, *, is_stated: bool) -> "Scale":
        levels = np.unique(ratings)
        if len(levels) == 1:
            raise DBNError(
                f"Every training rating is {levels[0]:g}. Leave the rating column out, to learn from which "
                "items each user took."
            )
        if not is_stated:
            _warn_of_strays(levels)
        if len(levels) > MAX_LEVELS:
            levels = np.linspace(levels[0], levels[-1], MAX_LEVELS)
        return cls(levels.tolist(), float(ratings.mean()), float(ratings.std()))

    @property
    def scores(self) -> Tensor:
        """The levels, standardised."""
        return self.standardised(np.array(self.levels))

    def standardised(self, ratings: np.ndarray) -> Tensor:
        return torch.tensor((ratings - self.mean) / self.deviation, dtype=torch.float32)

    def ratings(self, scores: Tensor) -> np.ndarray:
        values = scores.cpu().double().numpy() * self.deviation + self.mean
        return values.clip(self.levels[0], self.levels[-1])

    def nearest(self, ratings: np.ndarray) -> Tensor:
        levels = np.array(self.levels)
        return torch.tensor(np.searchsorted((levels[1:] + levels[:-1]) / 2, ratings))


IMPLICIT = Scale([1.0], 1.0, 1.0)


def _warn_of_strays(levels: np.ndarray) -> None:
    gaps = np.diff(levels)
    if len(levels) > 3 and gaps.max() > gaps.sum() / 2:
        below, above = levels[gaps.argmax() :][:2]
        warn(
            f"No rating lies between {below:g} and {above:g}, so one of them may be a typing error or a "
            "code for a gap. State the true range in data.ratings.scale."
        )
