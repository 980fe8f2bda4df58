"""Exponentials, logarithms and normal quantiles of vectors, to float32's accuracy."""

import math
from typing import Any

from numba import types

from dbn.kernels.compiled.primitives.vector import (
    FLOATS,
    I32,
    INTS,
    Vector,
    clip,
    fma,
    inlined,
    instruction,
    low_bits_as_exponent,
    polynomial,
    splat,
    sqrt,
    vector,
    where,
)

_FIELD_LIMIT = 60.0
"""Past this a draw is certain, and a probability still far from the denormal numbers."""
_ROUNDER = 1.5 * 2**23 + 127
"""Adding this leaves the nearest integer, plus the bias of a float's exponent, in the lowest bits."""
_LOG_2 = math.log(2)
_LOG_2_HEAD = 355 / 512
_EXP_SERIES = tuple((-1) ** k / math.factorial(k) for k in range(8))
_ROOT_HALF = 0x3F3504F3
"""The bits of √½."""
_LOG_SERIES = tuple(2 / (2 * k + 1) for k in range(5))
# The inverse error function in single precision (Giles 2011).
_CENTRE = (1.50140941, 0.246640727, -4.17768164e-3, -1.25372503e-3, 2.1858087e-4, -4.39150654e-6,
           -3.5233877e-6, 3.43273939e-7, 2.81022636e-8)  # fmt: skip
_TAIL = (2.83297682, 1.00167406, 9.43887047e-3, -7.6224613e-3, 5.73950773e-3, -3.67342844e-3,
         1.34934322e-3, 1.00950558e-4, -2.00214257e-4)  # fmt: skip


@inlined
def _decay_parts(x: Vector) -> tuple[Vector, Vector]:
    """Two factors of exp(−x)."""
    x = clip(x, -_FIELD_LIMIT, _FIELD_LIMIT)
    rounded = fma(x, -1 / _LOG_2, _ROUNDER)
    exponent = rounded - _ROUNDER
    rest = fma(exponent, _LOG_2 - _LOG_2_HEAD, fma(exponent, _LOG_2_HEAD, x))
    return polynomial(rest, _EXP_SERIES), low_bits_as_exponent(rounded)


@inlined
def exp_of_minus(x: Vector) -> Vector:
    fraction, power = _decay_parts(x)
    return fraction * power


@inlined
def reciprocal_sigmoid(field: Vector) -> Vector:
    """1 / sigmoid(field), which is 1 + exp(−field)."""
    fraction, power = _decay_parts(field)
    return fma(fraction, power, 1.0)


@instruction(vector, vector, types.boolean)
def _split(builder: Any, x: Any, wants_exponent: Any) -> Any:
    """One part of a positive x = fraction · 2^exponent, where the fraction is between √½ and √2."""
    bits, places = builder.bitcast(x, INTS), splat(builder, I32(23))
    exponent = builder.ashr(builder.sub(bits, splat(builder, I32(_ROOT_HALF))), places)
    fraction = builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), FLOATS)
    return builder.select(wants_exponent, builder.sitofp(exponent, FLOATS), fraction)


@inlined
def minus_log(x: Vector) -> Vector:
    fraction = _split(x, False)
    ratio = (1.0 - fraction) / (1.0 + fraction)
    return fma(_split(x, True), -math.log(2), ratio * polynomial(ratio * ratio, _LOG_SERIES))


@inlined
def normal(noise: Vector) -> Vector:
    """The standard normal quantiles of uniform noise, whose tails are cut off equally."""
    depth = minus_log(clip(noise * (1.0 - noise) * 4.0, 2.0**-23, 1.0))
    ratio = where(depth < 5.0, polynomial(depth - 2.5, _CENTRE), polynomial(sqrt(depth) - 3.0, _TAIL))
    return ratio * fma(noise, 2 * math.sqrt(2), -math.sqrt(2))
