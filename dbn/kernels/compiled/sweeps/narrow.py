"""Gibbs sweeps on 16-bit copies of the weights, which halve what a sweep reads and change none of its draws.

Each column is scaled to whole numbers, whose sums are exact, so its rounding errors bound the error of its
field. The few draws that so small an error could turn are made again from the float32 weights.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from dbn.kernels.compiled.matrices.rows import BUNDLE, Lists, lists_in
from dbn.kernels.compiled.primitives.draws import uniform
from dbn.kernels.compiled.primitives.functions import reciprocal_sigmoid
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    next_member,
    next_task,
    padded,
    scratch,
    span_of,
    whole_tiles,
)
from dbn.kernels.compiled.primitives.pairs import HALF
from dbn.kernels.compiled.primitives.shuffles import append_places
from dbn.kernels.compiled.primitives.vector import (
    BLOCK,
    FLOATS,
    I32,
    INTS,
    WIDTH,
    Floats,
    at,
    clip,
    count_bits,
    first_lanes,
    fma,
    full,
    inlined,
    instruction,
    load,
    magnitude,
    prefetch_line,
    routine,
    shuffle,
    splat,
    store,
    store_some,
    total,
    vector,
    where,
)
from dbn.kernels.compiled.sweeps.layers import (
    LOWER,
    UPPER,
    Bias,
    Layer,
    bias_of,
    layer_in,
    read_states,
    write_states,
)

_FEWEST_WEIGHTS, _FEWEST_SWEEPS = 1 << 15, 64
_MOST_UNITS = 1 << 16
"""From here on, a sum could overflow 32 bits."""
_LARGEST, _ROUNDER = 32767.0, 1.5 * 2**23
_WORDS = ir.VectorType(I32, HALF)


def _halves(builder: Any, whole: Any) -> list[Any]:
    return [shuffle(builder, whole, whole, range(start, start + HALF)) for start in (0, HALF)]


@instruction(types.void, None, types.int64, vector)
def _store_row(builder: Any, tile: Any, offset: Any, numbers: Any) -> None:
    """Word i holds number i + 32768 in its lower half, and number i + HALF in its upper."""
    low, high = _halves(builder, builder.fptosi(numbers, INTS))
    low, high = builder.add(low, _WORDS([1 << 15] * HALF)), builder.shl(high, _WORDS([16] * HALF))
    builder.store(
        builder.add(low, high), builder.bitcast(builder.gep(tile, [offset]), _WORDS.as_pointer()), 4
    )


@instruction(vector, vector, None, types.int64)
def _add_row(builder: Any, sums: Any, tile: Any, place: Any) -> Any:
    """`sums` holds integers: the sums of the words, which may wrap, then those of their upper halves."""
    row = builder.gep(builder.bitcast(tile, ir.IntType(16).as_pointer()), [place])
    words = builder.load(builder.bitcast(row, _WORDS.as_pointer()), align=4)
    both = shuffle(builder, words, builder.ashr(words, _WORDS([16] * HALF)), range(WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(sums, INTS), both), FLOATS)


@instruction(vector, vector, vector)
def _subtract(builder: Any, first: Any, second: Any) -> Any:
    return builder.bitcast(builder.sub(builder.bitcast(first, INTS), builder.bitcast(second, INTS)), FLOATS)


@instruction(vector, vector, types.int32)
def _as_floats(builder: Any, sums: Any, rows: Any) -> Any:
    words, high = _halves(builder, builder.bitcast(sums, INTS))
    low = builder.sub(words, builder.shl(high, _WORDS([16] * HALF)))
    low = builder.sub(low, splat(builder, builder.shl(rows, I32(15)), HALF))
    return builder.sitofp(shuffle(builder, low, high, range(WIDTH)), FLOATS)


class _Side(NamedTuple):
    """A layer, and the weights into it. A narrow tile has its rows, then its steps and its margins."""

    packed: Floats
    narrow: Floats
    size: int
    bias: Bias


def narrow_size(units: int, others: int) -> int:
    """The floats of the narrow weights into a layer. Both counts are multiples of WIDTH."""
    return units * (others // 2 + 2)


_narrow_size = inlined(narrow_size)


class _Sweeps(NamedTuple):
    lower: _Side
    upper: _Side
    start: Floats
    lower_states: Floats
    upper_states: Floats
    upper_mean: Floats
    rows: int
    tasks: int
    lower_space: int
    upper_space: int
    space_each: int
    space: Floats
    steps: int
    key: int


def _narrow(launch: Any) -> None:
    job = launch[0]
    while True:
        column, side, height = next_task(launch) * WIDTH, job.lower, whole_tiles(job.upper.size)
        if column >= side.size:
            column, side, height = column - whole_tiles(side.size), job.upper, whole_tiles(side.size)
            if column >= side.size:
                return
        source = at(side.packed, column * height)
        tile, peak = at(side.narrow, _narrow_size(column, height)), full(1e-20)
        for row in range(height):
            peak = clip(magnitude(load(source, row * WIDTH)), peak, 1e38)
        factor, net, gross = _LARGEST / peak, full(0.0), full(0.0)
        for row in range(height):
            exact = load(source, row * WIDTH) * factor
            rounded = (exact + _ROUNDER) - _ROUNDER
            _store_row(tile, row * HALF, rounded)
            net, gross = net + (exact - rounded), gross + magnitude(exact - rounded)
        # At worst, just those units are on whose errors have one sign. The odds then change by exp(error).
        error = (gross + magnitude(net)) * 0.5 / factor
        store(tile, height * HALF, 1.0 / factor)
        store(tile, height * HALF + WIDTH, error / clip(1.0 - error, 0.0, 1.0))


@routine
def _list_flips(layer: Layer, lists: Lists, step: int) -> None:
    """A chain has three counts: the units that went off, all that flipped, and all that are on."""
    for chain in range(layer.chains):
        bits, heard = at(layer.bits, chain * layer.tiles), at(layer.heard, chain * layer.tiles)
        active = flipped = 0
        for tile in range(layer.tiles):
            active += count_bits(bits[tile])
            flipped += count_bits(bits[tile] ^ heard[tile])
        layer.changes_only[chain] = step > 0 and flipped < active
        places, kept, count = at(lists.indices, chain * lists.stride), -layer.changes_only[chain], 0
        for tile in range(layer.tiles if kept else 0):
            count = append_places(places, count, heard[tile] & ~bits[tile], tile * WIDTH)
        lists.counts[3 * chain] = count
        for tile in range(layer.tiles):
            count = append_places(places, count, bits[tile] & ~(heard[tile] & kept), tile * WIDTH)
            heard[tile] = bits[tile]
        lists.counts[3 * chain + 1], lists.counts[3 * chain + 2] = count, active


@routine
def _exact_sum(back: Floats, height: int, other: Layer, chain: int, unit: int) -> float:
    """`back` has the float32 weights into the other layer, in which a unit of this one is a row."""
    sums = full(0.0)
    for tile in range(other.tiles):
        sums = sums + where(
            other.bits[chain * other.tiles + tile], load(back, (tile * height + unit) * WIDTH), 0.0
        )
    return total(sums)


@routine
def _draw(launch: Any, stream: int, layer: Layer, other: Layer, lists: Lists, first: int, step: int) -> None:
    job = launch[0]
    side, back = (job.upper, job.lower.packed) if stream == UPPER else (job.lower, job.upper.packed)
    height = other.tiles * WIDTH
    length = _narrow_size(WIDTH, height)
    share = (length // BLOCK + layer.chains - 1) // layer.chains
    _list_flips(other, lists, step)
    for number in range(layer.tiles):
        column, tile = number * WIDTH, at(side.narrow, number * length)
        present = first_lanes(layer.size - column)
        for chain in range(layer.chains):
            for line in range(chain * share, (chain + 1) * share):
                prefetch_line(tile, length + line * BLOCK)
            places, counts = at(lists.indices, chain * lists.stride), at(lists.counts, 3 * chain)
            kept, sums = at(layer.sums, (number * layer.chains + chain) * WIDTH), full(0.0)
            if other.changes_only[chain]:
                for entry in range(counts[0]):
                    sums = _add_row(sums, tile, places[entry])
                sums = _subtract(load(kept, 0), sums)
            for entry in range(counts[0], counts[1]):
                sums = _add_row(sums, tile, places[entry])
            store(kept, 0, sums)
            bias = bias_of(side.bias, first + chain, column, layer.size)
            field = fma(_as_floats(sums, counts[2]), load(tile, height * HALF), bias)
            noise = uniform(job.key, column, first + chain, step, stream)
            reciprocal = reciprocal_sigmoid(field)
            if stream == UPPER and step == job.steps - 1:
                means = at(job.upper_mean, (first + chain) * layer.size)
                store_some(means, column, layer.size - column, 1.0 / reciprocal)
            excess = fma(noise, reciprocal, -1.0)
            bits = excess < 0.0
            sure = load(tile, height * HALF + WIDTH) * (1.0 - noise) < magnitude(excess)
            doubts = present & ~sure
            while doubts:
                bit = doubts & -doubts
                exact = _exact_sum(back, layer.tiles * WIDTH, other, chain, column + count_bits(bit - 1))
                bits = bits & ~bit | (noise * reciprocal_sigmoid(exact + bias) < 1.0) & bit
                doubts ^= bit
            layer.bits[chain * layer.tiles + number] = bits & present


def _sweep(launch: Any) -> None:
    job = launch[0]
    space = at(job.space, next_member(launch) * job.space_each)
    task = next_task(launch)
    while task < job.tasks:
        first, chains = span_of(task, job.tasks, job.rows, BUNDLE)
        lower = layer_in(space, chains, job.lower.size)
        upper = layer_in(at(space, job.lower_space), chains, job.upper.size)
        widest = max(lower.tiles, upper.tiles) * WIDTH
        lists = lists_in(at(space, job.lower_space + job.upper_space), chains, widest, 0)
        read_states(upper, at(job.start, first * upper.size))
        for half in range(2 * job.steps):
            layer, other = (lower, upper) if half & 1 == LOWER else (upper, lower)
            _draw(launch, half & 1, layer, other, lists, first, half >> 1)
        write_states(lower, at(job.lower_states, first * lower.size))
        write_states(upper, at(job.upper_states, first * upper.size))
        task = next_task(launch)


_narrow_kernel, _sweep_kernel = Kernel(_Sweeps, _narrow), Kernel(_Sweeps, _sweep)


def pays(lower: int, upper: int, sweeps: int) -> bool:
    """Whether so many sweeps, over all chains, repay making the copies."""
    return lower * upper >= _FEWEST_WEIGHTS and sweeps >= _FEWEST_SWEEPS and max(lower, upper) < _MOST_UNITS


def sweep(
    packed: tuple[int, int], plan: tuple[int, ...], operands: tuple[int, ...], threads: int, *rest: Any
) -> None:
    """One launch of `chains.sweep`, with its plan and operands. The rest are the steps and the key."""
    (lower, upper), own = plan[:2], threads * plan[-1]
    into_lower = narrow_size(padded(lower), padded(upper))
    space = scratch(own + into_lower + narrow_size(padded(upper), padded(lower)))
    copies = space.data_ptr() + 4 * own
    job = (
        packed[1], copies, lower, *operands[:2],
        packed[0], copies + 4 * into_lower, upper, *operands[2:4],
        *operands[6:], *plan[2:], space.data_ptr(), *rest,
    )  # fmt: skip
    _narrow_kernel(threads, job)
    _sweep_kernel(threads, job)
