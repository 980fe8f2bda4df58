"""The linear part of a temporal model, with its shrinkage chosen by forecasts on blocks that are held out.

Each column's own autoregression is shrunk towards no change or towards no memory. The regression on all
columns is then shrunk towards those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
from torch import Tensor

from dbn.inference.inputs import at_most, chunks
from dbn.inference.temporal.backtest import linear_paths
from dbn.models.temporal import Temporal, Timeline

_FOLDS, _ORIGINS, _HORIZON = 5, 200, 24
_PENALTIES = tuple(10.0**power for power in (1, 0, -1, -1.5, -2, -2.5, -3, -3.5, -4, -5, -6, -8))
_BARRED = 1e9
_CORRECTED_VALUES = 2**22
_MOST_CHECKED_FOR_GROWTH = 1000


@dataclass(frozen=True)
class _Sums:
    """Of products of the regressors with themselves and with the steps that they precede, in float64."""

    square: Tensor
    cross: Tensor

    @classmethod
    def over(cls, timeline: Timeline, steps: Tensor, past: int) -> "_Sums":
        square = cross = torch.zeros(())
        for part in chunks(steps, past * timeline.values.shape[1]):
            context = timeline.context(part, past)
            rows = Temporal.regressors(context.lags, context.calendar).double()
            square, cross = square + rows.T @ rows, cross + rows.T @ timeline.filled[part].double()
        return cls(square, cross)

    def solved(self, penalties: Tensor, prior: Tensor) -> Tensor:
        penalties = penalties * self.square[-1, -1]
        return prior + torch.linalg.solve(self.square + penalties.diag(), self.cross - self.square @ prior)

    def solved_alone(self, penalties: Tensor, prior: Tensor, past: int) -> Tensor:
        """Each column from its own lags and the calendar."""
        (count, size), device = prior.shape, prior.device
        lags = torch.arange(size, device=device)[:, None] + size * torch.arange(past, device=device)
        own = torch.cat([lags, torch.arange(past * size, count, device=device).expand(size, -1)], 1)
        square = self.square[own[..., None], own[:, None]] + torch.diag_embed(
            penalties[own] * self.square[-1, -1]
        )
        change = torch.linalg.solve(square, (self.cross - self.square @ prior).T.gather(1, own))
        return prior.T.scatter_add(1, own, change).T


def _without_growth(weights: Tensor, past: int) -> Tensor:
    """Scaling lag k by 1 / rᵏ divides every root of the autoregression by r."""
    size = weights.shape[1]
    if past * size > _MOST_CHECKED_FOR_GROWTH:
        return weights
    companion = torch.cat([torch.eye(past * size).to(weights)[:, size:], weights[: past * size]], 1)
    radius = torch.linalg.eigvals(companion.cpu()).abs().max().clamp(min=1).item()
    damping = radius ** -torch.arange(past, 0, -1).to(weights).repeat_interleave(size)
    return torch.cat([weights[: past * size] * damping[:, None], weights[past * size :]])


class Autoregression:
    """`choose` finds the shrinkage, and `fit` then sets the model's linear part from any steps."""

    def __init__(self, model: Temporal, timeline: Timeline) -> None:
        self.model, self.timeline, self.size = model, timeline, timeline.values.shape[1]
        self.no_memory = torch.zeros_like(model.regression, dtype=torch.float64)
        self.no_change = self.no_memory.clone()
        self.no_change[(model.past - 1) * self.size : model.past * self.size] = torch.eye(self.size)

    def _penalties(self, lags: float, calendar: float) -> Tensor:
        counts = torch.tensor([self.model.past * self.size, self.model.calendar, 1])
        return (
            torch.tensor([lags, calendar, 1e-10], dtype=torch.float64)
            .repeat_interleave(counts)
            .to(self.no_memory)
        )

    def _alone(self, penalty: float, calendar: float, prior: Tensor, sums: _Sums) -> Tensor:
        return sums.solved_alone(self._penalties(penalty, calendar), prior, self.model.past)

    def _joint(
        self, penalty: float, calendar: float, prior: Callable[[_Sums], Tensor], sums: _Sums
    ) -> Tensor:
        return sums.solved(self._penalties(penalty, max(penalty, calendar)), prior(sums))

    def choose(self, steps: Tensor) -> None:
        timeline, past, real, folds = self.timeline, self.model.past, self.model.real, []
        blocks = steps.tensor_split(min(_FOLDS, len(steps)))
        parts = [_Sums.over(timeline, block, past) for block in blocks]
        square, cross = sum(part.square for part in parts), sum(part.cross for part in parts)
        for block, part in zip(blocks, parts, strict=True):
            origins = at_most(block, _ORIGINS)
            places, is_inside = timeline.ahead(origins, _HORIZON)
            truth = timeline.values[places, :real].masked_fill(
                ~(is_inside & torch.isin(places, block))[..., None], torch.nan
            )
            inputs = timeline.context(origins, past).lags, timeline.calendar[places]
            folds.append((_Sums(square - part.square, cross - part.cross), inputs, truth))

        def error(solve: Callable[[_Sums], Tensor], horizon: int = _HORIZON) -> float:
            """Every column counts alike, and so does every doubling of the horizon."""
            misses = [
                linear_paths(solve(sums).to(lags), lags, dates[:, :horizon])[..., :real].nan_to_num(1e9)
                - truth[:, :horizon]
                for sums, (lags, dates), truth in folds
            ]
            logs = torch.cat(misses).double().square().nanmean(0).add(1e-12).log().nanmean(1)
            return float((logs / torch.arange(1, horizon + 1).to(logs)).nansum())

        calendars = (_BARRED, 1e-4) if self.model.calendar else (_BARRED,)
        options = product(_PENALTIES[1::2], calendars, (self.no_change, self.no_memory))
        alone = min((partial(self._alone, *option) for option in options), key=error)
        self.solve = min(
            (partial(self._joint, own, alone.args[1], alone) for own in (_BARRED, *_PENALTIES)), key=error
        )
        plain = (partial(self._joint, own, _BARRED, lambda _: self.no_memory) for own in _PENALTIES)
        self.solve_ridge = min(plain, key=partial(error, horizon=1))

    def fit(self, steps: Tensor) -> None:
        sums = _Sums.over(self.timeline, steps, self.model.past)
        weights = _without_growth(self.solve(sums), self.model.past)
        # Damping the lags moves the mean forecast, which the intercept makes up for.
        weights[-1] += (sums.cross[-1] - sums.square[-1] @ weights) / sums.square[-1, -1]
        self.model.regression.copy_(weights)
        self.model.ridge.copy_(self.solve_ridge(sums))


