"""Two bfloat16 numbers in each lane of a vector, which some CPUs multiply as fast as one float32.

A paired matrix has two rows in the place of one, and a paired input two units, so the loops over them are
the ordinary ones at half the depth. Sums stay in float32.
"""

from typing import Any

from llvmlite import ir
from numba import types

from dbn.kernels.compiled.primitives.vector import (
    BLOCK,
    F32,
    FEATURES,
    FLOATS,
    I32,
    INTS,
    WIDTH,
    bits_of,
    call,
    inlined,
    instruction,
    shuffle,
    splat,
    vector,
)

HAS_PAIRS = "+avx512bf16" in FEATURES and "+sse4a" in FEATURES
"""Only AMD's CPUs have SSE4a. The gain has not been measured on any other maker's."""
HALF = WIDTH // 2
NEAREST = 1 << 15
"""What to add to the bits of a float32, so that dropping the lower 16 rounds to the nearest bfloat16."""
DITHER = 40503
"""2¹⁶ over the golden ratio. Adding its multiples instead makes the rounding errors of many rows cancel."""


@inlined
def lanes_for(size: int, paired: int) -> int:
    return (size + paired) >> paired


def _rounded(builder: Any, values: Any, added: Any) -> Any:
    return builder.add(builder.bitcast(values, INTS), splat(builder, builder.and_(added, I32(0xFFFF))))


@instruction(vector, vector, vector, types.int32)
def pair_up(builder: Any, even: Any, odd: Any, added: Any) -> Any:
    """Two rows, lane by lane."""
    low = builder.lshr(_rounded(builder, even, added), splat(builder, I32(16)))
    high = builder.and_(_rounded(builder, odd, added), splat(builder, I32(-1 << 16)))
    return builder.bitcast(builder.or_(low, high), FLOATS)


@instruction(vector, vector, vector)
def pair_along(builder: Any, first: Any, second: Any) -> Any:
    """Neighbouring lanes of two vectors, end to end."""
    halves = ir.VectorType(ir.IntType(16), 2 * WIDTH)
    first, second = (
        builder.bitcast(_rounded(builder, part, I32(NEAREST)), halves) for part in (first, second)
    )
    return builder.bitcast(shuffle(builder, first, second, range(1, 4 * WIDTH, 2)), FLOATS)


@instruction(types.int64, vector)
def occupied(builder: Any, values: Any) -> Any:
    """The lanes with any bit set. A pair may look like a denormal float32, which may compare equal to 0."""
    return bits_of(builder, builder.icmp_unsigned("!=", builder.bitcast(values, INTS), INTS(None)))


@instruction(vector, vector, vector, vector)
def fma_pairs(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """c plus both products of each lane of a and b."""
    if not HAS_PAIRS:
        return c
    floats, words, lines = ir.VectorType(F32, BLOCK), ir.VectorType(I32, BLOCK), []
    for start in range(0, WIDTH, BLOCK):
        sums, *factors = (shuffle(builder, whole, whole, range(start, start + BLOCK)) for whole in (c, b, a))
        factors = [builder.bitcast(factor, words) for factor in factors]
        lines.append(call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", floats, sums, *factors))
    left, right = (shuffle(builder, lines[i], lines[i + 1], range(2 * BLOCK)) for i in (0, 2))
    return shuffle(builder, left, right, range(WIDTH))
