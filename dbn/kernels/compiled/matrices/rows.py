"""Rows of inputs times one tile of a matrix: the inner loops of every product.

A tile is WIDTH columns of a matrix, stored row after row, so that it stays cached while many inputs pass.
A sparse input is a list of (index, value), and its product is the sum of the tile's listed rows.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dbn.kernels.compiled.primitives.pairs import HAS_PAIRS, fma_pairs, occupied
from dbn.kernels.compiled.primitives.shuffles import append
from dbn.kernels.compiled.primitives.vector import (
    BLOCK,
    F32,
    HAS_WIDE_REGISTERS,
    I64,
    WIDTH,
    Floats,
    Ints,
    Vector,
    as_ints,
    at,
    call,
    count_bits,
    fma,
    full,
    inlined,
    instruction,
    load,
    load_some,
    routine,
    splat,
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
    paired: int
    """1 if the values and the tiles are in pairs, else 0."""


def lists_size(rows: int, depth: int) -> int:
    """The floats that `lists_in` takes, for rows of `depth` inputs (a multiple of WIDTH)."""
    return rows * (2 * depth + 3 * BLOCK)


@inlined
def lists_in(space: Floats, rows: int, depth: int, paired: int) -> Lists:
    stride = depth + BLOCK
    counts = as_ints(at(space, 2 * rows * stride))
    return Lists(counts, as_ints(space), at(space, rows * stride), stride, paired)


@inlined
def add_listed(sums: Vector, tile: Floats, lists: Lists, row: int) -> Vector:
    start = row * lists.stride
    end = start + lists.counts[row]
    if HAS_PAIRS and lists.paired:
        # One sum would wait for the instruction's latency.
        others = full(0.0)
        for entry in range(start, end - 1, 2):
            sums = fma_pairs(lists.values[entry], load(tile, lists.indices[entry]), sums)
            others = fma_pairs(lists.values[entry + 1], load(tile, lists.indices[entry + 1]), others)
        if (end - start) & 1:
            sums = fma_pairs(lists.values[end - 1], load(tile, lists.indices[end - 1]), sums)
        return sums + others
    for entry in range(start, end):
        sums = fma(lists.values[entry], load(tile, lists.indices[entry]), sums)
    return sums


def _dense_adder(multiply_add: Any) -> Any:
    def add(sums: Floats, tile: Floats, inputs: Floats, stride: int, depth: int) -> None:
        a, b, c, d = load(sums, 0), load(sums, WIDTH), load(sums, 2 * WIDTH), load(sums, 3 * WIDTH)
        for unit in range(depth):
            weights = load(tile, unit * WIDTH)
            a = multiply_add(inputs[unit], weights, a)
            b = multiply_add(inputs[unit + stride], weights, b)
            c = multiply_add(inputs[unit + 2 * stride], weights, c)
            d = multiply_add(inputs[unit + 3 * stride], weights, d)
        store(sums, 0, a)
        store(sums, WIDTH, b)
        store(sums, 2 * WIDTH, c)
        store(sums, 3 * WIDTH, d)

    add.__qualname__ += f"_{multiply_add.__name__}"
    return routine(add)


@instruction(types.void, None, None, None, types.int64, types.int64)
def _add_in_strips(builder: Any, sums: Any, tile: Any, inputs: Any, stride: Any, depth: Any) -> None:
    """The same, BLOCK columns at a time, which is what fits in narrow registers."""
    line = ir.VectorType(F32, BLOCK)
    held = [cgutils.alloca_once(builder, line) for _ in range(BUNDLE)]

    def strip_of(pointer: Any, row: Any) -> Any:
        place = builder.add(builder.mul(row, I64(WIDTH)), builder.mul(strip.index, I64(BLOCK)))
        return builder.bitcast(builder.gep(pointer, [place]), line.as_pointer())

    with cgutils.for_range(builder, I64(WIDTH // BLOCK)) as strip:
        for i, own in enumerate(held):
            builder.store(builder.load(strip_of(sums, I64(i)), align=4), own)
        with cgutils.for_range(builder, depth) as unit:
            weights = builder.load(strip_of(tile, unit.index), align=4)
            for i, own in enumerate(held):
                value = builder.load(
                    builder.gep(inputs, [builder.add(unit.index, builder.mul(stride, I64(i)))])
                )
                factors = splat(builder, value, BLOCK), weights
                builder.store(call(builder, "llvm.fmuladd.v16f32", line, *factors, builder.load(own)), own)
        for i, own in enumerate(held):
            builder.store(builder.load(own), strip_of(sums, I64(i)), align=4)


_add_dense_floats = _dense_adder(fma) if HAS_WIDE_REGISTERS else _add_in_strips
_add_dense_pairs = _dense_adder(fma_pairs)


@inlined
def add_dense(sums: Floats, tile: Floats, inputs: Floats, stride: int, depth: int, paired: int) -> None:
    """Add the products of a bundle of rows to `sums`.

    Unpaired, this adds the same terms in the same order as `add_listed`, so a row's result does not depend
    on the rows beside it.
    """
    if HAS_PAIRS and paired:
        _add_dense_pairs(sums, tile, inputs, stride, depth)
    else:
        _add_dense_floats(sums, tile, inputs, stride, depth)


@routine
def list_rows(lists: Lists, inputs: Floats, stride: int, rows: int, depth: int) -> None:
    """List the non-zero inputs of each row, except in bundles that are dense.

    The inputs may be the lists' own values.
    """
    for first in range(0, rows, BUNDLE):
        last, active = min(first + BUNDLE, rows), 0
        if last == first + BUNDLE:
            for row in range(first, last):
                for start in range(0, depth, WIDTH):
                    active += count_bits(occupied(load_some(inputs, row * stride + start, depth - start)))
        for row in range(first, last):
            if active > DENSE * BUNDLE * depth:
                lists.counts[row] = UNLISTED
                continue
            end = row * lists.stride
            for start in range(0, depth, WIDTH):
                values = load_some(inputs, row * stride + start, depth - start)
                end = append(lists.indices, lists.values, end, occupied(values), start, values)
            lists.counts[row] = end - row * lists.stride


@inlined
def multiply_bundle(
    out: Floats, tile: Floats, lists: Lists, inputs: Floats, stride: int, first: int, rows: int, depth: int
) -> None:
    """Write the products of up to BUNDLE rows, from row `first`, to `out`."""
    if lists.counts[first] == UNLISTED:
        for i in range(BUNDLE):
            store(out, i * WIDTH, 0.0)
        add_dense(out, tile, at(inputs, first * stride), stride, depth, lists.paired)
    else:
        for row in range(first, min(first + BUNDLE, rows)):
            store(out, (row - first) * WIDTH, add_listed(full(0.0), tile, lists, row))
