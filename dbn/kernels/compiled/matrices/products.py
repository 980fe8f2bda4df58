"""Packing a matrix into tiles, and multiplying by it.

A packed matrix has the shape (tiles, rows, WIDTH), with both sides zero-padded to multiples of WIDTH.
A paired one has half as many rows, of int32.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dbn.kernels.compiled.matrices.rows import BUNDLE, DENSE, list_rows, lists_in, lists_size, multiply_bundle
from dbn.kernels.compiled.primitives.functions import reciprocal_sigmoid
from dbn.kernels.compiled.primitives.launch import (
    Kernel,
    next_member,
    next_task,
    padded,
    scratch,
    span_of,
    tasks_for,
    threads_for,
    whole_tiles,
)
from dbn.kernels.compiled.primitives.pairs import HAS_PAIRS, NEAREST, lanes_for, pair_along, pair_up
from dbn.kernels.compiled.primitives.shuffles import transpose_square
from dbn.kernels.compiled.primitives.vector import (
    BLOCK,
    HAS_AVX2,
    WIDTH,
    Floats,
    at,
    full,
    inlined,
    is_given,
    load,
    load_some,
    prefetch_line,
    routine,
    store,
    store_some,
)

_TASK_BUNDLES = 32


@routine
def transpose_block(block: Floats, target: Floats, stride: int, columns: int) -> None:
    """Transpose the first columns of BLOCK rows of a tile into rows that are `stride` apart."""
    for start in range(0, columns, BLOCK):
        transpose_square(at(block, start), at(target, start * stride), stride)


class Copies(NamedTuple):
    """A matrix's shape, with its packed copy and that of its transpose, if they are wanted."""

    packed: Floats
    flipped: Floats
    paired: int
    rows: int
    columns: int


@inlined
def _corners(copies: Copies, row: int, column: int) -> tuple[Floats, Floats]:
    """Where the block from (row, column) starts in each copy."""
    packed = column * whole_tiles(copies.rows) + row * WIDTH
    flipped = (row & -WIDTH) * whole_tiles(copies.columns) + column * WIDTH
    flipped = (flipped >> copies.paired) + (row & WIDTH - 1)
    return at(copies.packed, packed >> copies.paired), at(copies.flipped, flipped)


@inlined
def prefetch_copies(copies: Copies, row: int, column: int, part: int) -> None:
    """Ask for one of BLOCK parts of the lines that `write_block` will write."""
    packed, flipped = _corners(copies, row, column)
    lines = WIDTH // BLOCK >> copies.paired
    for line in range(part * lines, (part + 1) * lines):
        if is_given(copies.packed):
            prefetch_line(packed, line * BLOCK)
        if is_given(copies.flipped):
            prefetch_line(flipped, line * WIDTH)


