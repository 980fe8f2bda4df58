"""Draws and moments of double-rectified units. See `kernels.DoubleRectified`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.kernels.compiled.primitives.draws import uniform
from dbn.kernels.compiled.primitives.functions import exp_of_minus, minus_log, reciprocal_sigmoid
from dbn.kernels.compiled.primitives.launch import Kernel, draw_key, next_task, threads_for
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    Vector,
    clip,
    fma,
    inlined,
    load_some,
    magnitude,
    polynomial,
    routine,
    sqrt,
    store_some,
    where,
)

DRAWS, _MEANS, _STATISTICS = range(3)
_TASK_ROWS = 16
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_BEND = 4.0


def _fitted_excess(x: Any) -> Any:
    share = torch.tensor((x + 1) / 2)
    depth = _BEND / share - _BEND
    return ((2 / _ROOT_TWO_PI / torch.special.erfcx(depth / math.sqrt(2)) - depth) / share).numpy()


_EXCESS_SERIES = tuple(
    np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(_fitted_excess, 11)).tolist()
)


@inlined
def _excess(depth: Vector) -> Vector:
    """How far a standard normal value lies past `depth` ≥ 0 on average, if it does.

    depth + excess is the hazard: the density there over the mass beyond.
    """
    share = _BEND / (depth + _BEND)
    return share * polynomial(fma(share, 2.0, -1.0), _EXCESS_SERIES)


@routine
def _half(centre: Vector) -> tuple[Vector, Vector]:
    """The log mass and the mean."""
    depth, height, is_cut = magnitude(centre), centre * centre * 0.5, centre < 0.0
    excess, density = _excess(depth), exp_of_minus(height)
    tail = 1.0 / (depth + excess)
    mass = where(is_cut, tail, _ROOT_TWO_PI - tail * density)
    return where(is_cut, 0.0, height) - minus_log(mass), where(is_cut, excess, centre + density / mass)


@routine
def _half_draw(centre: Vector, noise: Vector) -> Vector:
    """Inverts a normal tail by Newton's method: from the cut if the peak is cut off, else from the peak."""
    depth, is_cut = magnitude(centre), centre < 0.0
    lost = exp_of_minus(centre * centre * 0.5) / ((depth + _excess(depth)) * _ROOT_TWO_PI)
    above, below = noise * (1.0 - lost), fma(noise, lost, 1.0 - noise)
    is_above = is_cut | (above < below)
    rarity = minus_log(clip(where(is_cut, noise, where(is_above, above, below) * 2.0), 0.0, 1.0))
    start = where(is_cut, depth, 0.0)
    first = start + _excess(start)
    way = rarity * 2.0 / (first + sqrt(fma(first, first, rarity * 1.6)))
    for _ in range(2):
        hazard = start + way + _excess(start + way)
        way = way - (way * fma(way, 0.5, start) + minus_log(first / hazard) - rarity) / hazard
    return clip(where(is_cut, 0.0, centre) + where(is_above, way, 0.0 - way), 0.0, math.inf)


class Law(NamedTuple):
    location: Floats
    log_scale: Floats
    tilt: Floats
    threshold: Floats


@inlined
def form_of(law: Law, column: int, count: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Of one tile of units: the signed widths of the two halves, the tilt and the threshold."""
    log_scale, tilt = load_some(law.log_scale, column, count), load_some(law.tilt, column, count)
    rise, fall = exp_of_minus(0.0 - log_scale - tilt), 0.0 - exp_of_minus(tilt - log_scale)
    return rise, fall, tilt, load_some(law.threshold, column, count)


@inlined
def _halves(form: Any, field: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """The chance of the upper half, both centres, and both means."""
    rise, fall, tilt, threshold = form
    high, low = field * rise - threshold, field * fall - threshold
    (high_mass, high_mean), (low_mass, low_mean) = _half(high), _half(low)
    return 1.0 / reciprocal_sigmoid(fma(tilt, 2.0, high_mass - low_mass)), high, low, high_mean, low_mean


@routine
def statistics(form: Any, field: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    rise, fall, _, _ = form
    upper, high, low, high_mean, low_mean = _halves(form, field)
    up, down = upper * high_mean, (1.0 - upper) * low_mean
    power = fma(up, high, upper) * rise * rise + fma(down, low, 1.0 - upper) * fall * fall
    tilts = fma(upper, 2.0, -1.0) + field * (up * rise - down * fall)
    return fma(up, rise, down * fall), power, tilts, 0.0 - up - down


class _Job(NamedTuple):
    law: Law
    field: Floats
    out: Floats
    rows: int
    size: int
    wanted: int
    key: int


@routine
def _answer_tile(launch: Any, first: int, column: int) -> None:
    job = launch[0]
    count = job.size - column
    form, location = form_of(job.law, column, count), load_some(job.law.location, column, count)
    for row in range(first, min(first + _TASK_ROWS, job.rows)):
        place = row * job.size + column
        field = load_some(job.field, place, count)
        if job.wanted == DRAWS:
            upper, high, low, _, _ = _halves(form, field)
            is_upper = uniform(job.key, column, row, 0, 0) < upper
            way = _half_draw(where(is_upper, high, low), uniform(job.key, column, row, 0, 1))
            store_some(job.out, place, count, fma(where(is_upper, form[0], form[1]), way, location))
        elif job.wanted == _MEANS:
            store_some(job.out, place, count, statistics(form, field)[0] + location)
        else:
            for part, values in enumerate(statistics(form, field)):
                store_some(job.out, place + part * job.rows * job.size, count, values)


def _answer(launch: Any) -> None:
    job = launch[0]
    first = next_task(launch) * _TASK_ROWS
    while first < job.rows:
        for column in range(0, job.size, WIDTH):
            _answer_tile(launch, first, column)
        first = next_task(launch) * _TASK_ROWS


_kernel = Kernel(_Job, _answer)


def answer(law: Sequence[int], field: int, out: int, rows: int, size: int, wanted: int, key: Any = 0) -> None:
    _kernel(threads_for(8 * rows * size), (*law, field, out, rows, size, wanted, key))


def _launch(units: Sequence[Tensor], field: Tensor, wanted: int, key: Any = 0) -> Tensor:
    (*law, field), size = [part.contiguous() for part in (*units, field)], field.shape[-1]
    out = field.new_empty((4, *field.shape) if wanted == _STATISTICS else field.shape)
    answer(
        [*map(Tensor.data_ptr, law)],
        field.data_ptr(),
        out.data_ptr(),
        field.numel() // size,
        size,
        wanted,
        key,
    )
    return out


def rectified_draws(units: Sequence[Tensor], field: Tensor, generator: Generator) -> Tensor:
    return _launch(units, field, DRAWS, draw_key(generator))


def rectified_means(units: Sequence[Tensor], field: Tensor) -> Tensor:
    return _launch(units, field, _MEANS)


def rectified_statistics(units: Sequence[Tensor], field: Tensor) -> Tensor:
    return _launch(units, field, _STATISTICS)
