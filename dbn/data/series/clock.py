"""The step of a series, the times that follow from it, and the calendar."""

import datetime
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.series.dates import DAY, NUMBER, Times

_YEAR = 365.2425 * DAY
CYCLES = {"hour": DAY, "weekday": 7 * DAY, "season": _YEAR}
_MOST_HARMONICS = {"hour": 6, "weekday": 3, "season": 6}
_FEWEST_CYCLES = {"hour": 7, "weekday": 3, "season": 2.5}
_SECONDS = {"second": 1.0, "month": _YEAR / 12, "business day": 1.4 * DAY}
_FEWEST_BUSINESS_DAYS, _MOST_DAYS_OFF = 15, 4
JITTER = 0.25
"""The share of a step by which a time may be off."""


def _days(wall: np.ndarray) -> np.ndarray:
    return (wall // DAY).astype("datetime64[D]")


def _is_month_end(days: np.ndarray) -> np.ndarray:
    return (days + 1).astype("datetime64[M]") != days.astype("datetime64[M]")


def _keep_their_day(days: np.ndarray) -> bool:
    """Whether all lie about as far from the start of their month, or from its end."""
    months = days.astype("datetime64[M]")
    return min(np.ptp((days - (months + shift)).astype(int)) for shift in (0, 1)) <= _MOST_DAYS_OFF


def _usual_step(changes: np.ndarray) -> float:
    """The shortest that is common. Longer ones span missing steps."""
    changes = changes[changes > 0]
    if not len(changes):
        return 1.0
    short = np.quantile(changes, 0.1, method="lower")
    near = changes[changes <= (1 + 2 * JITTER) * short]
    # Rounded fractions, such as the months of a decimal year, have no one exact step.
    is_exact = (near == np.median(near)).mean() > 0.5 and not np.median(near) % 1
    return float(np.median(near) if is_exact else f"{near.mean():.6g}")


@dataclass
class Clock:
    """`step` is in the `unit`, which is second, month, business day or number."""

    form: str = NUMBER
    unit: str = NUMBER
    step: float = 1.0
    ends_months: bool = False
    cycles: list[str] = field(default_factory=list)
    """The parts of the calendar that the model is told."""
    last: float = 0.0
    """The time at which the training data ends."""

    @classmethod
    def of(cls, times: Times, order: np.ndarray, follows: np.ndarray) -> "Clock":
        """`follows` says which of the ordered rows, after the first, are in the series of the one before."""
        clock = cls(times.form, NUMBER if times.form == NUMBER else "second", last=float(times.wall.max()))

        def step() -> float:
            return _usual_step(np.diff(clock.ticks(times)[order])[follows])

        if clock.unit == "second":
            days, seconds = _days(times.wall), _usual_step(np.diff(times.wall[order])[follows])
            if seconds >= 28 * DAY and _keep_their_day(days):
                clock.unit, clock.ends_months = "month", bool(_is_month_end(days).all())
            elif (
                abs(seconds - DAY) < JITTER * DAY
                and np.is_busday(days).all()
                and len(days) >= _FEWEST_BUSINESS_DAYS
            ):
                clock.unit = "business day"
            else:
                clock.step = seconds
        clock.step = step()
        return clock

    @property
    def seconds(self) -> float:
        return self.step * _SECONDS.get(self.unit, np.nan)

    @property
    def period(self) -> int | None:
        """The steps in the shortest cycle of the calendar that has several."""
        return next(
            (round(cycle / self.seconds) for cycle in CYCLES.values() if cycle / self.seconds > 1.9), None
        )

    def __str__(self) -> str:
        if self.unit == "second":
            return str(datetime.timedelta(seconds=self.step)).removesuffix(", 0:00:00")
        return (
            f"{self.step:g}" if self.unit == NUMBER else f"{self.step:g} {self.unit}{'s' * (self.step != 1)}"
        )

    def ticks(self, times: Times) -> np.ndarray:
        """In the unit. Days follow the local clock, and shorter steps go on evenly when it is changed."""
        if self.unit == "month":
            return _days(times.wall).astype("datetime64[M]").astype(float)
        if self.unit == "business day":
            return np.busday_count(np.datetime64(0, "D"), _days(times.wall)).astype(float)
        return times.wall - times.offsets * (self.step < DAY)

    def after(self, wall: np.ndarray, count: np.ndarray) -> np.ndarray:
        """The local time so many steps later."""
        if self.unit not in ("month", "business day"):
            return wall + count * self.step
        days, count = _days(wall), np.rint(count * self.step).astype(int)
        if self.unit == "business day":
            later = np.busday_offset(days, count, roll="backward")
        else:
            months = days.astype("datetime64[M]")
            last = (months + count + 1).astype("datetime64[D]") - 1
            later = last if self.ends_months else np.minimum(last, months + count + (days - months))
        return np.where(count, later.astype(float) * DAY + wall % DAY, wall)

    def shown(self, wall: np.ndarray, offsets: Any = 0, zone: Any = None) -> Any:
        """As timestamps, or as numbers."""
        if self.unit == NUMBER:
            return wall.astype(np.int64) if not (wall % 1).any() else wall.round(9)
        if zone is not None and self.seconds < DAY:
            return self.shown(wall - offsets).tz_localize("UTC").tz_convert(zone)
        stamps = pd.DatetimeIndex(np.rint(wall * 1e6).astype("datetime64[us]"))
        is_local = zone is not None and zone is not datetime.UTC
        return stamps.tz_localize(zone, np.ones(len(wall), bool), "shift_forward") if is_local else stamps

    def _harmonics(self, cycle: str) -> int:
        return int(min(_MOST_HARMONICS[cycle], np.nan_to_num(CYCLES[cycle] / self.seconds / 2 + 0.01)))

    def seen_cycles(self, wall: np.ndarray) -> list[str]:
        """Those that are longer than the step, and that the data goes through a few times."""
        return [
            one
            for one, length in CYCLES.items()
            if self._harmonics(one) and np.ptp(wall) >= _FEWEST_CYCLES[one] * length
        ]

    def calendar(self, wall: np.ndarray) -> np.ndarray:
        """Sines and cosines, (steps, terms)."""
        if self.unit == "month":
            wall = _days(wall).astype("datetime64[M]").astype(float) * _YEAR / 12
        turns = [wall / CYCLES[one] * k for one in self.cycles for k in range(1, self._harmonics(one) + 1)]
        angles = 2 * np.pi * np.reshape(turns, (len(turns), len(wall))).T
        return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
