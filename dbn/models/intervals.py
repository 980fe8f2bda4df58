"""Conformal prediction intervals: a noise scale for each row, and how many scales held-out rows were off."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from dbn.errors import DBNError
from dbn.models.stored import Stored
from dbn.registry import register

_ROUNDING = 1e-9


def noise_clues(filled: Tensor, gaps: Tensor, predictions: Tensor) -> Tensor:
    """What the noise may depend on: the predictions, how much of the row is missing, and its values."""
    return torch.cat([predictions, gaps.to(filled).mean(1, keepdim=True), filled], 1)


def soft_steps(clues: Tensor, columns: Tensor, knots: Tensor, slopes: Tensor) -> Tensor:
    """(rows, steps). They are bounded, so a row far from the training rows gets no absurd scale."""
    return ((clues[:, columns].double() - knots) * slopes).sigmoid()


@register
class Intervals(Stored):
    """The logarithm of each target's noise scale is a weighted sum of `soft_steps`.

    `scores` are the held-out rows' absolute errors in those scales, rising for each target, and `shares`
    is the part of the rows' weight at or below each score.
    """

    name = "intervals"
    columns: Tensor
    knots: Tensor
    slopes: Tensor
    weight: Tensor
    bias: Tensor
    scores: Tensor
    shares: Tensor

    def __init__(self, targets: int, steps: int = 0, rows: int = 0) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(steps, dtype=torch.int64))
        shapes = {"knots": [steps], "slopes": [steps], "weight": [steps, targets], "bias": [targets]}
        for name, shape in (shapes | {"scores": [rows, targets], "shares": [rows, targets]}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    @property
    def effective_rows(self) -> float:
        """Fewer than there are, if their weights are uneven."""
        own = self.shares[:, 0].diff(prepend=self.shares.new_zeros(1))
        return 1 / own.square().sum().item() if len(own) else 0

    def multiples(self, coverage: Any) -> Tensor:
        """For each target, how many noise scales on either side hold this share of new rows."""
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise DBNError(f"The coverage must lie between 0 and 1, such as 0.9 for 90%, not {coverage!r}.")
        rows, needed = (
            self.effective_rows,
            math.ceil(float(coverage) / (1 - float(coverage)) * (1 - _ROUNDING)),
        )
        # The new row counts as one more, which could have the largest score of all.
        if (reach := rows / (rows + 1)) < float(coverage) - _ROUNDING:
            lower = f", or ask for at most {math.floor(1000 * reach + _ROUNDING) / 1000:g}" if rows else ""
            raise DBNError(
                f"A coverage of {coverage} needs at least {needed:,} held-out rows to calibrate on, and this "
                f"model had {math.floor(rows + 1e-6):,}. Train with more labelled rows or a larger "
                f"data.valid_fraction{lower}."
            )
        below = (self.shares[:-1] < float(coverage) / reach - _ROUNDING).sum(0, keepdim=True)
        return self.scores.gather(0, below)[0]

    def noise(self, clues: Tensor) -> Tensor:
        """(rows, targets), in the units of the standardised targets."""
        return (soft_steps(clues, self.columns, self.knots, self.slopes) @ self.weight + self.bias).exp()

    def spec(self) -> dict[str, Any]:
        return {"spec": {"targets": len(self.bias), "steps": len(self.knots), "rows": len(self.scores)}}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Intervals":
        return cls(**spec["spec"])
