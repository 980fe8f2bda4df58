"""Gradient ascent in one pass: build the gradient, apply the rule, and renew the packed copies."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from dbn.kernels.compiled.matrices.products import Copies, prefetch_copies, transpose_block, write_block
from dbn.kernels.compiled.matrices.rows import BUNDLE, Lists, list_rows, lists_in, lists_size, multiply_bundle
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    next_finished,
    next_member,
    next_task,
    padded,
    scratch,
    span_of,
    table,
    tasks_for,
    threads_for,
    whole_tiles,
)
from dbn.kernels.compiled.primitives.pairs import DITHER, HAS_PAIRS, lanes_for, pair_up
from dbn.kernels.compiled.primitives.vector import (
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
    forgo_denormals,
    full,
    inlined,
    is_given,
    load,
    load_some,
    prefetch,
    restore_mode,
    routine,
    sqrt,
    store,
    store_some,
    total,
    where,
)
from dbn.kernels.rules import NEGLIGIBLE, Gradient, Rule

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


def step_addresses(parameter: Tensor, moments: Sequence[Tensor], rule: Rule) -> tuple[int, int, int]:
    """The pointers of a Step."""
    return parameter.data_ptr(), moments[0].data_ptr(), moments[1].data_ptr() if rule.adam else 0


def step_numbers(rule: Rule) -> tuple[Any, ...]:
    """The rest of a Step. Adam's two bias corrections go into the rate and epsilon.

    A rule with arrays of rates and steps gives arrays of those two.
    """
    adam, rate, momentum, decay, step, second_momentum, epsilon, _ = rule
    root = (1 - second_momentum**step) ** 0.5
    return (
        rate * root / (1 - momentum**step) if adam else rate,
        momentum,
        decay,
        second_momentum,
        epsilon * root,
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
    step = *step_addresses(parameter, moments, rule), *step_numbers(rule)
    _flat_kernel(threads_for(size // 4), (*step, gradient.data_ptr(), size))


class _Terms(NamedTuple):
    """Outer products. The table has two addresses and a row count for each."""

    table: Longs
    scales: Doubles
    length: int
    depth: int
    """The lanes that all the rows take."""


class _Shifts(NamedTuple):
    """The offsets, room for change @ upper_offset and lower_offset @ change, and biases to lower by those."""

    lower_offset: Floats
    upper_offset: Floats
    lower: Floats
    upper: Floats
    lower_bias: Floats
    upper_bias: Floats


class _Update(NamedTuple):
    step: Step
    terms: _Terms
    shifts: _Shifts
    gradient: Floats
    l1: Floats
    copies: Copies
    tasks: int
    space_each: int
    space: Floats
    shifts_by_block: Floats


@inlined
def _lane_of(
    values: Floats, size: int, count: int, cases: int, lane: int, scale: float, paired: int
) -> Vector:
    """Up to WIDTH scaled columns of one row of a term, or of two if paired."""
    even = load_some(values, (lane << paired) * size, count) * scale
    if HAS_PAIRS and paired:
        odd = load_some(values, (2 * lane + 1) * size, count) * scale if 2 * lane + 1 < cases else full(0.0)
        return pair_up(even, odd, lane * DITHER)
    return even


@routine
def _gather_lower(launch: Any, start: int, rows: int, block: Floats, out: Floats, stride: int) -> None:
    """Row i of `out` becomes the values of lower unit start + i in all the terms."""
    terms, size, paired = launch[0].terms, launch[0].copies.rows, launch[0].copies.paired
    for unit in range(0, rows, WIDTH):
        target = at(out, unit * stride)
        for term in range(terms.length):
            lower, cases = at(floats_at(terms.table[3 * term]), start + unit), terms.table[3 * term + 2]
            lanes = lanes_for(cases, paired)
            for first in range(0, lanes, BLOCK):
                for i in range(min(BLOCK, lanes - first)):
                    store(block, i * WIDTH, _lane_of(lower, size, rows - unit, cases, first + i, 1.0, paired))
                transpose_block(block, at(target, first), stride, min(WIDTH, rows - unit))
            target = at(target, lanes)


@routine
def _gather_upper(launch: Any, column: int, tile: Floats) -> None:
    """Pack and scale one tile of the upper values of all the terms."""
    terms, size, paired = launch[0].terms, launch[0].copies.columns, launch[0].copies.paired
    for term in range(terms.length):
        upper, cases = at(floats_at(terms.table[3 * term + 1]), column), terms.table[3 * term + 2]
        for lane in range(lanes_for(cases, paired)):
            store(tile, 0, _lane_of(upper, size, size - column, cases, lane, terms.scales[term], paired))
            tile = at(tile, WIDTH)


@routine
def _update_tile(
    launch: Any, start: int, rows: int, column: int, block: Floats, tile: Floats, lists: Lists, lower: Floats
) -> None:
    """Update one tile's columns in `rows` rows from `start`, a block of rows at a time."""
    job = launch[0]
    step, shifts, columns = job.step, job.shifts, job.copies.columns
    count, has_offsets = columns - column, is_given(shifts.lower_offset)
    upper_offset = load_some(shifts.upper_offset, column, count) if has_offsets else full(0.0)
    for top in range(0, rows, BLOCK):
        height = min(BLOCK, rows - top)
        # The gradient has a loop of its own, whose mispredicted branches then do not hold up the rule.
        for i in range(height):
            offset = (start + top + i) * columns + column
            # The CPU does not foresee these strides by itself.
            ahead = offset + BLOCK * columns if top + i + BLOCK < rows else offset - top * columns + WIDTH
            prefetch(step.parameter, ahead + BLOCK - 1)
            prefetch(step.first, ahead + BLOCK - 1)
            if is_given(step.second):
                prefetch(step.second, ahead + BLOCK - 1)
            prefetch_copies(job.copies, start + top, column, i)
            if i % BUNDLE == 0:
                multiply_bundle(
                    at(block, i * WIDTH), tile, lists, lower, lists.stride, top + i, rows, job.terms.depth
                )
            if is_given(job.gradient):
                store(block, i * WIDTH, load(block, i * WIDTH) + load_some(job.gradient, offset, count))
        for i in range(height, BLOCK):
            store(block, i * WIDTH, 0.0)
        upper_shift = full(0.0)
        for i in range(height):
            row = start + top + i
            gradient = load(block, i * WIDTH)
            if is_given(job.l1):
                values, l1 = (
                    load_some(step.parameter, row * columns + column, count),
                    load_some(job.l1, column, count),
                )
                gradient = gradient + where(values < 0.0, l1, where(values != 0.0, 0.0 - l1, 0.0))
            values, change = apply_step(step, row * columns + column, count, gradient)
            store(block, i * WIDTH, values)
            if has_offsets:
                shifts.lower[row] = total(change * upper_offset) + (shifts.lower[row] if column else 0)
                upper_shift = fma(change, shifts.lower_offset[row], upper_shift)
        write_block(job.copies, block, start + top, column)
        if has_offsets:
            store(job.shifts_by_block, (start + top) // BLOCK * whole_tiles(columns) + column, upper_shift)


@routine
def _subtract(bias: Floats, shift: Floats, size: int) -> None:
    for start in range(0, size if is_given(bias) else 0, WIDTH):
        left = size - start
        store_some(bias, start, left, load_some(bias, start, left) - load_some(shift, start, left))


def _update(launch: Any) -> None:
    job = launch[0]
    shifts, size, columns = job.shifts, job.copies.rows, job.copies.columns
    blocks, height = (size + BLOCK - 1) // BLOCK, whole_tiles(job.terms.depth)
    block = at(job.space, next_member(launch) * job.space_each)
    tile = at(block, BLOCK * WIDTH)
    lower = at(tile, height * WIDTH)
    mode, task = forgo_denormals(), next_task(launch)
    while task < job.tasks:
        start, rows = span_of(task, job.tasks, size, BLOCK)
        lists = lists_in(at(lower, whole_tiles(rows) * (height + BLOCK)), rows, height, job.copies.paired)
        _gather_lower(launch, start, rows, block, lower, lists.stride)
        list_rows(lists, lower, lists.stride, rows, job.terms.depth)
        for column in range(0, columns, WIDTH):
            _gather_upper(launch, column, tile)
            _update_tile(launch, start, rows, column, block, tile, lists, lower)
        # The last to finish adds up the blocks, in an order that does not depend on the threads.
        if is_given(shifts.lower_offset) and next_finished(launch) == job.tasks - 1:
            for column in range(0, columns, WIDTH):
                shift = full(0.0)
                for i in range(blocks):
                    shift = shift + load(job.shifts_by_block, i * whole_tiles(columns) + column)
                store_some(shifts.upper, column, columns - column, shift)
            _subtract(shifts.lower_bias, shifts.lower, size)
            _subtract(shifts.upper_bias, shifts.upper, columns)
        task = next_task(launch)
    restore_mode(mode)


_update_kernel = Kernel(_Update, _update)
NO_SHIFTS = (0,) * len(_Shifts._fields)


@lru_cache(256)
def _plan(rows: int, columns: int, depth: int, threads: int) -> tuple[int, int, int]:
    """The tasks, the floats that each thread needs, and those that they share."""
    blocks, height = -(-rows // BLOCK), padded(depth)
    tasks = tasks_for(blocks, _TASK_BLOCKS, threads)
    most = padded(-(-blocks // tasks) * BLOCK)
    return tasks, (BLOCK + height) * (WIDTH + most) + lists_size(most, height), blocks * padded(columns)


def update(
    step: tuple[float, ...],
    factors: Sequence[Any],
    scales: Sequence[float],
    shifts: tuple[int, ...],
    gradient: int,
    copies: tuple[int, ...],
    l1: int = 0,
) -> None:
    """`ascend_matrix` on addresses: the fields of a Step, of the terms, of the shifts and of Copies.

    A dense `gradient` is added to the terms. `l1` holds the strength of an L1 penalty for each column.
    """
    (paired, rows, columns), addresses, weights = copies[2:], table("q", factors), table("d", scales)
    depth = sum([(cases + paired) >> paired for cases in factors[2::3]])
    threads = threads_for(rows * columns * (depth + 16) // WIDTH)
    tasks, each, shared = _plan(rows, columns, depth, threads)
    space = scratch(threads * each + shared)
    terms = addresses.buffer_info()[0], weights.buffer_info()[0], len(scales), depth
    start = space.data_ptr()
    job = *step, *terms, *shifts, gradient, l1, *copies, tasks, each, start, start + 4 * threads * each
    _update_kernel(threads, job)


def ascend_matrix(
    weight: Tensor,
    gradient: Gradient,
    moments: Sequence[Tensor],
    rule: Rule,
    offsets: Sequence[Tensor] | None,
    copies: Sequence[Tensor | None],
    paired: bool,
) -> tuple[Tensor, Tensor] | None:
    """`WeightMatrix.ascend` on contiguous tensors. The copies are of the weight and its transpose."""
    rows, columns = weight.shape
    factors: list[int] = []
    scales, alive, dense = [], [], 0
    if isinstance(gradient, Tensor):
        gradient = gradient.contiguous()
        dense = gradient.data_ptr()
    else:
        for lower, upper, scale in gradient:
            lower, upper = lower.contiguous(), upper.contiguous()
            alive.append((lower, upper))
            factors += lower.data_ptr(), upper.data_ptr(), lower.shape[0]
            scales.append(scale)
    result, shifts = None, NO_SHIFTS
    if offsets is not None:
        lower, upper = offsets[0].contiguous(), offsets[1].contiguous()
        result = weight.new_empty(rows), weight.new_empty(columns)
        shifts = lower.data_ptr(), upper.data_ptr(), result[0].data_ptr(), result[1].data_ptr(), 0, 0
    addresses = (0 if copy is None else copy.data_ptr() for copy in copies)
    step = *step_addresses(weight, moments, rule), *step_numbers(rule)
    update(step, factors, scales, shifts, dense, (*addresses, paired, rows, columns))
    return result
