"""Chooses the map of each real column."""

import math

import torch
from torch import Generator, Tensor

from dbn.models.table.columns import ColumnMaps
from dbn.training.table.groups import Cells, Fit, Prior

_LINEAR = 1e6
"""A width of so many times a column's range leaves it straight."""
_WIDTHS = (4.0, 1.0, 0.25, 0.05)
_EVIDENCE = 5.0
"""The nats by which a bend must beat a straight line."""


def _bends(values: Tensor) -> Tensor:
    """Centres and widths to try: a line, a logarithm, and others for skew either way or for heavy tails."""
    low, high, middle = float(values.min()), float(values.max()), float(values.median())
    bends = [(middle, _LINEAR * (high - low or 1.0))]
    spike = float(values.unique(return_counts=True)[1].max()) / len(values)
    for centre in (min(low, 0.0), low, high, middle) if high > low else ():
        typical = float((values[values != centre] - centre).abs().median())
        bends += [(centre, typical * width) for width in (_WIDTHS if spike < 0.2 else _WIDTHS[:2])]
    return torch.tensor(bends, dtype=torch.float64)


def _set(maps: ColumnMaps, numbers: Tensor, bends: Tensor) -> None:
    maps.centre.copy_(bends[:, 0])
    maps.width.copy_(bends[:, 1])
    bent = ((numbers - maps.centre) / maps.width).asinh()
    maps.mean.copy_(bent.nanmean(0))
    deviation = (bent - maps.mean).square().nanmean(0).sqrt()
    maps.deviation.copy_(torch.where(deviation > 0, deviation, 1 / _LINEAR))


def cells_of(maps: ColumnMaps, table: Tensor, weights: Tensor) -> Cells:
    rows, floors = maps.encode(table), []
    for column in rows[:, : len(maps.real)].T:
        values, counts = column[~column.isnan()].unique(return_counts=True)
        steps = values.diff() if len(values) > 1 else values.new_ones(1)
        ties = ((counts - 1) / counts.sum()).pow(3).sum()
        floors.append(steps.median().square() / 12 * (1 - len(values) / counts.sum()) + SPIKE * ties)
    return Cells(rows, weights, maps.categories, torch.tensor(floors, dtype=torch.float64))


def fit_maps(maps: ColumnMaps, table: Tensor, weights: Tensor, generator: Generator) -> None:
    """Bend columns only as far as that helps one Gaussian over all of them, so that linear relations stay."""
    numbers, reals = table[:, maps.real], len(maps.real)
    if not reals:
        return
    seen = ~numbers.isnan()
    options = [_bends(column[known]) for column, known in zip(numbers.T, seen.T, strict=True)]
    results = []
    for start in (0, 3):
        chosen = [min(start, len(own) - 1) for own in options]
        for sweep in range(3):
            _set(maps, numbers, torch.stack([own[k] for own, k in zip(options, chosen, strict=True)]))
            cells = cells_of(maps, table, weights)
            prior = Prior(ridge=RIDGE)
            fit = Fit.seeded(cells, cells.rows[:, :reals].nan_to_num(), 1, generator).improved(prior, 10, generator)
            if sweep < 2:
                filled = fit.filled.clone()
                for column in range(reals):
                    known = seen[:, column]
                    chosen[column], filled[known, column] = _best(options[column], numbers[known, column], filled[known], column)
        score = float((fit.mixture(prior).log_density(cells.rows) + maps.log_jacobian(table)).sum())
        results.append((score - _EVIDENCE * sum(map(bool, chosen)), chosen))
    chosen = max(results)[1]
    _set(maps, numbers, torch.stack([own[k] for own, k in zip(options, chosen, strict=True)]))

RIDGE = 1e-3

def _best(bends: Tensor, values: Tensor, rows: Tensor, column: int) -> tuple[int, Tensor]:
    away = values[:, None] - bends[:, 0]
    bent = (away / bends[:, 1]).asinh()
    deviation = bent.std(0, correction=0).clamp(min=1e-12)
    bent = (bent - bent.mean(0)) / deviation
    others = (rows - rows.mean(0)).index_fill(1, torch.tensor(column), 0)
    gram, both = others.T @ others / len(rows) + RIDGE * torch.eye(rows.shape[1]), others.T @ bent / len(rows)
    left = 1 + RIDGE - (both * torch.linalg.solve(gram, both)).sum(0)
    score = -len(rows) / 2 * left.log() - (away.hypot(bends[:, 1]) * deviation).log().sum(0)
    score[0] += _EVIDENCE
    return int(score.argmax()), bent[:, score.argmax()]
SPIKE=0.5