@torch.no_grad()
def fit_corrections(model: Temporal, timeline: Timeline, steps: Tensor) -> None:
    """Regress the linear part's errors at each horizon on its inputs, as far as that holds on other
    blocks."""
    horizon, count, real = model.corrections.shape
    if not horizon:
        return
    origins = at_most(steps, max(1000, _CORRECTED_VALUES // (count + horizon * timeline.values.shape[1])))
    context, (places, is_inside) = timeline.context(origins, model.past), timeline.ahead(origins, horizon)
    forecasts = linear_paths(model.regression, context.lags, timeline.calendar[places])[..., :real]
    errors = (timeline.values[places, :real] - forecasts).nan_to_num() * (
        is_inside & torch.isin(places, steps)
    )[..., None]
    rows = Temporal.regressors(context.lags, context.calendar).double()
    blocks = [*zip(*(own.tensor_split(_FOLDS) for own in (rows, errors.flatten(1).double())), strict=True)]
    square, cross = rows.T @ rows, rows.T @ errors.flatten(1).double()
    penalties = len(rows) * torch.tensor([_BARRED, *_PENALTIES]).to(rows)
    losses = rows.new_zeros(len(penalties), horizon * real)
    for own_rows, own_errors in blocks:
        own_square, own_cross = own_rows.T @ own_rows, own_rows.T @ own_errors
        variances, axes = torch.linalg.eigh(square - own_square)
        turned, held_square, held_cross = (
            axes.T @ (cross - own_cross),
            axes.T @ own_square @ axes,
            axes.T @ own_cross,
        )
        for index, penalty in enumerate(penalties):
            weights = turned / (variances + penalty)[:, None]
            losses[index] += own_errors.square().sum(0) + (
                weights * (held_square @ weights - 2 * held_cross)
            ).sum(0)
    losses = losses.clamp(min=1e-12).log().view(-1, horizon, real).mean(2)
    variances, axes = torch.linalg.eigh(square)
    chosen = penalties[losses.argmin(0)].repeat_interleave(real)
    weights = axes @ (axes.T @ cross / (variances[:, None] + chosen))
    model.corrections.copy_(weights.view(count, horizon, real).transpose(0, 1))
