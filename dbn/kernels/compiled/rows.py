"""Rows of inputs times one tile of a matrix: the inner loops of every product.

A tile is WIDTH columns of a matrix, stored row after row, so that it stays cached while many inputs pass.
A sparse input is a list of (index, value), and its product is the sum of the tile's listed rows.
"""

from typing import NamedTuple

from dbn.kernels.compiled.vector import (
    BLOCK,
    HAS_WIDE_REGISTERS,
    WIDTH,
    Floats,
    Ints,
    Vector,
    append,
    as_ints,
    at,
    count_bits,
    fma,
    full,
    inlined,
    load,
    load_some,
    routine,
    store,
)

BUNDLE = 4
"""Dense rows that are multiplied together, sharing each load from the tile."""
DENSE = 0.45
"""The share of non-zero inputs above which lists do not pay."""
_UNLISTED = -1


class Lists(NamedTuple):
    """One list per row, `stride` entries apart. An index is an offset into a tile."""

    counts: Ints
    indices: Ints
    values: Floats
    stride: int


def lists_size(rows: int, depth: int) -> int:
    """The floats that `lists_in` takes, for rows of `depth` inputs (a multiple of WIDTH)."""
    return rows * (2 * depth + 3 * BLOCK)


@inlined
def lists_in(space: Floats, rows: int, depth: int) -> Lists:
    stride = depth + BLOCK
    return Lists(as_ints(at(space, 2 * rows * stride)), as_ints(space), at(space, rows * stride), stride)


@inlined
def add_listed(sums: Vector, tile: Floats, lists: Lists, row: int) -> Vector:
    start = row * lists.stride
    for entry in range(start, start + lists.counts[row]):
        sums = fma(lists.values[entry], load(tile, lists.indices[entry]), sums)
    return sums


@routine
def list_rows(lists: Lists, inputs: Floats, stride: int, rows: int, depth: int) -> None:
    """List the non-zero inputs of each row, except in bundles that are dense."""
    for first in range(0, rows, BUNDLE):
        if HAS_WIDE_REGISTERS and first + BUNDLE <= rows:
            active = 0
            for row in range(first, first + BUNDLE):
                for start in range(0, depth, WIDTH):
                    active += count_bits(load_some(inputs, row * stride + start, depth - start) != 0.0)
            if active > DENSE * BUNDLE * depth:
                lists.counts[first] = _UNLISTED
                continue
        for row in range(first, min(first + BUNDLE, rows)):
            end = row * lists.stride
            for start in range(0, depth, WIDTH):
                values = load_some(inputs, row * stride + start, depth - start)
                end = append(lists.indices, lists.values, end, values != 0.0, start, values)
            lists.counts[row] = end - row * lists.stride


@inlined
def multiply_bundle(
    out: Floats, tile: Floats, lists: Lists, inputs: Floats, stride: int, first: int, rows: int, depth: int
) -> None:
    """Write the products of up to BUNDLE rows, from row `first`, to `out`.

    Both ways add the same terms in the same order, so the result does not depend on how rows are bundled.
    """
    if HAS_WIDE_REGISTERS and lists.counts[first] == _UNLISTED:
        a = b = c = d = full(0.0)
        inputs = at(inputs, first * stride)
        for unit in range(depth):
            weights = load(tile, unit * WIDTH)
            a = fma(inputs[unit], weights, a)
            b = fma(inputs[unit + stride], weights, b)
            c = fma(inputs[unit + 2 * stride], weights, c)
            d = fma(inputs[unit + 3 * stride], weights, d)
        store(out, 0, a)
        store(out, WIDTH, b)
        store(out, 2 * WIDTH, c)
        store(out, 3 * WIDTH, d)
    else:
        for row in range(first, min(first + BUNDLE, rows)):
            store(out, (row - first) * WIDTH, add_listed(full(0.0), tile, lists, row))
