"""Chooses the map of each real column."""

import torch
from torch import Generator, Tensor

from dbn.models.table.columns import ColumnMaps
from dbn.randomness import subsample
from dbn.training.table.groups import Cells, Fit, Prior

_STRAIGHT = 1e6
"""A width of so many times a column's range leaves it straight."""
_WIDTHS = (4.0, 1.0, 0.25, 0.05)
_LOGARITHM = 3
_EVIDENCE = 5.0
"""The nats by which a bend must beat a straight line."""
_PRIOR = Prior(ridge=1e-3)
_SHAPE_ROWS = 2000
_WILD = 1e4
"""So many times the range of a column's other values away, a rare value is taken for a slip."""


def tamed(table: Tensor, real: list[int]) -> Tensor:
    """The table with gaps for its wild values. A map that reached them would flatten all the others."""
    table = table.clone()
    for values in (table[:, column] for column in real):
        known = values[~values.isnan()]
        distinct = known.unique()
        if len(distinct) > 3:
            ends = max(1, len(distinct) // 100)
            low, high = distinct[ends], distinct[-1 - ends]
            is_wild = (values - values.clamp(low, high)).abs() > _WILD * (high - low)
            values[is_wild & (is_wild.sum() <= max(1, len(known) // 100))] = torch.nan
    return table


def _shape_rows(numbers: Tensor) -> Tensor:
    """Some rows at random, and the extremes of any column whose range those rows miss by far."""
    rows = subsample(len(numbers), _SHAPE_ROWS)
    lows, highs = numbers.nan_to_num(torch.inf), numbers.nan_to_num(-torch.inf)
    seen = (highs[rows].amax(0) - lows[rows].amin(0)).clamp(min=0)
    is_missed = (highs.amax(0) - lows.amin(0) > 100 * seen) | numbers[rows].isnan().all(0)
    return torch.cat([rows, lows.argmin(0)[is_missed], highs.argmax(0)[is_missed]]).unique()


def _bends(values: Tensor) -> Tensor:
    """Centres and widths to try: a line, logarithms, and others for skew either way or for heavy tails."""
    values = values if len(values) else values.new_zeros(1)
    low, high, middle = float(values.min()), float(values.max()), float(values.median())
    bends = [(middle, _STRAIGHT * (high - low or 1.0))]
    # The likelihood of a spike grows without end as the map steepens there.
    has_spike = values.unique(return_counts=True)[1].max() > 0.2 * len(values)
    for centre in (min(low, 0.0), low, high, middle) if high > low else ():
        typical = float((values[values != centre] - centre).abs().median())
        bends += [(centre, typical * width) for width in (_WIDTHS[:2] if has_spike else _WIDTHS)]
    return torch.tensor(bends, dtype=torch.float64)


def _set(maps: ColumnMaps, numbers: Tensor, options: list[Tensor], chosen: list[int]) -> None:
    maps.centre, maps.width = torch.stack([own[k] for own, k in zip(options, chosen, strict=True)], 1)
    bent = ((numbers - maps.centre) / maps.width).asinh()
    maps.mean = bent.nanmean(0).nan_to_num()
    deviation = (bent - maps.mean).square().nanmean(0).sqrt()
    maps.deviation = deviation.where(deviation > 0, 1 / _STRAIGHT)


def cells_of(maps: ColumnMaps, table: Tensor, weights: Tensor) -> Cells:
    """A value that many rows share stands for an interval, which is wider the more rows have it.

    Without that floor, groups would gain likelihood by shrinking onto spikes, and neglect all else.
    """
    rows, floors = maps.encode(table), []
    for column in rows[:, : len(maps.real)].T:
        values, counts = column[~column.isnan()].unique(return_counts=True)
        step = values.diff().median() if len(values) > 1 else 1.0
        repeats = (counts - 1).double() / counts.sum()
        floors.append(step**2 / 12 * repeats.sum() + repeats.pow(3).sum() / 4 + (len(values) < 2))
    return Cells(rows, weights, maps.categories, torch.tensor(floors, dtype=torch.float64))


def _best(bends: Tensor, values: Tensor, filled: Tensor, precision: Tensor, column: int) -> int:
    """The bend under which the column is likeliest given the others, by linear regression."""
    known = ~values.isnan()
    away = values[known, None] - bends[:, 0]
    bent = (away / bends[:, 1]).asinh()
    deviation = (bent - bent.mean(0)).square().mean(0).sqrt().clamp(min=1e-12)
    tried = filled[:, column, None].repeat(1, len(bends))
    tried[known] = (bent - bent.mean(0)) / deviation
    both = filled.T @ tried / len(filled)
    pull = precision @ both
    explained = (both * pull).sum(0) - pull[column].square() / precision[column, column]
    left = tried.square().mean(0) + _PRIOR.ridge - explained
    scores = -len(away) / 2 * left.log() - (away.hypot(bends[:, 1]) * deviation).log().sum(0)
    scores[0] += _EVIDENCE
    return int(scores.nan_to_num(-torch.inf).argmax())


def _rechosen(options: list[Tensor], numbers: Tensor, fit: Fit) -> list[int]:
    filled = fit.filled - fit.centre
    gram = filled.T @ filled / len(filled) + _PRIOR.ridge * torch.eye(len(options)).to(filled)
    precision = gram.inverse()
    return [_best(own, numbers[:, k], filled, precision, k) for k, own in enumerate(options)]


def fit_maps(maps: ColumnMaps, table: Tensor, rounds: int, generator: Generator) -> None:
    """Bend columns only as far as that helps one Gaussian over all of them, so that linear relations stay.

    Columns that are nearly collinear can only bend together, so the search starts from both extremes.
    """
    if not maps.real:
        return
    table = table[_shape_rows(table[:, maps.real])]
    numbers, results = table[:, maps.real], []
    options = [_bends(column[~column.isnan()]) for column in numbers.T]
    for start in (0, _LOGARITHM):
        chosen = [min(start, len(own) - 1) for own in options]
        for sweeps_left in (2, 1, 0):
            _set(maps, numbers, options, chosen)
            cells = cells_of(maps, table, torch.ones_like(table[:, 0]))
            fit = Fit.single(cells).improved(_PRIOR, rounds, generator)
            score = (fit.mixture(_PRIOR).log_density(cells.rows) + maps.log_jacobian(table)).sum()
            results.append((float(score) - _EVIDENCE * sum(map(bool, chosen)), chosen))
            if sweeps_left:
                chosen = _rechosen(options, numbers, fit)
    _set(maps, numbers, options, max(results)[1])
