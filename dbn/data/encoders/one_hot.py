"""The encoder for rows of 0 and 1 in which runs of columns spell out categories."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.dataset import dense_chunks
from dbn.data.encoders.array import ArrayEncoder
from dbn.data.encoders.base import Encoder, description
from dbn.data.encoders.ranges import TOLERANCE
from dbn.data.rows import Rows
from dbn.errors import warn

# Rare columns miss each other by chance. Independent ones would have met this often in a run that counts.
_FEWEST_MEETINGS = 10
_MOST_COLUMNS = 5000


def with_one_hot_runs(encoder: Encoder, inputs: Any) -> Encoder:
    """`encoder` itself, unless it is that of a matrix of 0 and 1 without gaps, which has such runs."""
    is_plain = isinstance(encoder, ArrayEncoder) and (encoder.family, encoder.scale) == ("bernoulli", 1)
    if not is_plain or encoder.image_shape or (width := encoder.size) > _MOST_COLUMNS:
        return encoder
    meetings, count = np.zeros((width, width)), inputs.shape[0]
    for _, chunk in dense_chunks(inputs):
        if not np.isin(chunk, (0, 1)).all():
            return encoder
        meetings += (values := chunk.astype(np.float32)).T @ values
    ones, runs, start = meetings.diagonal(), [], 0
    while start < width:
        stop = start + 1
        while stop < width and not meetings[start:stop, stop].any():
            stop += 1
        own = ones[start:stop]
        is_run = (own.sum() ** 2 - own @ own) / (2 * count) >= _FEWEST_MEETINGS
        runs += [[start, stop]] * bool(is_run)
        start = stop if is_run else start + 1
    return OneHotEncoder(width, runs, 1 / (count * len(runs))) if runs else encoder


@dataclass(eq=False)
class OneHotEncoder(Encoder):
    """A run is a softmax group, with a last unit for "none of them". The other columns come first."""

    stored_as = "one-hot"
    column_count: int
    runs: list[list[int]]
    """The start and the stop of each, among the columns."""
    slip: float
    """The chance that a run holds any bits at all. With several on, it is a gap to the model."""

    @property
    def _plain(self) -> ArrayEncoder:
        return ArrayEncoder([self.width], "bernoulli", allow_gaps=self.allow_gaps, gaps=self.gaps)

    @cached_property
    def _free(self) -> list[int]:
        return sorted(set(range(self.width)).difference(*(range(*run) for run in self.runs)))

    @cached_property
    def _sources(self) -> list[int]:
        """The column of each unit, or −1 for one that says "none"."""
        return [*self._free, *(column for run in self.runs for column in (*range(*run), -1))]

    @cached_property
    def _places(self) -> np.ndarray:
        """The unit of each column."""
        return np.argsort(self._sources)[len(self.runs) :]

    @property
    def units(self) -> list[dict[str, Any]]:
        sizes = [stop - start + 1 for start, stop in self.runs]
        groups = {"units": "categorical", "size": sum(sizes), "categories": sizes}
        return [{"units": "bernoulli", "size": len(self._free)}, groups] if self._free else [groups]

    @property
    def width(self) -> int:
        return self.column_count

    @property
    def names(self) -> list[str]:
        names, nones = self._plain.names, iter(self._run_names)
        return [f"none of {next(nones)}" if column < 0 else names[column] for column in self._sources]

    @property
    def _run_names(self) -> list[str]:
        names = self._plain.names
        return [f"{names[start]} to {names[stop - 1]}" for start, stop in self.runs]

    @property
    def spans(self) -> dict[str, slice]:
        places = zip(self._plain.names, self._places.tolist(), strict=True)
        return {name: slice(place, place + 1) for name, place in places}

    def _grouped(self, values: Tensor) -> Tensor:
        parts = [values[:, self._free]]
        for start, stop in self.runs:
            run = values[:, start:stop]
            total = run.nansum(1, keepdim=True)
            is_gap = (total > 1 + TOLERANCE) | (run.isnan().any(1, keepdim=True) & (total < 1))
            parts.append(torch.cat([run.nan_to_num(), (1 - total).relu()], 1).masked_fill(is_gap, math.nan))
        return torch.cat(parts, 1)

    def encode(self, inputs: Any) -> Rows:
        plain = self._plain.encode(inputs)
        rows = plain.map(self._grouped, self.size).cached()
        has_gaps = any(chunk.isnan().any() for chunk in rows.chunks())
        if has_gaps and any(self._is_dropped(chunk) for chunk in plain.chunks()):
            warn("Some one-hot runs have several 1s, or only 0s and gaps. Each such run counts as missing.")
        return Rows(len(rows), self.size, rows.take, has_gaps)

    def _is_dropped(self, values: Tensor) -> bool:
        return bool((self._grouped(values)[:, self._places].isnan() & ~values.isnan()).any())

    def decode(self, encoded: Tensor, *, drawn: bool = False) -> np.ndarray:
        return self._as_numbers(encoded)[:, self._places]

    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> Any:
        return self._plain.fill(inputs, torch.from_numpy(self.decode(encoded)))

    def unseen(self, inputs: Any) -> list[tuple[slice, np.ndarray]]:
        """Several 1s in a run are a category that training never saw."""
        values, firsts = self._plain.encode(inputs).tensor().numpy(), self._places.tolist()
        return [
            (
                slice(firsts[start], firsts[start] + stop - start + 1),
                np.nansum(values[:, start:stop], 1) > 1 + TOLERANCE,
            )
            for start, stop in self.runs
        ]

    def log_jacobian(self, inputs: Any) -> np.ndarray:
        """The price of slips, with which no pattern of bits is impossible and all add up to at most 1."""
        total = np.zeros(inputs.shape[0])
        for (start, stop), (_, has_slipped) in zip(self.runs, self.unseen(inputs), strict=True):
            of_a_slip = math.log(self.slip) - (stop - start) * math.log(2)
            total += np.where(has_slipped, of_a_slip, math.log1p(-self.slip))
        return total

    def describe(self) -> pd.DataFrame:
        free = [(f"{len(self._free):,} columns", "array", "bernoulli", "as given")] * bool(self._free)
        runs = [(name, "one-hot", "categorical", "at most one is 1") for name in self._run_names]
        return description(free + runs)
