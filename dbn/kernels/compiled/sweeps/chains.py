"""Block Gibbs sampling and annealed importance sampling. A thread takes its chains through all the sweeps."""

import math
from functools import lru_cache
from itertools import chain as flatten
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from dbn.kernels.compiled.matrices.products import is_paired, locate_bias
from dbn.kernels.compiled.matrices.rows import BUNDLE, Lists, lists_in, lists_size
from dbn.kernels.compiled.primitives.draws import uniform
from dbn.kernels.compiled.primitives.functions import reciprocal_sigmoid
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    draw_key,
    next_member,
    next_task,
    padded,
    scratch,
    span_of,
    table,
    tasks_for,
    threads_for,
)
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Doubles,
    Floats,
    Longs,
    Vector,
    at,
    first_lanes,
    fma,
    full,
    inlined,
    is_given,
    load,
    magnitude,
    polynomial,
    routine,
    store,
    store_some,
    total,
    where,
)
from dbn.kernels.compiled.sweeps import narrow
from dbn.kernels.compiled.sweeps.layers import (
    LOWER,
    REFRESH,
    UPPER,
    Bias,
    Layer,
    bias_of,
    draw_group,
    layer_in,
    layer_size,
    list_states,
    listen,
    read_states,
    write_states,
)
from dbn.kernels.reference import BinaryRBM, Groups, Sweep

Packed = tuple[Tensor, Tensor]
"""The packed weight and its packed transpose."""
_TASK_BUNDLES = 16
_LAUNCH_WORK = 10**11
"""Weights × chains × sweeps in one launch: about a second, after which Python can see a Ctrl-C."""

_SERIES_LIMIT = 0.5
_EXPM1_SERIES = tuple(1 / math.factorial(k + 1) for k in range(8))
_ATANH_SERIES = tuple(1 / (2 * k + 1) for k in range(6))


class _Chains(NamedTuple):
    """Annealing has betas, a base bias and log weights, and starts from lower states; Gibbs from upper."""

    up: Floats
    down: Floats
    paired: int
    space: Floats
    groups: Longs
    group_count: int
    lower_size: int
    upper_size: int
    rows: int
    tasks: int
    lower_space: int
    upper_space: int
    space_each: int
    lower_bias: Bias
    upper_bias: Bias
    base_bias: Bias
    start: Floats
    lower: Floats
    upper: Floats
    upper_mean: Floats
    betas: Doubles
    log_weights: Doubles
    steps: int
    key: int


@inlined
def _lower_field(job: _Chains, sums: Vector, row: int, column: int, step: int) -> Vector:
    bias = bias_of(job.lower_bias, row, column, job.lower_size)
    if not is_given(job.betas):
        return sums + bias
    base = bias_of(job.base_bias, row, column, job.lower_size)
    return fma(sums + (bias - base), job.betas[step + 1], base)


@routine
def _draw_lower(launch: Any, lower: Layer, upper: Layer, lists: Lists, first: int, step: int) -> None:
    job = launch[0]
    list_states(upper, lists, step)
    for tile in range(lower.tiles):
        column = tile * WIDTH
        present = first_lanes(lower.size - column)
        for chain in range(lower.chains):
            noise = uniform(job.key, column, first + chain, step, LOWER)
            sums = listen(lower, upper, job.down, lists, chain, tile)
            field = _lower_field(job, sums, first + chain, column, step)
            lower.bits[chain * lower.tiles + tile] = (noise * reciprocal_sigmoid(field) < 1.0) & present


