"""Gradient ascent in one pass: build the gradient, apply the rule, and renew the packed copies."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from dbn.kernels.compiled.launch import (
    Kernel,
    next_finished,
    next_member,
    next_task,
    padded,
    scratch,
    tasks_for,
    threads_for,
)
from dbn.kernels.compiled.products import flipped_offset, stage_block, transpose_block, whole_tiles
from dbn.kernels.compiled.rows import BUNDLE, Lists, list_rows, lists_in, lists_size, multiply_bundle
from dbn.kernels.compiled.vector import (
    BLOCK,
    WIDTH,
    Doubles,
    Floats,
    Longs,
    Vector,
    at,
    floats_at,
    flush,
    fma,
    full,
    inlined,
    is_given,
    load,
    load_some,
    prefetch,
    routine,
    sqrt,
    store,
    store_some,
    total,
)
from dbn.kernels.rules import NEGLIGIBLE, Outer, Rule

_TASK_BLOCKS = 16
_FLAT_TASK = 256 * WIDTH


class Step(NamedTuple):
    """A rule, and the parameter and moments to apply it to. A second moment makes it Adam."""

    parameter: Floats
    first: Floats
    second: Floats
    rate: float
    momentum: float
    decay: float
    second_momentum: float
    epsilon: float


def _step(parameter: Tensor, moments: Sequence[Tensor], rule: Rule) -> tuple[Any, ...]:
    """The fields of a Step. Adam's two bias corrections go into the rate and epsilon."""
    adam, rate, momentum, decay, step, second_momentum, epsilon = rule
    second = 0
    if adam:
        root = math.sqrt(1 - second_momentum**step)
        second, rate, epsilon = moments[1].data_ptr(), rate * root / (1 - momentum**step), epsilon * root
    return (
        parameter.data_ptr(),
        moments[0].data_ptr(),
        second,
        rate,
        momentum,
        decay,
        second_momentum,
        epsilon,
    )


@inlined
def apply_step(step: Step, offset: int, count: int, gradient: Vector) -> tuple[Vector, Vector]:
    """Update up to WIDTH entries. Return their new values and their change."""
    values = load_some(step.parameter, offset, count)
    gradient = fma(values, -step.decay, gradient)
    first = load_some(step.first, offset, count)
    if is_given(step.second):
        first = flush(fma(first, step.momentum, gradient * (1 - step.momentum)), NEGLIGIBLE)
        second = load_some(step.second, offset, count) * step.second_momentum
        second = flush(fma(gradient * (1 - step.second_momentum), gradient, second), NEGLIGIBLE)
        store_some(step.second, offset, count, second)
        change = first * step.rate / (sqrt(second) + step.epsilon)
    else:
        first = flush(fma(first, step.momentum, gradient), NEGLIGIBLE)
        change = first * step.rate
    values = values + change
    store_some(step.first, offset, count, first)
    store_some(step.parameter, offset, count, values)
    return values, change


class _FlatUpdate(NamedTuple):
    step: Step
    gradient: Floats
    size: int


def _update_flat(launch: Any) -> None:
    job = launch[0]
    first = next_task(launch) * _FLAT_TASK
    while first < job.size:
        for start in range(first, min(first + _FLAT_TASK, job.size), WIDTH):
            apply_step(job.step, start, job.size - start, load_some(job.gradient, start, job.size - start))
        first = next_task(launch) * _FLAT_TASK


_flat_kernel = Kernel(_FlatUpdate, _update_flat)


