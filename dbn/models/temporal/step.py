"""The law of one step, given all that came before it.

A real-valued column is `mean + scale · sinh(tails · y) / tails`. The y of all columns are `z @ root`, and z
is the Gaussian part of an RBM's visible layer. With no weights and no tails, that is a vector autoregression.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.models.bipartite import Bipartite
from dbn.randomness import normal_like, uniform_like
from dbn.units import Units, join

MOST_SUMMED_UNITS = 10
_HALF_LOG_TAU = math.log(2 * math.pi) / 2
_FARTHEST = 6.0
"""The most that `tails · y` may be in a draw."""


def repeated(model: Bipartite, count: int) -> Bipartite:
    """The model for `count` neighbouring copies of each row."""
    visible, hidden = (bias.repeat_interleave(count, 0) for bias in (model.visible_bias, model.hidden_bias))
    return replace(model, visible_bias=visible, hidden_bias=hidden)


def all_states(model: Bipartite) -> Tensor | None:
    """Those of the hidden layer, if they are few enough to sum over for every step."""
    if model.hidden.size > MOST_SUMMED_UNITS:
        return None
    return model.hidden.states(torch.arange(2**model.hidden.size)).to(model.hidden_bias)


def other_units(units: Units, real: int) -> Any:
    return join([block for _, block in units.blocks[bool(real) :]]) if real < units.size else None


def hidden_weights(model: Bipartite, hidden: Tensor, real: int) -> Tensor:
    """log p(h) + log Z as (rows, states), for states that are (states, units) or (rows, states, units)."""
    pulls, bias = hidden @ model.weight.T, model.visible_bias
    total = (
        hidden @ model.hidden_bias[..., None]
        if hidden.ndim == 3
        else (model.hidden_bias @ hidden.T)[..., None]
    )[..., 0]
    if real:
        own, pull = bias[:, :real], pulls[..., :real]
        cross = (pull @ own[..., None])[..., 0] if hidden.ndim == 3 else own @ pull.T
        total = (
            total
            + cross
            + (own.square().sum(1, keepdim=True) + pull.square().sum(-1)) / 2
            + real * _HALF_LOG_TAU
        )
    if others := other_units(model.visible, real):
        total = total + others.log_normalizer(bias[:, None, real:] + pulls[..., real:]).sum(-1)
    return total


def chosen_states(states: Tensor, log_weights: Tensor, generator: Generator) -> Tensor:
    ends = log_weights.softmax(1).cumsum(1)
    return states[(ends[:, :-1] <= uniform_like(ends[:, :1], generator)).sum(1)]


@dataclass(frozen=True)
class Step:
    """It has a row for each context. *Standard* rows hold y, followed by the other columns as they are."""

    layers: list[Bipartite]
    mean: Tensor
    scale: Tensor
    tails: Tensor
    root: Tensor
    inverse_root: Tensor
    direct: Tensor
    """How the other columns of the same step move the mean, from their `expected` values."""
    expected: Tensor

    @property
    def real(self) -> int:
        return len(self.tails)

    @cached_property
    def others(self) -> Any:
        return other_units(self.layers[0].visible, self.real)

    @cached_property
    def causes(self) -> Tensor:
        """Every state of the columns that have a `direct` effect, with NaN for the others."""
        states = self.direct.new_zeros(1, 0)
        for part in self.direct.split(self.others.variables) if self.others else ():
            own = (torch.eye(len(part)) if len(part) > 1 else torch.tensor([[0.0], [1.0]])).to(part)
            own = own if part.any() else part.new_full((1, len(part)), math.nan)
            states = torch.cat([states.repeat_interleave(len(own), 0), own.repeat(len(states), 1)], 1)
        return states

    def at(self, rows: Tensor) -> "Step":
        """The law of these of its rows, which may repeat."""
        layers = [
            replace(one, visible_bias=one.visible_bias[rows], hidden_bias=one.hidden_bias[rows])
            for one in self.layers
        ]
        return replace(
            self, layers=layers, mean=self.mean[rows], scale=self.scale[rows], expected=self.expected[rows]
        )

    def centre(self, rows: Tensor) -> Tensor:
        return self.mean + (rows[:, self.real :] - self.expected).nan_to_num() @ self.direct

    def standard(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Standard rows, and the log Jacobian of each. Gaps stay gaps."""
        gaps = rows[:, : self.real].isnan()
        stretched = self.tails * (rows[:, : self.real].nan_to_num() - self.centre(rows)) / self.scale
        slopes = -self.scale.log() - stretched.square().log1p() / 2
        y = (stretched.asinh() / self.tails).masked_fill(gaps, math.nan)
        return torch.cat([y, rows[:, self.real :]], 1), slopes.masked_fill(gaps, 0).sum(1)

    def restored(self, standard: Tensor) -> Tensor:
        stretched = (self.tails * standard[:, : self.real]).clamp(-_FARTHEST, _FARTHEST).sinh() / self.tails
        return torch.cat([self.centre(standard) + self.scale * stretched, standard[:, self.real :]], 1)

    def visible(self, standard: Tensor) -> Tensor:
        """What the first RBM sees of complete standard rows."""
        return torch.cat([standard[:, : self.real] @ self.inverse_root, standard[:, self.real :]], 1)

    def _factor(self, seen: Tensor) -> Tensor:
        """The Cholesky factor of each row's covariance of y, with 1 for each missing column."""
        kept = (self.root @ self.root) * seen[:, None] * seen[..., None]
        return torch.linalg.cholesky(kept + torch.diag_embed((~seen).to(kept)))

    def evidence(self, standard: Tensor, hidden: Tensor) -> Tensor:
        """log p(the observed standard values | h), as (rows, states)."""
        first, real = self.layers[0], self.real
        fields = first.visible_bias[:, None] + hidden @ first.weight.T
        total = fields.new_zeros(fields.shape[:2])
        if self.others:
            total = self.others.log_probability(standard[:, None, real:], fields[..., real:])
        if real:
            factor = self._factor(seen := ~standard[:, :real].isnan())
            misses = (standard[:, None, :real] - fields[..., :real] @ self.root).nan_to_num()
            squares = torch.linalg.solve_triangular(factor, misses.mT, upper=False).square().sum(1)
            volume = factor.diagonal(dim1=1, dim2=2).log().sum(1) + _HALF_LOG_TAU * seen.sum(1)
            total = total - squares / 2 - volume[:, None]
        return total

    def emitted(self, hidden: Tensor, generator: Generator, clamp: Tensor | None = None) -> Tensor:
        """Standard rows given the first hidden layer. They keep the values of `clamp` that are not NaN."""
        field, real = self.layers[0].visible_field(hidden), self.real
        y = (field[:, :real] + normal_like(field[:, :real], generator)) @ self.root
        if real and clamp is not None and (seen := ~clamp[:, :real].isnan()).any():
            # A free draw, moved by the regression on its own misses, is a draw from the conditional.
            misses = (clamp[:, :real] - y).nan_to_num()[..., None]
            y = y + torch.cholesky_solve(misses, self._factor(seen))[..., 0] @ self.root @ self.root
        drawn = torch.cat([y, self.others.sample(field[:, real:], generator)], 1) if self.others else y
        return drawn if clamp is None else torch.where(clamp.isnan(), drawn, clamp)

    def completed(self, clamp: Tensor, sweeps: int, generator: Generator) -> Tensor:
        """Standard rows with their gaps drawn given the rest, under the first RBM."""
        first = self.layers[0]
        if (states := all_states(first)) is not None:
            weights = hidden_weights(first, states, self.real) + self.evidence(clamp, states)
            return self.emitted(chosen_states(states, weights, generator), generator, clamp)
        standard = clamp.nan_to_num()
        for _ in range(sweeps):
            hidden = first.hidden.sample(first.hidden_field(self.visible(standard)), generator)
            standard = self.emitted(hidden, generator, clamp)
        return standard
