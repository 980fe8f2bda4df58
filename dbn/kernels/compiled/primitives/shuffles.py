"""Instructions that move lanes: listing the chosen ones, and transposing."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dbn.kernels.compiled.primitives.vector import (
    BLOCK,
    F32,
    HAS_AVX2,
    HAS_WIDE_REGISTERS,
    I1,
    I8,
    I32,
    I64,
    WIDTH,
    address,
    call,
    instruction,
    shuffle,
    splat,
    vector,
)

_LANES = BLOCK if HAS_WIDE_REGISTERS else 8
"""The lanes that are listed at a time."""
_PLACES, _VALUES = ir.VectorType(I32, _LANES), ir.VectorType(F32, _LANES)


def _set_bits(builder: Any, byte: Any) -> Any:
    """The positions of a byte's set bits, from a table, followed by zeros."""
    table = builder.module.globals.get("set_bits")
    if table is None:
        rows = ([bit for bit in range(8) if value >> bit & 1] for value in range(256))
        content = cgutils.make_bytearray(b"".join(bytes(row).ljust(8, b"\0") for row in rows))
        table = cgutils.global_constant(builder.module, "set_bits", content)
    rows = builder.bitcast(table, ir.VectorType(I8, 8).as_pointer())
    return builder.zext(builder.load(builder.gep(rows, [builder.zext(byte, I64)]), align=1), _PLACES)


def _chosen_lanes(builder: Any, bits: Any) -> Any:
    if not HAS_WIDE_REGISTERS:
        return _set_bits(builder, bits)
    # Compressing straight into memory is very slow on some CPUs.
    lanes, mask = _PLACES(list(range(BLOCK))), builder.bitcast(bits, ir.VectorType(I1, BLOCK))
    return call(builder, "llvm.x86.avx512.mask.compress.v16i32", _PLACES, lanes, _PLACES(None), mask)


def _permuted(builder: Any, line: Any, lanes: Any) -> Any:
    if HAS_AVX2:
        name = "avx512.permvar.sf.512" if HAS_WIDE_REGISTERS else "avx2.permps"
        return call(builder, f"llvm.x86.{name}", _VALUES, line, lanes)
    result = line
    for lane in map(I32, range(_LANES)):
        value = builder.extract_element(line, builder.extract_element(lanes, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _append(builder: Any, places: Any, count: Any, bits: Any, first: Any, *lists: Any) -> Any:
    for start in range(0, WIDTH, _LANES):
        own = builder.trunc(builder.lshr(bits, I64(start)), ir.IntType(_LANES))
        lanes = _chosen_lanes(builder, own)
        units = builder.add(lanes, splat(builder, builder.add(first, I32(start)), _LANES))
        builder.store(
            builder.mul(units, _PLACES([WIDTH] * _LANES)), address(builder, places, count, _PLACES), 4
        )
        if lists:
            line = shuffle(builder, lists[1], lists[1], range(start, start + _LANES))
            builder.store(_permuted(builder, line, lanes), address(builder, lists[0], count, _VALUES), 4)
        count = builder.add(count, builder.zext(builder.ctpop(own), I64))
    return count


@instruction(types.int64, None, types.int64, types.int64, types.int32)
def append_places(builder: Any, places: Any, count: Any, bits: Any, first: Any) -> Any:
    """Append (first + lane) · WIDTH to a list for each set bit, and return its new length.

    The list needs room for BLOCK entries past that.
    """
    return _append(builder, places, count, bits, first)


@instruction(types.int64, None, None, types.int64, types.int64, types.int32, vector)
def append(builder: Any, places: Any, values: Any, count: Any, bits: Any, first: Any, source: Any) -> Any:
    """The same, and append source[lane] to a second list."""
    return _append(builder, places, count, bits, first, values, source)


@instruction(types.void, None, None, types.int64)
def transpose_square(builder: Any, source: Any, target: Any, stride: Any) -> None:
    """Transpose BLOCK × BLOCK floats from rows WIDTH apart to rows `stride` apart."""
    half = _LANES // 2
    weaves = [[start + i // 2 + i % 2 * _LANES for i in range(_LANES)] for start in (0, half)]
    for top in range(0, BLOCK, _LANES):
        for left in range(0, BLOCK, _LANES):
            places = (I64((top + i) * WIDTH + left) for i in range(_LANES))
            rows = [builder.load(address(builder, source, place, _VALUES), align=4) for place in places]
            for _ in range(half.bit_length()):
                rows = [
                    shuffle(builder, rows[i], rows[i + half], weave) for i in range(half) for weave in weaves
                ]
            for i, row in enumerate(rows, left):
                place = builder.add(builder.mul(stride, I64(i)), I64(top))
                builder.store(row, address(builder, target, place, _VALUES), align=4)