def ascend(parameter: Tensor, gradient: Tensor, moments: Sequence[Tensor], rule: Rule) -> None:
    """All the tensors are contiguous."""
    size = parameter.numel()
    _flat_kernel(threads_for(size // 4), (*_step(parameter, moments, rule), gradient.data_ptr(), size))


class _Terms(NamedTuple):
    """Outer products. The table has two addresses and a row count for each; `depth` sums the counts."""

    table: Longs
    scales: Doubles
    length: int
    depth: int


class _Shifts(NamedTuple):
    """The offsets, and where to put change @ upper_offset and lower_offset @ change."""

    lower_offset: Floats
    upper_offset: Floats
    lower: Floats
    upper: Floats
    upper_by_block: Floats


class _Update(NamedTuple):
    step: Step
    terms: _Terms
    shifts: _Shifts
    gradient: Floats
    packed: Floats
    flipped: Floats
    rows: int
    columns: int
    tasks: int
    space: Floats
    space_each: int


@routine
def _gather_lower(
    terms: _Terms, size: int, start: int, rows: int, block: Floats, out: Floats, stride: int
) -> None:
    """Row i of `out` becomes the values of lower unit start + i in all the terms."""
    for unit in range(0, rows, WIDTH):
        target = at(out, unit * stride)
        for term in range(terms.length):
            lower, depth = at(floats_at(terms.table[3 * term]), start + unit), terms.table[3 * term + 2]
            for case in range(0, depth, BLOCK):
                stage_block(block, at(lower, case * size), size, depth - case, rows - unit)
                transpose_block(block, at(target, case), stride)
            target = at(target, depth)


@routine
def _gather_upper(terms: _Terms, size: int, column: int, tile: Floats) -> None:
    """Pack and scale one tile of the upper values of all the terms."""
    for term in range(terms.length):
        upper, depth = floats_at(terms.table[3 * term + 1]), terms.table[3 * term + 2]
        for case in range(depth):
            store(
                tile, case * WIDTH, load_some(upper, case * size + column, size - column) * terms.scales[term]
            )
        tile = at(tile, depth * WIDTH)


@routine
def _update_tile(
    launch: Any, start: int, rows: int, column: int, block: Floats, tile: Floats, lists: Lists, lower: Floats
) -> None:
    """Update one tile's columns in `rows` rows from `start`, a block of rows at a time."""
    job = launch[0]
    step, shifts, count = job.step, job.shifts, job.columns - column
    packed = at(job.packed, column * whole_tiles(job.rows))
    has_offsets = is_given(shifts.lower_offset)
    upper_offset = load_some(shifts.upper_offset, column, count) if has_offsets else full(0.0)
    for top in range(0, rows, BLOCK):
        upper_shift = full(0.0)
        flipped = at(job.flipped, flipped_offset(start + top, column, job.columns))
        for i in range(BLOCK):
            if top + i >= rows:
                store(block, i * WIDTH, 0.0)
                continue
            row = start + top + i
            offset = row * job.columns + column
            # The CPU does not foresee these strides by itself.
            ahead = (
                offset + BLOCK * job.columns if top + i + BLOCK < rows else offset - top * job.columns + WIDTH
            )
            prefetch(step.parameter, ahead + BLOCK - 1)
            prefetch(step.first, ahead + BLOCK - 1)
            if is_given(step.second):
                prefetch(step.second, ahead + BLOCK - 1)
            if is_given(job.gradient):
                gradient = load_some(job.gradient, offset, count)
            else:
                if i % BUNDLE == 0:
                    multiply_bundle(
                        at(block, i * WIDTH), tile, lists, lower, lists.stride, top + i, rows, job.terms.depth
                    )
                gradient = load(block, i * WIDTH)
            values, change = apply_step(step, offset, count, gradient)
            store(block, i * WIDTH, values)
            if is_given(job.packed):
                store(packed, row * WIDTH, values)
            if has_offsets:
                shifts.lower[row] = total(change * upper_offset) + (shifts.lower[row] if column else 0)
                upper_shift = fma(change, shifts.lower_offset[row], upper_shift)
        if is_given(job.flipped):
            transpose_block(block, flipped, WIDTH)
        if has_offsets:
            store(
                shifts.upper_by_block, (start + top) // BLOCK * whole_tiles(job.columns) + column, upper_shift
            )


def _update(launch: Any) -> None:
    job = launch[0]
    blocks, height = (job.rows + BLOCK - 1) // BLOCK, whole_tiles(job.terms.depth)
    block = at(job.space, next_member(launch) * job.space_each)
    tile = at(block, BLOCK * WIDTH)
    lower = at(tile, height * WIDTH)
    task = next_task(launch)
    while task < job.tasks:
        start = task * blocks // job.tasks * BLOCK
        rows = min((task + 1) * blocks // job.tasks * BLOCK, job.rows) - start
        lists = lists_in(at(lower, whole_tiles(rows) * (height + BLOCK)), rows, height)
        _gather_lower(job.terms, job.rows, start, rows, block, lower, lists.stride)
        list_rows(lists, lower, lists.stride, rows, job.terms.depth)
        for column in range(0, job.columns, WIDTH):
            _gather_upper(job.terms, job.columns, column, tile)
            _update_tile(launch, start, rows, column, block, tile, lists, lower)
        # The last to finish adds up the blocks, in an order that does not depend on the threads.
        if is_given(job.shifts.lower_offset) and next_finished(launch) == job.tasks - 1:
            for column in range(0, job.columns, WIDTH):
                shift = full(0.0)
                for i in range(blocks):
                    shift = shift + load(job.shifts.upper_by_block, i * whole_tiles(job.columns) + column)
                store_some(job.shifts.upper, column, job.columns - column, shift)
        task = next_task(launch)


_update_kernel = Kernel(_Update, _update)


def ascend_matrix(
    weight: Tensor,
    gradient: Sequence[Outer] | Tensor,
    moments: Sequence[Tensor],
    rule: Rule,
    offsets: Sequence[Tensor] | None,
    packed: Tensor | None,
    flipped: Tensor | None,
) -> tuple[Tensor, Tensor] | None:
    """`Link.ascend` on a contiguous weight and moments. `flipped` is the packed transpose."""
    rows, columns = weight.shape
    table, scales, alive, depth, dense = array("q"), array("d"), [], 0, 0
    if isinstance(gradient, Tensor):
        gradient = gradient.contiguous()
        dense = gradient.data_ptr()
    else:
        for lower, upper, scale in gradient:
            lower, upper, cases = lower.contiguous(), upper.contiguous(), lower.shape[0]
            alive.append((lower, upper))
            table.extend((lower.data_ptr(), upper.data_ptr(), cases))
            scales.append(scale)
            depth += cases

    threads = threads_for(rows * columns * (depth + 16) // WIDTH)
    blocks, height = -(-rows // BLOCK), padded(depth)
    tasks = tasks_for(blocks, _TASK_BLOCKS, threads)
    most = padded(-(-blocks // tasks) * BLOCK)
    each = (BLOCK + height) * (WIDTH + most) + lists_size(most, height)
    space = scratch(threads * each + blocks * padded(columns))

    result, shifts = None, (0, 0, 0, 0, 0)
    if offsets is not None:
        lower, upper = offsets[0].contiguous(), offsets[1].contiguous()
        result = weight.new_empty(rows), weight.new_empty(columns)
        by_block = space.data_ptr() + 4 * threads * each
        shifts = lower.data_ptr(), upper.data_ptr(), result[0].data_ptr(), result[1].data_ptr(), by_block
    job = (
        *_step(weight, moments, rule),
        table.buffer_info()[0], scales.buffer_info()[0], len(scales), depth,
        *shifts,
        dense, 0 if packed is None else packed.data_ptr(), 0 if flipped is None else flipped.data_ptr(),
        rows, columns, tasks, space.data_ptr(), each,
    )  # fmt: skip
    _update_kernel(threads, job)
    return result
