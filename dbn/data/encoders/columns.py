"""Chooses how one column of a table is encoded."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import (
    GAPS,
    distinct,
    folded,
    holds_numbers,
    is_date,
    listed,
    looks_numeric,
    spelling,
    to_numbers,
)
from dbn.data.encoders.identifiers import DATES, IDENTIFIER
from dbn.data.encoders.ranges import TOLERANCE, Extent
from dbn.errors import DBNError

MAX_LEVELS = 50
LARGEST_WHOLE = 2**53
_STRONG_SKEW = 2.0
_HEAVY_TAILS = 20.0
_FAMILIES = {"real": "gaussian", "skewed": "gaussian", "binary": "bernoulli", "probability": "bernoulli"}
_WITH_UNIT = re.compile(r"[+-]?[0-9][0-9.,]*(\s[^0-9]{1,12}|[^0-9A-Z\s][^0-9]{0,8})")
_POSTCODE = re.compile(r"[0-9]{5,}")
_ADVICE = ", or set this column to categorical or ignore under data.columns"


@dataclass
class Column:
    """A number x is encoded as (bend(x) - offset) / scale; a word by its place among `levels`."""

    name: str | int
    kind: str
    """ignore, constant, real, skewed, binary, probability, categorical, or a family of units."""
    offset: float = 0.0
    scale: float = 1.0
    bend: list[float] | None = None
    """The centre and width of the transform asinh((x - centre) / width)."""
    levels: list[Any] = field(default_factory=list)
    pooled: list[Any] = field(default_factory=list)
    """Rare values that share the last level."""
    by_level: bool = False
    """Whether cells are looked up in `levels`, not read as numbers."""
    nonnegative: bool = False
    demanded: bool = False
    trials: int = 0
    reason: str = ""
    """Why the column is left out."""
    whole: bool = False
    """Whether training saw whole numbers only, so that draws are rounded."""

    @property
    def family(self) -> str | None:
        return None if self.kind in ("ignore", "constant") else _FAMILIES.get(self.kind, self.kind)

    @property
    def size(self) -> int:
        return len(self.levels) if self.kind == "categorical" else int(self.family is not None)

    @property
    def has_codes(self) -> bool:
        return self.by_level or self.kind == "binary"

    def is_unseen(self, numbers: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Which cells hold a code that training never saw. A fraction between two codes is their blend."""
        if self.by_level:
            return np.isnan(numbers) & ~gaps
        distance = np.abs((numbers - self.offset) / self.scale - 0.5) - 0.5
        return (distance > TOLERANCE) | ((distance < -TOLERANCE) & (numbers % 1 == 0))

    def unit_names(self) -> list[str]:
        if self.kind == "categorical":
            shown = [*self.levels[:-1], "(other)"] if self.pooled else self.levels
            return [f"{self.name}={level}" for level in shown]
        return [f"{self.name}={self.levels[1]}" if self.by_level else str(self.name)]

    def detail(self) -> str:
        if self.kind == "ignore":
            return f"left out: {self.reason}"
        if self.kind == "constant":
            return f"left out: always {self.levels[0]!r}"
        if self.levels:
            return listed(self.levels, 5) + (
                f"; {len(self.pooled)} rare values pooled" if self.pooled else ""
            )
        if self.bend:
            return f"asinh((x - {self.bend[0]:.4g}) / {self.bend[1]:.4g}), standardised"
        if self.offset or self.scale != 1:
            return f"less {self.offset:.4g}, divided by {self.scale:.4g}"
        return "as given"


def gap_words(gaps: list[str] | None) -> frozenset[str]:
    """The words that are gaps, once those that data.gaps lists have been emptied."""
    return GAPS if gaps is None else frozenset({""})


