"""Packing a matrix into tiles, and multiplying by it.

A packed matrix has the shape (tiles, rows, WIDTH), with both sides zero-padded to multiples of WIDTH.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dbn.kernels.compiled.launch import (
    Kernel,
    next_member,
    next_task,
    padded,
    scratch,
    tasks_for,
    threads_for,
)
from dbn.kernels.compiled.rows import BUNDLE, DENSE, list_rows, lists_in, lists_size, multiply_bundle
from dbn.kernels.compiled.vector import (
    BLOCK,
    HAS_WIDE_REGISTERS,
    WIDTH,
    Floats,
    at,
    full,
    inlined,
    is_given,
    load,
    load_some,
    routine,
    store,
    store_some,
    transpose_square,
)

_TASK_BUNDLES = 32


@inlined
def whole_tiles(size: int) -> int:
    """`padded`, for compiled code."""
    return (size + WIDTH - 1) & -WIDTH


@routine
def transpose_block(block: Floats, target: Floats, stride: int) -> None:
    """Transpose BLOCK rows of a tile into WIDTH rows that are `stride` apart."""
    for start in range(0, WIDTH, BLOCK):
        transpose_square(at(block, start), at(target, start * stride), stride)


@inlined
def flipped_offset(row: int, column: int, columns: int) -> int:
    """Where the entry (row, column) of a matrix lies in its packed transpose."""
    return (row & -WIDTH) * whole_tiles(columns) + column * WIDTH + (row & WIDTH - 1)


@routine
def stage_block(block: Floats, source: Floats, stride: int, rows: int, columns: int) -> None:
    """Copy the first BLOCK × WIDTH entries of a matrix, with zeros for those that it lacks."""
    for row in range(BLOCK):
        store(block, row * WIDTH, load_some(source, row * stride, columns) if row < rows else full(0.0))


class _Packing(NamedTuple):
    matrix: Floats
    rows: int
    columns: int
    packed: Floats
    transpose: int
    space: Floats


def _pack(launch: Any) -> None:
    job = launch[0]
    spare = at(job.space, next_member(launch) * BLOCK * WIDTH)
    height = whole_tiles(job.rows)
    first = next_task(launch) * WIDTH
    while first < height:
        for row in range(first, first + WIDTH, BLOCK):
            for column in range(0, job.columns, WIDTH):
                block = spare if job.transpose else at(job.packed, column * height + row * WIDTH)
                source = at(job.matrix, row * job.columns + column)
                stage_block(block, source, job.columns, job.rows - row, job.columns - column)
                if job.transpose:
                    transpose_block(block, at(job.packed, flipped_offset(row, column, job.columns)), WIDTH)
        first = next_task(launch) * WIDTH


_pack_kernel = Kernel(_Packing, _pack)


def pack(matrix: Tensor) -> Tensor:
    rows, columns = matrix.shape
    packed = matrix.new_empty((padded(columns) // WIDTH, padded(rows), WIDTH))
    transpose = not matrix.is_contiguous()
    source = matrix.T.contiguous() if transpose else matrix
    threads = threads_for(rows * columns // 4)
    space = scratch(threads * BLOCK * WIDTH)
    job = _Packing(
        source.data_ptr(), len(source), source.shape[1], packed.data_ptr(), transpose, space.data_ptr()
    )
    _pack_kernel(threads, job)
    return packed


def is_faster_than_torch(inputs: Tensor) -> bool:
    """Without wide registers, only sparse inputs are. The first rows stand for the rest."""
    if HAS_WIDE_REGISTERS:
        return True
    sample = inputs[:8]
    return int(torch.count_nonzero(sample)) < DENSE * sample.numel()


class _Product(NamedTuple):
    inputs: Floats
    packed: Floats
    bias: Floats
    bias_stride: int
    out: Floats
    rows: int
    depth: int
    columns: int
    tasks: int
    space: Floats
    space_each: int


def _multiply(launch: Any) -> None:
    job = launch[0]
    sums = at(job.space, next_member(launch) * job.space_each)
    height, bundles = whole_tiles(job.depth), (job.rows + BUNDLE - 1) // BUNDLE
    task = next_task(launch)
    while task < job.tasks:
        start = task * bundles // job.tasks * BUNDLE
        rows = min((task + 1) * bundles // job.tasks * BUNDLE, job.rows) - start
        inputs = at(job.inputs, start * job.depth)
        lists = lists_in(at(sums, BUNDLE * WIDTH), rows, height)
        list_rows(lists, inputs, job.depth, rows, job.depth)
        for column in range(0, job.columns, WIDTH):
            tile, count = at(job.packed, column * height), job.columns - column
            for first in range(0, rows, BUNDLE):
                multiply_bundle(sums, tile, lists, inputs, job.depth, first, rows, job.depth)
                for i in range(min(BUNDLE, rows - first)):
                    row, result = start + first + i, load(sums, i * WIDTH)
                    if is_given(job.bias):
                        result = result + load_some(job.bias, row * job.bias_stride + column, count)
                    store_some(job.out, row * job.columns + column, count, result)
        task = next_task(launch)


_multiply_kernel = Kernel(_Product, _multiply)


def row_stride(bias: Tensor) -> int:
    """How far apart the rows of a contiguous bias are: 0 when all share one."""
    return 0 if bias.ndim == 1 else bias.shape[1]


def product(inputs: Tensor, packed: Tensor, columns: int, bias: Tensor | None) -> Tensor:
    inputs = inputs.contiguous()
    rows, depth = inputs.shape
    out = inputs.new_empty(rows, columns)
    bias_address = bias_stride = 0
    if bias is not None:
        bias = bias.contiguous()
        bias_address, bias_stride = bias.data_ptr(), row_stride(bias)
    threads = threads_for(rows * depth * columns // WIDTH)
    bundles = -(-rows // BUNDLE)
    tasks = tasks_for(bundles, _TASK_BUNDLES, threads)
    each = BUNDLE * WIDTH + lists_size(-(-bundles // tasks) * BUNDLE, padded(depth))
    space = scratch(threads * each)
    job = _Product(
        inputs.data_ptr(), packed.data_ptr(), bias_address, bias_stride, out.data_ptr(),
        rows, depth, columns, tasks, space.data_ptr(), each,
    )  # fmt: skip
    _multiply_kernel(threads, job)
    return out
