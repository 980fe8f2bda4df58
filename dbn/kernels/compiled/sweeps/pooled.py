"""Log odds, means and draws of blocks in which at most one unit is on."""

from typing import Any, NamedTuple

from torch import Generator, Tensor

from dbn.kernels.compiled.primitives.draws import uniform
from dbn.kernels.compiled.primitives.functions import exp_of_minus, minus_log
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    draw_key,
    next_member,
    next_task,
    scratch,
    threads_for,
)
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    Ints,
    at,
    clip,
    full,
    is_given,
    load,
    load_some,
    routine,
    store,
    store_some,
    where,
)

_LOG_ODDS, _SHARES, _MEANS, _DRAWS = range(4)
_NOTHING = -1e30


class _Pooling(NamedTuple):
    wanted: int
    field: Floats
    """If it is left out, it is zero."""
    totals: Floats
    """What `_SHARES` shares out."""
    out: Floats
    cells: Ints
    rows: int
    size: int
    blocks: int
    places: int
    space: Floats
    key: int


@routine
def _pool_tile(launch: Any, row: int, first: int, tile: Floats) -> None:
    """WIDTH blocks are gathered so that each has a lane, and each place in a block a vector."""
    job = launch[0]
    size, lanes, field = job.size, min(WIDTH, job.blocks - first), at(job.field, row * job.size)
    has_off_state, has_field = job.wanted >= _MEANS, is_given(job.field)
    peak, mass = full(0.0 if has_off_state else _NOTHING), full(0.0)
    for place in range(job.places):
        cells, own = at(job.cells, place * job.blocks + first), at(tile, place * WIDTH)
        store(own, 0, _NOTHING)
        for lane in range(lanes):
            if cells[lane] < size:
                own[lane] = field[cells[lane]] if has_field else 0
        peak = clip(load(own, 0), peak, 3e38)
    for place in range(job.places):
        weight = exp_of_minus(peak - load(tile, place * WIDTH))
        store(tile, place * WIDTH, weight)
        mass = mass + weight
    if job.wanted == _LOG_ODDS:
        # `minus_log` reads bits, so the last term carries NaN through.
        store_some(job.out, row * job.blocks + first, lanes, peak - minus_log(mass) + 0.0 * mass)
        return
    if has_off_state:
        factor = 1.0 / (mass + exp_of_minus(peak))
    else:
        factor = load_some(job.totals, row * job.blocks + first, lanes) / mass
    mark, passed = uniform(job.key, first, row, 0, 0) if job.wanted == _DRAWS else full(0.0), 0
    out = at(job.out, row * size)
    for place in range(job.places):
        cells, value = at(job.cells, place * job.blocks + first), load(tile, place * WIDTH) * factor
        if job.wanted == _DRAWS:
            mark = mark - value
            value, passed = where((mark < 0.0) & ~passed, 1.0, 0.0), mark < 0.0
        store(tile, 0, value)
        for lane in range(lanes):
            if cells[lane] < size:
                out[cells[lane]] = tile[lane]


def _pool(launch: Any) -> None:
    job = launch[0]
    tile = at(job.space, next_member(launch) * job.places * WIDTH)
    row = next_task(launch)
    while row < job.rows:
        for first in range(0, job.blocks, WIDTH):
            _pool_tile(launch, row, first, tile)
        row = next_task(launch)


_kernel = Kernel(_Pooling, _pool)


def _run(wanted: int, blocks: Any, field: Any, totals: Any = None, key: Any = 0) -> Tensor:
    given = [None if part is None else part.contiguous() for part in (field, totals)]
    like, places = totals if field is None else field, len(blocks.cells)
    out = like.new_empty(*like.shape[:-1], blocks.count if wanted == _LOG_ODDS else blocks.size)
    threads = threads_for((rows := out.shape[:-1].numel()) * blocks.size)
    addresses = [0 if part is None else part.data_ptr() for part in (*given, out)]
    sizes, space = (rows, blocks.size, blocks.count, places), scratch(threads * places * WIDTH)
    _kernel(threads, (wanted, *addresses, blocks.cells.ctypes.data, *sizes, space.data_ptr(), key))
    return out


def pooled_log_odds(blocks: Any, field: Tensor) -> Tensor:
    return _run(_LOG_ODDS, blocks, field)


def pooled_shares(blocks: Any, field: Tensor | None, totals: Tensor) -> Tensor:
    return _run(_SHARES, blocks, field, totals)


def pooled_means(blocks: Any, field: Tensor) -> Tensor:
    return _run(_MEANS, blocks, field)


def pooled_draws(blocks: Any, field: Tensor, generator: Generator) -> Tensor:
    return _run(_DRAWS, blocks, field, key=draw_key(generator))