@routine
def _draw_groups(launch: Any, lower: Layer, first: int, step: int, spare: Floats) -> None:
    """Draw the one-hot groups over what `_draw_lower` left. Each reuses the noise of its first unit."""
    job = launch[0]
    fields, noise = spare, at(spare, lower.tiles * WIDTH)
    for chain in range(lower.chains):
        ready = -1
        for group in range(job.group_count):
            start, size = job.groups[2 * group], job.groups[2 * group + 1]
            for tile in range(start // WIDTH, (start + size - 1) // WIDTH + 1):
                if tile != ready:
                    ready, column = tile, tile * WIDTH
                    sums = load(lower.sums, (tile * lower.chains + chain) * WIDTH)
                    store(fields, column, _lower_field(job, sums, first + chain, column, step))
                    store(noise, column, uniform(job.key, column, first + chain, step, LOWER))
            draw_group(at(lower.bits, chain * lower.tiles), fields, start, size, noise[start])


@routine
def _wide_softplus_gain(fields: Floats, before: float, after: float) -> float:
    gain = 0.0
    for lane in range(WIDTH):
        new, old = after * fields[lane], before * fields[lane]
        ratio = (1 + math.exp(-abs(new))) / (1 + math.exp(-abs(old)))
        gain += max(new, 0.0) - max(old, 0.0) + math.log(ratio)
    return gain


@inlined
def _softplus_gain(field: Vector, reciprocal: Vector, before: float, after: float, spare: Floats) -> float:
    """The sum of softplus(after · field) − softplus(before · field), given 1 / sigmoid(after · field).

    Each term is −log1p(sigmoid · expm1(move)), in which nothing cancels, and log1p(y) = 2 atanh(y / (2 + y)).
    """
    move = field * (before - after)
    if (magnitude(move) < _SERIES_LIMIT) != -1:
        store(spare, 0, field)
        return _wide_softplus_gain(spare, before, after)
    growth = move * polynomial(move, _EXPM1_SERIES)
    ratio = growth / fma(reciprocal, 2.0, growth)
    return -2.0 * total(ratio * polynomial(ratio * ratio, _ATANH_SERIES))


@routine
def _draw_upper(
    launch: Any, lower: Layer, upper: Layer, lists: Lists, first: int, step: int, spare: Floats
) -> None:
    job = launch[0]
    list_states(lower, lists, step)
    for tile in range(upper.tiles):
        column = tile * WIDTH
        present = first_lanes(upper.size - column)
        for chain in range(upper.chains):
            row = first + chain
            noise = uniform(job.key, column, row, step, UPPER)
            sums = listen(upper, lower, job.up, lists, chain, tile)
            field = sums + bias_of(job.upper_bias, row, column, upper.size)
            reciprocal = reciprocal_sigmoid(field * job.betas[step + 1] if is_given(job.betas) else field)
            upper.bits[chain * upper.tiles + tile] = (noise * reciprocal < 1.0) & present
            if is_given(job.betas):
                before, after = job.betas[step], job.betas[step + 1]
                job.log_weights[row] += _softplus_gain(field, reciprocal, before, after, spare)
            elif step == job.steps - 1:
                store_some(job.upper_mean, row * upper.size + column, upper.size - column, 1.0 / reciprocal)


@routine
def _add_bias_gain(launch: Any, lower: Layer, first: int, step: int) -> None:
    job = launch[0]
    for chain in range(lower.chains):
        row, gap = first + chain, full(0.0)
        for tile in range(lower.tiles):
            bias = bias_of(job.lower_bias, row, tile * WIDTH, lower.size)
            base = bias_of(job.base_bias, row, tile * WIDTH, lower.size)
            gap = gap + where(lower.bits[chain * lower.tiles + tile], bias - base, 0.0)
        job.log_weights[row] += (job.betas[step + 1] - job.betas[step]) * total(gap)


def _run_chains(launch: Any) -> None:
    job = launch[0]
    space = at(job.space, next_member(launch) * job.space_each)
    task = next_task(launch)
    while task < job.tasks:
        first, chains = span_of(task, job.tasks, job.rows, BUNDLE)
        lower = layer_in(space, chains, job.lower_size)
        upper = layer_in(at(space, job.lower_space), chains, job.upper_size)
        spare = at(space, job.lower_space + job.upper_space)
        widest = max(lower.tiles, upper.tiles) * WIDTH
        lists = lists_in(at(spare, 2 * lower.tiles * WIDTH), chains, widest, job.paired)
        annealing = is_given(job.betas)
        origin = lower if annealing else upper
        read_states(origin, at(job.start, first * origin.size))
        for half in range(2 * job.steps):
            step = half >> 1
            if (half & 1) == annealing:
                _draw_lower(launch, lower, upper, lists, first, step)
                _draw_groups(launch, lower, first, step, spare)
            else:
                if annealing:
                    _add_bias_gain(launch, lower, first, step)
                _draw_upper(launch, lower, upper, lists, first, step, spare)
        write_states(lower, at(job.lower, first * lower.size))
        if not annealing:
            write_states(upper, at(job.upper, first * upper.size))
        task = next_task(launch)


_chains_kernel = Kernel(_Chains, _run_chains)


@lru_cache(256)
def _plan(shape: tuple[int, int, int], threads: int) -> tuple[int, ...]:
    """The job from `lower_size` to `space_each`."""
    lower, upper, bundles = padded(shape[0]), padded(shape[1]), -(-shape[2] // BUNDLE)
    tasks = tasks_for(bundles, _TASK_BUNDLES, threads)
    chains = -(-bundles // tasks) * BUNDLE
    lower_space, upper_space = layer_size(chains, lower), layer_size(chains, upper)
    each = lower_space + upper_space + 2 * lower + lists_size(chains, max(lower, upper))
    return *shape, tasks, lower_space, upper_space, each


def sweep(
    copies: Packed,
    shape: tuple[int, int, int],
    groups: Groups,
    operands: tuple[int, ...],
    steps: int,
    generator: Generator | None,
    betas: int = 0,
    log_weights: int = 0,
) -> None:
    """`gibbs` or `anneal` on addresses, for the shape (lower, upper, rows).

    The operands are the job from `lower_bias` to `upper_mean`. A result may overwrite the start.
    """
    (up, down), (lower, upper, rows) = copies, shape
    packed, most = (up.data_ptr(), down.data_ptr()), max(REFRESH, _LAUNCH_WORK // (up.numel() * rows))
    places = table("q", [*flatten(*groups)])
    for done in range(0, steps, most):
        count = min(most, steps - done)
        threads = threads_for(count * rows * (lower * upper // WIDTH + lower + upper))
        plan, key = _plan(shape, threads), draw_key(generator)
        if not (betas or groups or is_paired(up)) and narrow.pays(lower, upper, count * rows):
            narrow.sweep(packed, plan, operands, threads, count, key)
        else:
            space = scratch(threads * plan[-1])
            job = *packed, is_paired(up), space.data_ptr(), places.buffer_info()[0], len(groups), *plan
            _chains_kernel(threads, (*job, *operands, betas and betas + 8 * done, log_weights, count, key))
        # The next launch starts from the result of this one.
        operands = *operands[:6], operands[7 if betas else 8], *operands[7:]


def gibbs(copies: Packed, rbm: BinaryRBM, start: Tensor, steps: int, generator: Generator | None) -> Sweep:
    lower_bias, upper_bias = rbm.lower_bias.contiguous(), rbm.upper_bias.contiguous()
    start, shape = start.contiguous(), (lower_bias.shape[-1], start.shape[1], start.shape[0])
    lower, upper, mean = start.new_empty(shape[2], shape[0]), torch.empty_like(start), torch.empty_like(start)
    states = start.data_ptr(), lower.data_ptr(), upper.data_ptr(), mean.data_ptr()
    operands = *locate_bias(lower_bias), *locate_bias(upper_bias), 0, 0, *states
    sweep(copies, shape, rbm.groups, operands, steps, generator)
    return lower, upper, mean


def anneal(
    copies: Packed, rbm: BinaryRBM, base: Tensor, start: Tensor, betas: Tensor, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    biases = [bias.contiguous() for bias in (rbm.lower_bias, rbm.upper_bias, base)]
    lower = start.detach().clone(memory_format=torch.contiguous_format)
    betas = betas.to("cpu", torch.float64).contiguous()
    log_weights, shape = betas.new_zeros(len(lower)), (lower.shape[1], biases[1].shape[-1], len(lower))
    operands = *flatten(*map(locate_bias, biases)), lower.data_ptr(), lower.data_ptr(), 0, 0
    own = betas.data_ptr(), log_weights.data_ptr()
    sweep(copies, shape, rbm.groups, operands, len(betas) - 1, generator, *own)
    return lower, log_weights
