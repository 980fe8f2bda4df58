"""Random numbers and Bernoulli draws, a vector at a time.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011). A draw is a function of a key and of
where it is used, so it does not matter which thread makes it.
"""

from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from torch import Generator, Tensor

from dbn.kernels.compiled.primitives.functions import reciprocal_sigmoid
from dbn.kernels.compiled.primitives.launch import Kernel, draw_key, next_task, threads_for
from dbn.kernels.compiled.primitives.vector import (
    FLOATS,
    I32,
    I64,
    INTS,
    WIDTH,
    Floats,
    Vector,
    fma,
    inlined,
    instruction,
    load_some,
    shuffle,
    splat,
    store_some,
    vector,
    where,
)

_COUNTERS = WIDTH // 4
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)

_TASK = 64 * WIDTH


@instruction(vector, *[types.int64] * 5)
def philox(builder: Any, key: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The random bits of the 16 counters (first + i, second, third, fourth).

    Lanes 2i and 2i + 1 hold the first two words of counter i, and lanes 32 + 2i and 33 + 2i the other two.
    """

    def wide(value: Any) -> Any:
        return splat(builder, I64(value) if isinstance(value, int) else value, _COUNTERS)

    def low(words: Any) -> Any:
        return builder.and_(words, wide(0xFFFFFFFF))

    # Words sit in 64-bit lanes, whose upper halves the multiplications ignore.
    words = [wide(word) for word in (first, second, third, fourth)]
    words[0] = builder.add(words[0], ir.VectorType(I64, _COUNTERS)(list(range(_COUNTERS))))
    keys = [key, builder.lshr(key, I64(32))]
    for _ in range(10):
        left, right = (builder.mul(low(words[2 * i]), wide(_MULTIPLIERS[i])) for i in range(2))
        mixed = [
            builder.xor(builder.lshr(product, wide(32)), builder.xor(words[2 * i + 1], wide(keys[i])))
            for i, product in enumerate((right, left))
        ]
        words = [mixed[0], right, mixed[1], left]
        keys = [builder.add(part, I64(step)) for part, step in zip(keys, _KEY_STEPS, strict=True)]
    pairs = [builder.or_(low(words[i]), builder.shl(words[i + 1], wide(32))) for i in (0, 2)]
    return builder.bitcast(shuffle(builder, pairs[0], pairs[1], range(2 * _COUNTERS)), FLOATS)


@instruction(vector, vector)
def _top_31_bits(builder: Any, bits: Any) -> Any:
    return builder.sitofp(builder.lshr(builder.bitcast(bits, INTS), splat(builder, I32(1))), FLOATS)


@inlined
def uniform(key: int, column: int, row: int, step: int, stream: int) -> Vector:
    """Noise strictly between 0 and 1 for the tile that starts at `column`."""
    # The scale is just under 2⁻³¹, because the largest integers round up to 2³¹.
    return fma(_top_31_bits(philox(key, column >> 2, row, step, stream)), 2.0**-31 - 2.0**-55, 2.0**-32)


class _Draws(NamedTuple):
    field: Floats
    states: Floats
    size: int
    key: int


def _draw(launch: Any) -> None:
    job = launch[0]
    task = next_task(launch)
    while task * _TASK < job.size:
        first = task * _TASK
        for start in range(first, min(first + _TASK, job.size), WIDTH):
            noise = uniform(job.key, start - first, task, 0, 0)
            bits = noise * reciprocal_sigmoid(load_some(job.field, start, job.size - start)) < 1.0
            store_some(job.states, start, job.size - start, where(bits, 1.0, 0.0))
        task = next_task(launch)


_draw_kernel = Kernel(_Draws, _draw)


def draw(field: int, states: int, size: int, generator: Generator | None) -> None:
    """`bernoulli` on addresses."""
    _draw_kernel(threads_for(size // 2), (field, states, size, draw_key(generator)))


def bernoulli(field: Tensor, generator: Generator | None) -> Tensor:
    field = field.contiguous()
    states = torch.empty_like(field)
    draw(field.data_ptr(), states.data_ptr(), field.numel(), generator)
    return states
