"""Layers that mix Gaussian, Bernoulli and one-hot units: their draws, and the scale of their real values."""

import math
from typing import Any, NamedTuple

from numba import types
from torch import Generator

from dbn.kernels.compiled.draws import reciprocal_sigmoid, uniform
from dbn.kernels.compiled.launch import Kernel, draw_key, next_task, table, threads_for
from dbn.kernels.compiled.updates import Step, apply_step
from dbn.kernels.compiled.vector import (
    FLOATS,
    I32,
    INTS,
    WIDTH,
    Floats,
    Longs,
    Vector,
    at,
    clip,
    fma,
    full,
    inlined,
    instruction,
    load_some,
    polynomial,
    splat,
    sqrt,
    store_some,
    vector,
    where,
)
from dbn.kernels.reference import Groups

_ROOT_HALF = 0x3F3504F3
"""The bits of √½."""
_LOG_SERIES = tuple(2 / (2 * k + 1) for k in range(5))
# The inverse error function in single precision (Giles 2011).
_CENTRE = (1.50140941, 0.246640727, -4.17768164e-3, -1.25372503e-3, 2.1858087e-4, -4.39150654e-6,
           -3.5233877e-6, 3.43273939e-7, 2.81022636e-8)  # fmt: skip
_TAIL = (2.83297682, 1.00167406, 9.43887047e-3, -7.6224613e-3, 5.73950773e-3, -3.67342844e-3,
         1.34934322e-3, 1.00950558e-4, -2.00214257e-4)  # fmt: skip
_TASK_ROWS = 8


@instruction(vector, vector, types.boolean)
def _split(builder: Any, x: Any, wants_exponent: Any) -> Any:
    """One part of a positive x = fraction · 2^exponent, where the fraction is between √½ and √2."""
    bits, places = builder.bitcast(x, INTS), splat(builder, I32(23))
    exponent = builder.ashr(builder.sub(bits, splat(builder, I32(_ROOT_HALF))), places)
    fraction = builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), FLOATS)
    return builder.select(wants_exponent, builder.sitofp(exponent, FLOATS), fraction)


@inlined
def _minus_log(x: Vector) -> Vector:
    fraction = _split(x, False)
    ratio = (1.0 - fraction) / (1.0 + fraction)
    return fma(_split(x, True), -math.log(2), ratio * polynomial(ratio * ratio, _LOG_SERIES))


@inlined
def normal(noise: Vector) -> Vector:
    """The standard normal quantiles of uniform noise, whose tails are cut off equally."""
    depth = _minus_log(clip(noise * (1.0 - noise) * 4.0, 2.0**-23, 1.0))
    ratio = where(depth < 5.0, polynomial(depth - 2.5, _CENTRE), polynomial(sqrt(depth) - 3.0, _TAIL))
    return ratio * fma(noise, 2 * math.sqrt(2), -math.sqrt(2))


class _Draws(NamedTuple):
    field: Floats
    states: Floats
    real: Floats
    grouped: Floats
    groups: Longs
    group_count: int
    rows: int
    size: int
    key: int


def _draw(launch: Any) -> None:
    job = launch[0]
    first = next_task(launch) * _TASK_ROWS
    while first < job.rows:
        for row in range(first, min(first + _TASK_ROWS, job.rows)):
            states = at(job.states, row * job.size)
            for column in range(0, job.size, WIDTH):
                count, noise = job.size - column, uniform(job.key, column, row, 0, 0)
                field = load_some(job.field, row * job.size + column, count)
                drawn = where(noise * reciprocal_sigmoid(field) < 1.0, 1.0, 0.0)
                real = load_some(job.real, column, count) != 0.0
                if real:
                    drawn = where(real, field + normal(noise), drawn)
                grouped = load_some(job.grouped, column, count) != 0.0
                if grouped:
                    drawn = where(grouped, field + _minus_log(_minus_log(noise)), drawn)
                store_some(states, column, count, drawn)
            # In a group, the greatest sum of field and Gumbel noise wins.
            for group in range(job.group_count):
                winner = start = job.groups[2 * group]
                best = states[start]
                for unit in range(start, start + job.groups[2 * group + 1]):
                    if states[unit] > best:
                        winner, best = unit, states[unit]
                    states[unit] = 0
                states[winner] = 1
        first = next_task(launch) * _TASK_ROWS


_draw_kernel = Kernel(_Draws, _draw)


def draw_mixed(
    operands: tuple[int, int, int, int], groups: Groups, rows: int, size: int, generator: Generator | None
) -> None:
    """The operands are the field, the states, and masks of floats for the real and the grouped units."""
    places = table("q", [number for group in groups for number in group])
    job = *operands, places.buffer_info()[0], len(groups), rows, size, draw_key(generator)
    _draw_kernel(threads_for(rows * size), job)


class _Standardizing(NamedTuple):
    values: Floats
    standard: Floats
    location: Floats
    log_scale: Floats
    real: Floats
    factors: Floats
    rows: int
    size: int


def _standardize(launch: Any) -> None:
    job = launch[0]
    column = next_task(launch) * WIDTH
    while column < job.size:
        count = job.size - column
        for unit in range(column, column + min(count, WIDTH)):
            job.factors[unit] = math.exp(-job.log_scale[unit] * job.real[unit])
        location, factor = load_some(job.location, column, count), load_some(job.factors, column, count)
        for place in range(column, job.rows * job.size, job.size):
            store_some(job.standard, place, count, (load_some(job.values, place, count) - location) * factor)
        column = next_task(launch) * WIDTH


class _Widening(NamedTuple):
    """`field` is that which the hidden means of the standard values give."""

    step: Step
    standard: Floats
    field: Floats
    lowest: Floats
    highest: Floats
    squeeze: float
    rows: int
    size: int


def _widen(launch: Any) -> None:
    job = launch[0]
    column = next_task(launch) * WIDTH
    while column < job.size:
        count, sums = job.size - column, full(0.0)
        for place in range(column, job.rows * job.size, job.size):
            values = load_some(job.standard, place, count)
            sums = fma(values, values - load_some(job.field, place, count), sums)
        log_scale, _ = apply_step(job.step, column, count, sums / job.rows - 1.0)
        lowest, highest = load_some(job.lowest, column, count), load_some(job.highest, column, count)
        ceiling = clip(highest + job.squeeze, lowest, highest)
        store_some(job.step.parameter, column, count, clip(log_scale, lowest, ceiling))
        column = next_task(launch) * WIDTH


standardize_kernel, widen_kernel = Kernel(_Standardizing, _standardize), Kernel(_Widening, _widen)