@routine
def write_block(copies: Copies, block: Floats, row: int, column: int) -> None:
    """Put the BLOCK × WIDTH entries from (row, column) into the copies. This spoils the block."""
    paired = copies.paired
    packed, flipped = _corners(copies, row, column)
    if is_given(copies.packed):
        for i in range(BLOCK >> paired):
            values = load(block, i * WIDTH << paired)
            if HAS_PAIRS and paired:
                values = pair_up(values, load(block, (2 * i + 1) * WIDTH), NEAREST)
            store(packed, i * WIDTH, values)
    if is_given(copies.flipped):
        if HAS_PAIRS and paired:
            for i in range(BLOCK):
                store_some(block, i * WIDTH, WIDTH // 2, pair_along(load(block, i * WIDTH), 0.0))
        transpose_block(block, flipped, WIDTH, WIDTH >> paired)


class _Packing(NamedTuple):
    matrix: Floats
    copies: Copies
    space: Floats


def _pack(launch: Any) -> None:
    job = launch[0]
    block = at(job.space, next_member(launch) * BLOCK * WIDTH)
    rows, columns = job.copies.rows, job.copies.columns
    first = next_task(launch) * WIDTH
    while first < rows:
        for top in range(first, first + WIDTH, BLOCK):
            for column in range(0, columns, WIDTH):
                for i in range(BLOCK):
                    source = at(job.matrix, (top + i) * columns + column)
                    store(block, i * WIDTH, load_some(source, 0, columns - column if top + i < rows else 0))
                write_block(job.copies, block, top, column)
        first = next_task(launch) * WIDTH


_pack_kernel = Kernel(_Packing, _pack)


def pack(matrix: Tensor, paired: bool) -> Tensor:
    rows, columns = matrix.shape
    shape = padded(columns) // WIDTH, padded(rows) >> paired, WIDTH
    packed = matrix.new_empty(shape, dtype=torch.int32 if paired else torch.float32)
    if matrix.is_contiguous():
        source, addresses = matrix, (packed.data_ptr(), 0)
    else:
        source, addresses = matrix.T.contiguous(), (0, packed.data_ptr())
    repack(source.data_ptr(), (*addresses, paired, *source.shape))
    return packed


def repack(matrix: int, copies: tuple[int, ...]) -> None:
    """`pack` on addresses, into the fields of Copies."""
    threads = threads_for(copies[3] * copies[4] // 4)
    _pack_kernel(threads, (matrix, *copies, scratch(threads * BLOCK * WIDTH).data_ptr()))


def is_paired(packed: Tensor) -> bool:
    return packed.dtype is torch.int32


def is_faster_than_torch(inputs: Tensor) -> bool:
    """Without AVX2, only sparse inputs are. The first rows stand for the rest."""
    if HAS_AVX2:
        return True
    sample = inputs[:8]
    return int(torch.count_nonzero(sample)) < DENSE * sample.numel()


class _Product(NamedTuple):
    """The result goes to `out`, and its sigmoid to `means`. Either may be left out."""

    packed: Floats
    paired: int
    inputs: Floats
    bias: Floats
    bias_stride: int
    out: Floats
    means: Floats
    rows: int
    depth: int
    columns: int
    tasks: int
    space_each: int
    space: Floats


@routine
def _pair_rows(target: Floats, stride: int, inputs: Floats, rows: int, depth: int) -> None:
    for row in range(rows):
        source = at(inputs, row * depth)
        for start in range(0, depth, 2 * WIDTH):
            left = depth - start
            second = load_some(source, start + WIDTH, left - WIDTH) if left > WIDTH else full(0.0)
            store(target, row * stride + start // 2, pair_along(load_some(source, start, left), second))


def _multiply(launch: Any) -> None:
    job = launch[0]
    sums = at(job.space, next_member(launch) * job.space_each)
    height, depth = whole_tiles(job.depth), lanes_for(job.depth, job.paired)
    task = next_task(launch)
    while task < job.tasks:
        start, rows = span_of(task, job.tasks, job.rows, BUNDLE)
        inputs, stride = at(job.inputs, start * job.depth), job.depth
        lists = lists_in(at(sums, BUNDLE * WIDTH), rows, height, job.paired)
        if HAS_PAIRS and job.paired:
            _pair_rows(lists.values, lists.stride, inputs, rows, job.depth)
            inputs, stride = lists.values, lists.stride
        list_rows(lists, inputs, stride, rows, depth)
        for column in range(0, job.columns, WIDTH):
            tile, count = at(job.packed, column * height >> job.paired), job.columns - column
            for first in range(0, rows, BUNDLE):
                multiply_bundle(sums, tile, lists, inputs, stride, first, rows, depth)
                for i in range(min(BUNDLE, rows - first)):
                    row, result = start + first + i, load(sums, i * WIDTH)
                    if is_given(job.bias):
                        result = result + load_some(job.bias, row * job.bias_stride + column, count)
                    place = row * job.columns + column
                    if is_given(job.out):
                        store_some(job.out, place, count, result)
                    if is_given(job.means):
                        store_some(job.means, place, count, 1.0 / reciprocal_sigmoid(result))
        task = next_task(launch)


_multiply_kernel = Kernel(_Product, _multiply)


def locate_bias(bias: Tensor | None) -> tuple[int, int]:
    """The address of a contiguous bias, and how far apart its rows are: 0 when all share one."""
    return (0, 0) if bias is None else (bias.data_ptr(), 0 if bias.ndim == 1 else bias.shape[1])


@lru_cache(256)
def _plan(rows: int, depth: int, threads: int) -> tuple[int, int]:
    bundles = -(-rows // BUNDLE)
    tasks = tasks_for(bundles, _TASK_BUNDLES, threads)
    return tasks, BUNDLE * WIDTH + lists_size(-(-bundles // tasks) * BUNDLE, padded(depth))


def multiply(packed: Tensor, operands: tuple[Any, ...], rows: int, depth: int, columns: int) -> None:
    """`product` on addresses. The operands are the job from `inputs` to `means`."""
    threads = threads_for(rows * depth * columns // WIDTH)
    tasks, each = _plan(rows, depth, threads)
    space = scratch(threads * each)
    job = packed.data_ptr(), is_paired(packed), *operands, rows, depth, columns, tasks, each, space.data_ptr()
    _multiply_kernel(threads, job)


def product(inputs: Tensor, packed: Tensor, columns: int, bias: Tensor | None) -> Tensor:
    inputs, bias = inputs.contiguous(), None if bias is None else bias.contiguous()
    rows, depth = inputs.shape
    out = inputs.new_empty(rows, columns)
    multiply(packed, (inputs.data_ptr(), *locate_bias(bias), out.data_ptr(), 0), rows, depth, columns)
    return out
