"""Turns float32 rows into lines of text, with no call into Python for each number."""

from functools import cache

import numpy as np

_POWERS = range(-45, 39)
_PARTS = [("lead", "<u2"), ("high", "u4"), ("low", "u4"), ("power", "u4"), ("end", "u1")]
"""Such as `5.`, `1234`, `5672`, `e-01` and `,`."""


@cache
def _tables() -> tuple[np.ndarray, ...]:
    """Every four digits, and for each power of ten its text and the factor that makes nine digits whole."""
    fours, powers = [f"{digits:04}" for digits in range(10_000)], [f"e{power:+03}" for power in _POWERS]
    return *(np.array(texts, "S4").view("u4") for texts in (fours, powers)), 10.0 ** (8 - np.array(_POWERS))


def lines_of(values: np.ndarray, separator: str) -> bytes:
    """Of finite (rows, columns). Nine digits give back the same float32."""
    fours, powers, factors = _tables()
    sizes, is_negative = np.abs(values), values < 0
    # The nudge outweighs the logarithm's error, so that no number starts with 10.
    places = (np.log10(sizes + (sizes == 0)) + (3e-5 - _POWERS.start)).astype(np.intp)
    digits = (sizes * factors.take(places) + 0.5).astype(np.int32)
    high, lead, has_signs = digits // 10**4, digits // 10**8, bool(is_negative.any())
    cells = np.empty(values.shape, [("sign", "u1")] * has_signs + _PARTS)
    cells["lead"], cells["power"] = lead + int.from_bytes(b"0.", "little"), powers.take(places)
    cells["high"], cells["low"] = fours.take(high - lead * 10**4), fours.take(digits - high * 10**4)
    cells["end"], cells["end"][:, -1] = ord(separator), ord("\n")
    if not has_signs:
        return cells.tobytes()
    cells["sign"] = is_negative * ord("-")
    return cells.tobytes().replace(b"\0", b"")
