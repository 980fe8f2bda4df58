"""One layer's states in a batch of Markov chains, and the steps of a sweep.

States are bits. A layer remembers its summed input, so a sweep adds only the weights of flipped units.
"""

import math
from typing import NamedTuple

from dbn.kernels.compiled.matrices.rows import BUNDLE, UNLISTED, Lists, add_dense, add_listed, list_rows
from dbn.kernels.compiled.primitives.launch import whole_tiles
from dbn.kernels.compiled.primitives.pairs import HALF, HAS_PAIRS, lanes_for, pair_along
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    Longs,
    Vector,
    as_longs,
    at,
    count_bits,
    full,
    inlined,
    load,
    load_some,
    routine,
    store,
    store_some,
    where,
)

REFRESH = 16
"""Sweeps after which the sums start afresh, so that rounding errors cannot build up."""
LOWER, UPPER = 0, 1
"""The streams of noise of the two layers."""


class Bias(NamedTuple):
    values: Floats
    stride: int


@inlined
def bias_of(bias: Bias, row: int, column: int, size: int) -> Vector:
    return load_some(bias.values, row * bias.stride + column, size - column)


class Layer(NamedTuple):
    chains: int
    size: int
    tiles: int
    sums: Floats
    """(tiles, chains, WIDTH): the input from the other layer, without the bias."""
    bits: Longs
    """(chains, tiles): the states."""
    heard: Longs
    """(chains, tiles): the states that the other layer's sums stand for."""
    changes_only: Longs
    """(chains,): whether the chain's list has the flips, and not the active units."""


def layer_size(chains: int, size: int) -> int:
    """The floats that `layer_in` takes, for a multiple of WIDTH units."""
    return chains * size + -(-chains * (size // WIDTH * 4 + 2) // WIDTH) * WIDTH


@inlined
def layer_in(space: Floats, chains: int, size: int) -> Layer:
    tiles = whole_tiles(size) // WIDTH
    bits = as_longs(at(space, chains * tiles * WIDTH))
    return Layer(chains, size, tiles, space, bits, at(bits, chains * tiles), at(bits, 2 * chains * tiles))


@routine
def read_states(layer: Layer, states: Floats) -> None:
    for chain in range(layer.chains):
        for tile in range(layer.tiles):
            values = load_some(states, chain * layer.size + tile * WIDTH, layer.size - tile * WIDTH)
            layer.bits[chain * layer.tiles + tile] = values != 0.0


@routine
def write_states(layer: Layer, states: Floats) -> None:
    for chain in range(layer.chains):
        for tile in range(layer.tiles):
            values = where(layer.bits[chain * layer.tiles + tile], 1.0, 0.0)
            store_some(states, chain * layer.size + tile * WIDTH, layer.size - tile * WIDTH, values)


@routine
def list_states(layer: Layer, lists: Lists, step: int) -> None:
    """List each chain's flipped units or its active ones, whichever are fewer."""
    for chain in range(layer.chains):
        bits, heard = at(layer.bits, chain * layer.tiles), at(layer.heard, chain * layer.tiles)
        active = flipped = 0
        for tile in range(layer.tiles):
            active += count_bits(bits[tile])
            flipped += count_bits(bits[tile] ^ heard[tile])
        changes_only = layer.changes_only[chain] = step % REFRESH != 0 and flipped < active
        for tile in range(layer.tiles):
            units = bits[tile] ^ heard[tile] if changes_only else bits[tile]
            values = where(units, where(bits[tile], 1.0, -1.0), 0.0)
            if HAS_PAIRS and lists.paired:
                store_some(lists.values, chain * lists.stride + tile * HALF, HALF, pair_along(values, 0.0))
            else:
                store(lists.values, chain * lists.stride + tile * WIDTH, values)
            heard[tile] = bits[tile]
    list_rows(lists, lists.values, lists.stride, layer.chains, lanes_for(layer.size, lists.paired))


@inlined
def listen(layer: Layer, other: Layer, packed: Floats, lists: Lists, chain: int, tile: int) -> Vector:
    """Bring one tile of a chain's sums up to date with the other layer's list, and return it.

    Call it for the chains in order: the first of a dense bundle does the work for all.
    """
    sums = at(layer.sums, (tile * layer.chains + chain) * WIDTH)
    weights = at(packed, tile * other.tiles * WIDTH * WIDTH >> lists.paired)
    if lists.counts[chain] != UNLISTED:
        before = load(sums, 0) if other.changes_only[chain] else full(0.0)
        store(sums, 0, add_listed(before, weights, lists, chain))
    elif chain % BUNDLE == 0:
        for i in range(BUNDLE):
            if not other.changes_only[chain + i]:
                store(sums, i * WIDTH, 0.0)
        values, depth = at(lists.values, chain * lists.stride), lanes_for(other.size, lists.paired)
        add_dense(sums, weights, values, lists.stride, depth, lists.paired)
    return load(sums, 0)


@routine
def draw_group(bits: Longs, fields: Floats, start: int, size: int, noise: float) -> None:
    """Switch on one unit of a group, by the softmax of `fields`, which are overwritten."""
    peak = fields[start]
    for unit in range(start, start + size):
        peak = max(peak, fields[unit])
    mass = 0.0
    for unit in range(start, start + size):
        fields[unit] = math.exp(fields[unit] - peak)
        mass += fields[unit]
        bits[unit >> 6] &= ~(1 << (unit & 63))
    winner, rest = start, noise * mass - fields[start]
    while rest >= 0 and winner < start + size - 1:
        winner += 1
        rest -= fields[winner]
    bits[winner >> 6] |= 1 << (winner & 63)
