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
DENSE = 0.4
"""The share of non-zero inputs above which lists do not pay."""
UNLISTED = -1
"""The count that marks a dense bundle."""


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
def add_dense(sums: Floats, tile: Floats, inputs: Floats, stride: int, depth: int) -> None:
    """Add the products of a bundle of rows to `sums`.

    This adds the same terms in the same order as `add_listed`, so no result depends on how rows are bundled.
    """
    a, b, c, d = load(sums, 0), load(sums, WIDTH), load(sums, 2 * WIDTH), load(sums, 3 * WIDTH)
    for unit in range(depth):
        weights = load(tile, unit * WIDTH)
        a = fma(inputs[unit], weights, a)
        b = fma(inputs[unit + stride], weights, b)
        c = fma(inputs[unit + 2 * stride], weights, c)
        d = fma(inputs[unit + 3 * stride], weights, d)
    store(sums, 0, a)
    store(sums, WIDTH, b)
    store(sums, 2 * WIDTH, c)
    store(sums, 3 * WIDTH, d)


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
                lists.counts[first] = UNLISTED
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
    """Write the products of up to BUNDLE rows, from row `first`, to `out`."""
    if HAS_WIDE_REGISTERS and lists.counts[first] == UNLISTED:
        for i in range(BUNDLE):
            store(out, i * WIDTH, 0.0)
        add_dense(out, tile, at(inputs, first * stride), stride, depth)
    else:
        for row in range(first, min(first + BUNDLE, rows)):
            store(out, (row - first) * WIDTH, add_listed(full(0.0), tile, lists, row))