def fit_column(
    name: str | int, cells: pd.Series, wanted: str, gaps: frozenset[str], notices: list[str]
) -> Column:
    """`wanted` is auto, a kind or a family of units."""
    if wanted == "ignore":
        return Column(name, "ignore", reason="set to ignore")
    if wanted == "auto" and (cells.dtype.kind in "mM" or isinstance(cells.dtype, pd.PeriodDtype)):
        return Column(name, "ignore", reason=DATES)
    are_words = wanted in ("auto", "binary", "bernoulli") and not holds_numbers(cells)
    are_codes = cells.dtype.kind not in "iuf" and (
        wanted == "binary" or (wanted == "auto" and _are_codes(cells))
    )
    if wanted == "categorical" or are_words or are_codes:
        counts = _count_levels(name, cells, gaps, notices, exact=wanted == "categorical")
        return _fit_levels(name, counts, wanted, notices)
    values = to_numbers(cells, _ADVICE)
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return Column(name, "ignore", reason="empty")
    column = _fit_numbers(name, values, wanted, as_integers=cells.dtype.kind in "iu")
    column.whole = bool(((values % 1 == 0) & (np.abs(values) < LARGEST_WHOLE)).all())
    return column


def _are_codes(cells: pd.Series) -> bool:
    """Digits of one length with leading zeros, such as postcodes, are no quantities."""
    texts = [text for text in map(spelling, distinct(cells)[1]) if text not in GAPS]
    is_padded = len(set(map(len, texts))) == 1 and any(text.startswith("0") for text in texts)
    return is_padded and all(map(_POSTCODE.fullmatch, texts))


def _refuse_units(name: str | int, levels: list[Any]) -> None:
    matches = [_WITH_UNIT.fullmatch(spelling(level)) for level in levels]
    units = Counter(match[1].strip() for match in matches if match)
    if len(levels) > 10 and max(units.values(), default=0) >= 0.9 * len(levels):
        raise DBNError(
            f"Column {name!r} holds numbers with a unit, such as {listed(levels[:2])}. "
            f"Write the numbers alone{_ADVICE}."
        )


def _fit_numbers(name: str | int, values: np.ndarray, wanted: str, *, as_integers: bool) -> Column:
    unique, counts = np.unique(values, return_counts=True)
    low, high = float(unique[0]), float(unique[-1])
    if max(-low, high) > 1e100:
        raise DBNError(f"Column {name!r} has values from {low:g} to {high:g}, which is too large.")
    typed = int if as_integers else float
    if wanted in ("bernoulli", "probability"):
        Extent().add(unique).require("bernoulli", f"Column {name!r}")
        levels = [typed(0), typed(1)] if set(unique) <= {0, 1} else []
        return Column(name, "probability", levels=levels, demanded=wanted == "bernoulli")
    if wanted not in ("auto", "binary", "real", "skewed", "gaussian"):
        Extent().add(unique).require(wanted, f"Column {name!r}")
        column = Column(name, wanted, demanded=True, trials=max(1, int(high)) if wanted == "binomial" else 0)
        if wanted == "relu" and high > 0:
            column.scale = float(np.sqrt(np.mean(values[values > 0] ** 2)))
        if wanted == "spin" and set(unique) == {0, 1}:
            column.offset = column.scale = 0.5
        return column
    if len(unique) == 1:
        return Column(name, "constant", levels=[typed(low)])
    if wanted == "binary" and len(unique) > 2:
        raise DBNError(f"Column {name!r} is set to binary, but has {len(unique)} values: {listed(unique)}.")
    if wanted in ("auto", "binary") and len(unique) == 2:
        return Column(name, "binary", low, high - low, levels=[typed(low), typed(high)])
    mostly_one_value = counts.max() > 0.5 * len(values)
    bend = None
    if wanted == "skewed" or (wanted == "auto" and _is_lopsided(values)):
        bend = _choose_bend(values, mostly_one_value)
        values = np.arcsinh((values - bend[0]) / bend[1])
    mean, scale = float(values.mean()), float(np.ptp(values) * (values / np.ptp(values)).std())
    if mostly_one_value:
        # The deviation of a nearly constant column is tiny, and would blow up its rare other values.
        scale = max(scale, float(np.abs(values - mean).max()) / 3)
    return Column(name, "skewed" if bend else "real", mean, scale, bend, nonnegative=low >= 0)


def _skew_and_tails(values: np.ndarray) -> tuple[float, float]:
    centred = (values - values.mean()) / np.ptp(values)
    scores = centred / centred.std()
    squares = scores * scores
    return float((squares * scores).mean()), float((squares * squares).mean() - 3)


