"""Draws of one-hot sites that all have the same few symbols."""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from dbn.kernels.compiled.primitives.draws import uniform
from dbn.kernels.compiled.primitives.functions import exp_of_minus
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    draw_key,
    next_member,
    next_task,
    scratch,
    threads_for,
)
from dbn.kernels.compiled.primitives.shuffles import transpose_square
from dbn.kernels.compiled.primitives.vector import (
    BLOCK,
    WIDTH,
    Floats,
    at,
    clip,
    full,
    load,
    load_some,
    routine,
    store,
    store_some,
    where,
)

MOST_SYMBOLS = WIDTH


class _Sites(NamedTuple):
    field: Floats
    states: Floats
    sites: int
    """Of all rows together."""
    symbols: int
    space: Floats
    key: int


@routine
def _draw_tile(launch: Any, first: int, block: Floats, turned: Floats) -> None:
    """WIDTH sites are turned so that each has a lane, and each of their symbols a vector."""
    job = launch[0]
    symbols, count, end = job.symbols, min(WIDTH, job.sites - first), job.sites * job.symbols
    for top in range(0, WIDTH, BLOCK):
        for i in range(BLOCK):
            place = (first + top + i) * symbols
            store(block, i * WIDTH, load_some(job.field, place, max(0, end - place)))
        for left in range(0, symbols, BLOCK):
            transpose_square(at(block, left), at(turned, left * WIDTH + top), WIDTH)
    peak, mass, winner = load(turned, 0), full(0.0), full(0.0)
    for symbol in range(1, symbols):
        peak = clip(load(turned, symbol * WIDTH), peak, 3e38)
    for symbol in range(symbols):
        mass = mass + exp_of_minus(peak - load(turned, symbol * WIDTH))
        store(turned, symbol * WIDTH, mass)
    mark = mass * uniform(job.key, 0, first // WIDTH, 0, 0)
    for symbol in range(symbols - 1):
        winner = where(load(turned, symbol * WIDTH) < mark, symbol + 1, winner)
    store(block, 0, winner)
    states = at(job.states, first * symbols)
    for start in range(0, count * symbols, WIDTH):
        store_some(states, start, count * symbols - start, 0.0)
    for site in range(count):
        states[site * symbols + int(block[site])] = 1


def _draw_sites(launch: Any) -> None:
    job = launch[0]
    block = at(job.space, next_member(launch) * (BLOCK + WIDTH) * WIDTH)
    first = next_task(launch) * 8 * WIDTH
    while first < job.sites:
        for start in range(first, min(first + 8 * WIDTH, job.sites), WIDTH):
            _draw_tile(launch, start, block, at(block, BLOCK * WIDTH))
        first = next_task(launch) * 8 * WIDTH


_kernel = Kernel(_Sites, _draw_sites)


def draw_sites_at(field: int, states: int, units: int, symbols: int, generator: Generator | None) -> None:
    threads = threads_for(units)
    space = scratch(threads * (BLOCK + WIDTH) * WIDTH)
    _kernel(threads, (field, states, units // symbols, symbols, space.data_ptr(), draw_key(generator)))


def draw_sites(field: Tensor, symbols: int, generator: Generator) -> Tensor:
    states = torch.empty_like(field := field.contiguous())
    draw_sites_at(field.data_ptr(), states.data_ptr(), field.numel(), symbols, generator)
    return states
