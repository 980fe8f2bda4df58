"""Layers that mix Gaussian, Bernoulli and one-hot units: their draws, their gaps and their scale."""

import math
from itertools import chain as flatten
from typing import Any, NamedTuple

from dbn.kernels.compiled.matrices.updates import Step, apply_step
from dbn.kernels.compiled.primitives.draws import uniform
from dbn.kernels.compiled.primitives.functions import minus_log, normal, reciprocal_sigmoid
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    draw_key,
    next_member,
    next_task,
    padded,
    scratch,
    table,
    threads_for,
    whole_tiles,
)
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    Ints,
    Longs,
    as_ints,
    at,
    clip,
    fma,
    full,
    load,
    load_some,
    routine,
    store,
    store_some,
    total,
    where,
)
from dbn.kernels.compiled.sweeps.layers import LOWER, UPPER
from dbn.kernels.reference import Groups

_TASK_ROWS = 8


class _Kinds(NamedTuple):
    """The masks are floats. Units that are neither real nor grouped are Bernoulli."""

    real: Floats
    grouped: Floats
    groups: Longs
    group_count: int
    size: int


def kinds_of(real: int, grouped: int, groups: Groups, size: int) -> tuple[int, ...]:
    """Their fields, for a program that is being recorded."""
    return real, grouped, table("q", [*flatten(*groups)]).buffer_info()[0], len(groups), size


@routine
def _draw_row(kinds: _Kinds, fields: Floats, states: Floats, key: int, row: int, step: int) -> None:
    for column in range(0, kinds.size, WIDTH):
        count, noise = kinds.size - column, uniform(key, column, row, step, LOWER)
        field = load_some(fields, column, count)
        drawn = where(noise * reciprocal_sigmoid(field) < 1.0, 1.0, 0.0)
        real = load_some(kinds.real, column, count) != 0.0
        if real:
            drawn = where(real, field + normal(noise), drawn)
        grouped = load_some(kinds.grouped, column, count) != 0.0
        if grouped:
            drawn = where(grouped, field + minus_log(minus_log(noise)), drawn)
        store_some(states, column, count, drawn)
    # In a group, the greatest sum of field and Gumbel noise wins.
    for group in range(kinds.group_count):
        winner = start = kinds.groups[2 * group]
        best = states[start]
        for unit in range(start, start + kinds.groups[2 * group + 1]):
            if states[unit] > best:
                winner, best = unit, states[unit]
            states[unit] = 0
        states[winner] = 1


class _Draws(NamedTuple):
    kinds: _Kinds
    field: Floats
    states: Floats
    rows: int
    key: int


def _draw(launch: Any) -> None:
    job = launch[0]
    first, size = next_task(launch) * _TASK_ROWS, job.kinds.size
    while first < job.rows:
        for row in range(first, min(first + _TASK_ROWS, job.rows)):
            _draw_row(job.kinds, at(job.field, row * size), at(job.states, row * size), job.key, row, 0)
        first = next_task(launch) * _TASK_ROWS


class _Gaps(NamedTuple):
    """`filled` may be `values`. The weight is not packed."""

    kinds: _Kinds
    values: Floats
    filled: Floats
    start: Floats
    weight: Floats
    lower_bias: Floats
    upper_bias: Floats
    hidden: int
    mean_steps: int
    sweeps: int
    rows: int
    space: Floats
    space_each: int
    key: int


@routine
def _means_of_row(kinds: _Kinds, fields: Floats, means: Floats) -> None:
    for column in range(0, kinds.size, WIDTH):
        count = kinds.size - column
        field, real = load_some(fields, column, count), load_some(kinds.real, column, count) != 0.0
        store_some(means, column, count, where(real, field, 1.0 / reciprocal_sigmoid(field)))
    for group in range(kinds.group_count):
        start = kinds.groups[2 * group]
        peak, mass, end = fields[start], 0.0, start + kinds.groups[2 * group + 1]
        for unit in range(start, end):
            peak = max(peak, fields[unit])
        for unit in range(start, end):
            means[unit] = math.exp(max(fields[unit] - peak, -60.0))
            mass += means[unit]
        for unit in range(start, end):
            means[unit] /= mass


@routine
def _fill_row(launch: Any, row: int, gaps: Ints, count: int, fields: Floats, states: Floats) -> None:
    job = launch[0]
    size, hidden = job.kinds.size, job.hidden
    values, known = at(job.values, row * size), at(states, size)
    upper = at(known, whole_tiles(hidden))
    for column in range(0, hidden, WIDTH):
        sums = load_some(job.upper_bias, column, hidden - column)
        for unit in range(size):
            if abs(values[unit]) > 0:
                sums = fma(values[unit], load_some(job.weight, unit * hidden + column, hidden - column), sums)
        store(known, column, sums)
    for step in range(job.mean_steps + job.sweeps):
        for column in range(0, hidden, WIDTH):
            sums = load(known, column)
            for i in range(count):
                weights = load_some(job.weight, gaps[i] * hidden + column, hidden - column)
                sums = fma(states[gaps[i]], weights, sums)
            means = 1.0 / reciprocal_sigmoid(sums)
            if step >= job.mean_steps:
                means = where(uniform(job.key, column, row, step, UPPER) < means, 1.0, 0.0)
            store(upper, column, means)
        for i in range(count):
            sums = full(0.0)
            for column in range(0, hidden, WIDTH):
                weights = load_some(job.weight, gaps[i] * hidden + column, hidden - column)
                sums = fma(load(upper, column), weights, sums)
            fields[gaps[i]] = total(sums) + job.lower_bias[gaps[i]]
        if step >= job.mean_steps:
            _draw_row(job.kinds, fields, states, job.key, row, step)
        else:
            _means_of_row(job.kinds, fields, states)


def _fill(launch: Any) -> None:
    job = launch[0]
    size, row = job.kinds.size, next_task(launch)
    space = at(job.space, next_member(launch) * job.space_each)
    gaps, fields, states = as_ints(space), at(space, size), at(space, 2 * size)
    while row < job.rows:
        count = 0
        for unit in range(size):
            value = job.filled[row * size + unit] = job.values[row * size + unit]
            # A known unit is clamped by its field, in case it shares a group with gaps.
            fields[unit] = (value - 0.5) * 1e9
            states[unit] = 0 if math.isnan(job.start[unit]) else job.start[unit]
            gaps[count] = unit
            count += math.isnan(value)
        if count:
            _fill_row(launch, row, gaps, count, fields, states)
        for i in range(count):
            job.filled[row * size + gaps[i]] = states[gaps[i]]
        row = next_task(launch)


_draw_kernel, _fill_kernel = Kernel(_Draws, _draw), Kernel(_Gaps, _fill)


def draw_mixed(kinds: tuple[int, ...], field: int, states: int, rows: int) -> None:
    _draw_kernel(threads_for(rows * kinds[-1]), (*kinds, field, states, rows, draw_key(None)))


def fill_gaps(kinds: tuple[int, ...], operands: tuple[Any, ...], hidden: int, *counts: int) -> None:
    """Draw each NaN given the rest of its row, by mean field from `start` and then by Gibbs sweeps.

    The operands are the job from `values` to `upper_bias`, and the counts from `mean_steps` to `rows`.
    """
    threads, each = threads_for(counts[-1] * kinds[-1] * hidden // WIDTH), 3 * kinds[-1] + 2 * padded(hidden)
    space = scratch(threads * each)
    _fill_kernel(threads, (*kinds, *operands, hidden, *counts, space.data_ptr(), each, draw_key(None)))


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