def _is_lopsided(values: np.ndarray) -> bool:
    skew, tails = _skew_and_tails(values)
    return abs(skew) > _STRONG_SKEW or tails > _HEAVY_TAILS


def _choose_bend(values: np.ndarray, mostly_one_value: bool) -> list[float]:
    """The asinh that brings skew and tails closest to normal. Unlike a logarithm it takes any new value."""
    edge = values.min() if _skew_and_tails(values)[0] > 0 else values.max()
    candidates = []
    for centre in (np.median(values),) if mostly_one_value else (edge, np.median(values)):
        typical = np.median(np.abs(values[values != centre] - centre))
        factors = (1,) if mostly_one_value else (4, 2, 1, 0.5, 0.25, 0.1)
        candidates += [[float(centre), float(typical * factor)] for factor in factors]

    def distance(bend: list[float]) -> float:
        skew, tails = _skew_and_tails(np.arcsinh((values - bend[0]) / bend[1]))
        return skew**2 + tails**2 / 4

    return min(candidates, key=distance)


def _fit_levels(name: str | int, counts: Counter[Any], wanted: str, notices: list[str]) -> Column:
    rows, ranked = counts.total(), [level for level, _ in counts.most_common()]
    if not counts:
        return Column(name, "ignore", reason="empty")
    if len(counts) == 1:
        return Column(name, "constant", levels=ranked, by_level=True)
    if wanted != "categorical" and len(counts) == 2:
        return Column(name, "binary", levels=_ordered(ranked), by_level=True)
    if wanted in ("binary", "bernoulli"):
        raise DBNError(f"Column {name!r} should be binary, but has {len(counts)} values: {listed(ranked)}.")
    if wanted == "auto":
        _refuse_units(name, ranked)
        if len(counts) > 10 and all(is_date(spelling(level)) for level in ranked):
            return Column(name, "ignore", reason=DATES)
        if len(counts) == rows >= 10 or len(counts) > max(20, rows / 2):
            return Column(name, "ignore", reason=IDENTIFIER)
        words = [level for level in ranked if not looks_numeric(spelling(level))]
        if 0 < len(words) <= len(ranked) / 2:
            notices.append(f"Column {name!r} mixes numbers with {listed(words)}, and is read as categories.")
    # A level that is seen once or twice teaches nothing, unless the whole table is that small.
    floor = 3 if wanted == "auto" and len(counts) > 10 and rows >= 100 else 1
    kept = [level for level in ranked if counts[level] >= floor]
    if len(kept) >= len(ranked) - 1 and len(ranked) <= MAX_LEVELS:
        return Column(name, "categorical", levels=_ordered(ranked), by_level=True)
    count = min(max(1, len(kept)), MAX_LEVELS - 1)
    levels, pooled = _ordered(ranked[:count]), ranked[count:]
    notices.append(f"Column {name!r} has {len(ranked):,} values; the {len(pooled):,} rarest share one unit.")
    return Column(name, "categorical", levels=[*levels, pooled[0]], pooled=pooled, by_level=True)


def _count_levels(
    name: str | int, cells: pd.Series, gaps: frozenset[str], notices: list[str], *, exact: bool
) -> Counter[Any]:
    """How often each value occurs. Spellings of one word count under the commonest of them."""
    codes, values = distinct(cells)
    frequencies = np.bincount(codes[codes >= 0], minlength=len(values)).tolist()
    counts: Counter[Any] = Counter()
    leaders: dict[str, Any] = {}
    merged = []
    for value, count in sorted(zip(values, frequencies, strict=True), key=lambda p: (-p[1], str(p[0]))):
        if spelling(value) not in gaps:
            value = value.strip() if isinstance(value, str) else value
            leader = leaders.setdefault(spelling(value) if exact else folded(value), value)
            counts[leader] += count
            if leader != value:
                merged.append(f"{value!r} as {leader!r}")
    if merged:
        notices.append(
            f"Column {name!r} reads {', '.join(merged[:3])}. Set it to categorical under data.columns to "
            "keep such spellings apart."
        )
    return counts


def _ordered(levels: list[Any]) -> list[Any]:
    return sorted(levels, key=lambda x: (1, 0, x.casefold(), x) if isinstance(x, str) else (0, x, "", ""))
