"""The encoder that gives each column its own units and scaling."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.cells import Lookup, cell_name, distinct, listed, spelling, to_numbers, with_gaps
from dbn.data.dataset import as_inputs, default_names, dense_chunks, dense_rows, is_lazy
from dbn.data.encoders.base import Encoder, description, gap_error, lazy_rows, like, warn_clipped
from dbn.data.encoders.columns import LARGEST_WHOLE, Column, gap_words
from dbn.data.encoders.layout import Layout
from dbn.data.encoders.ranges import LARGEST, TOLERANCE, Extent, far_outside, refuse_other_scale
from dbn.data.rows import Rows, take_rows
from dbn.data.series.windows import series_name
from dbn.errors import DBNError, warn

_MAX_DESCRIBED_COLUMNS = 200
_FAR_DEVIATIONS = 5
_FEW_ROWS = 32
_CACHED_VALUES = 2**16


@dataclass
class _Warnings:
    """What was odd about new rows, gathered over all chunks so that each warning is given once."""

    clipped: dict[str, None] = field(default_factory=dict)
    far: dict[str, None] = field(default_factory=dict)
    unseen: dict[str | int, dict[Any, None]] = field(default_factory=dict)

    def give(self) -> None:
        if self.clipped:
            warn_clipped(f" in {listed(self.clipped)}")
        if self.far:
            warn(
                f"Most values of {listed(self.far)} lie over {_FAR_DEVIATIONS} deviations from the training "
                "mean. Check that these rows are in the units of the training rows."
            )
        for name, values in self.unseen.items():
            warn(
                f"Column {name!r} has values unseen in training: {listed(values)}. They lower a row's score, "
                "and otherwise count as gaps."
            )


@dataclass(eq=False)
class TableEncoder(Encoder):
    """Encodes tables, whose columns are matched by name, and matrices, whose columns are matched by place.

    Between the two forms lie *cells*: a float64 for each of the `used` columns, which is a number in its own
    units, the code of a level, or NaN.
    """

    stored_as = "table"
    columns: list[Column]
    is_table: bool

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.columns)

    @property
    def used(self) -> list[Column]:
        return self._layout.columns

    @property
    def column_names(self) -> list[str | int]:
        return [column.name for column in self.columns]

    @property
    def width(self) -> int:
        return len({series_name(str(column.name)) for column in self.columns})

    @property
    def units(self) -> list[dict[str, Any]]:
        blocks = []
        for family, group in groupby(self._layout.columns, key=lambda column: column.family):
            sizes = [column.size for column in group]
            block: dict[str, Any] = {"units": family, "size": sum(sizes)}
            if family == "categorical":
                block["categories"] = sizes
            if family == "binomial":
                block["trials"] = self._layout.trials
            blocks.append(block)
        return blocks

    @property
    def names(self) -> list[str]:
        return [name for column in self._layout.columns for name in column.unit_names()]

    @property
    def spans(self) -> dict[str, slice]:
        pairs = zip(self._layout.columns, self._layout.starts.tolist(), strict=False)
        return {str(column.name): slice(start, start + column.size) for column, start in pairs}

    def encode(self, inputs: Any) -> Rows:
        inputs, layout, warnings, has_gaps = as_inputs(inputs), self._layout, _Warnings(), False
        for table in self._tables(inputs):
            numbers = self._numbers(table, warnings)
            if not self._is_usual(numbers):
                self._check(numbers, table.index, warnings)
            has_gaps |= bool(np.isnan(numbers).any())
        warnings.give()
        if not is_lazy(inputs):
            units = torch.from_numpy(np.concatenate([*map(layout.encoded, _blocks(numbers))]))
            return Rows(len(units), units.shape[1], partial(take_rows, units), has_gaps)

        def take(indices: np.ndarray) -> np.ndarray:
            rows = dense_rows(inputs, indices)
            if layout.has_levels or self.gaps or rows.dtype.kind not in "biuf":
                return layout.encoded(self._numbers(self._as_table(rows), _Warnings()))
            return layout.encoded(rows[:, layout.positions].astype(np.float64))

        return lazy_rows(inputs.shape[0], self.size, take, has_gaps)

    def unseen(self, inputs: Any) -> list[tuple[slice, np.ndarray]]:
        coded = {position: column for position, column in enumerate(self.columns) if column.has_codes}
        found: dict[int, list[np.ndarray]] = {}
        for table in self._tables(as_inputs(inputs)) if coded else ():
            read = self._read(table, _Warnings())
            for position in filter(read.__contains__, coded):
                found.setdefault(position, []).append(coded[position].is_unseen(*read[position]))
        spans = self.spans
        return [(spans.get(str(coded[k].name), slice(0, 0)), np.concatenate(found[k])) for k in found]

    def _check_width(self, inputs: Any) -> None:
        width = int(np.prod(inputs.shape[1:]))
        if width != len(self.columns):
            names = f" ({listed(column.name for column in self.columns)})" if self.is_table else ""
            raise DBNError(f"The model takes rows with {len(self.columns)} columns{names}, but got {width}.")

    def _as_table(self, inputs: Any, start: int = 0) -> pd.DataFrame:
        if isinstance(inputs, pd.DataFrame):
            return inputs
        self._check_width(inputs)
        rows = dense_rows(inputs, slice(None))
        return pd.DataFrame(rows, pd.RangeIndex(start, start + len(rows)), self.column_names)

    def _tables(self, inputs: Any) -> Iterator[pd.DataFrame]:
        """Rows in memory as one table, and others a chunk at a time."""
        for start, chunk in dense_chunks(inputs) if is_lazy(inputs) else [(0, inputs)]:
            yield self._as_table(chunk, start)

    def _locate(self, table: pd.DataFrame) -> list[int]:
        """Where each fitted column is in `table`; -1 for an absent one that has no units."""
        given = list(table.columns)
        lookup = Lookup.of(given)
        found = [lookup.find(column.name) for column in self.columns]
        absent = [self.columns[position].name for position in self._layout.positions if found[position] < 0]
        if not absent:
            repeated = set(table.columns[table.columns.duplicated()]) & {given[place] for place in found}
            if repeated:
                raise DBNError(f"The data has more than one column named {listed(repeated)}. Rename them.")
            return found
        nameless = given in (default_names(len(given)), list(range(len(given))))
        if not self.is_table or (nameless and len(given) == len(self.columns)):
            self._check_width(table)
            return list(range(len(given)))
        raise DBNError(
            f"The data lacks the column{'s' * (len(absent) > 1)} {listed(absent)}, which the model was "
            f"trained on. Its columns are {listed(given)}."
        )

    def _read(self, table: pd.DataFrame, warnings: _Warnings) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By position, each column's numbers or codes, and its gaps. An unseen level is NaN, but no gap."""
        table, words, read = with_gaps(table, self.gaps), gap_words(self.gaps), {}
        for position, (column, place) in enumerate(zip(self.columns, self._locate(table), strict=True)):
            if place < 0 or column.kind == "ignore":
                continue
            cells = table.iloc[:, place]
            if column.by_level or column.kind == "constant":
                numbers, gaps = _codes(column, cells, words, warnings)
            else:
                gaps = np.isnan(numbers := to_numbers(cells))
            if column.family and not self.allow_gaps and gaps.any():
                raise gap_error(cell_name(cells, int(gaps.argmax())))
            read[position] = numbers, gaps
        return read

    def _plain_numbers(self, table: pd.DataFrame) -> np.ndarray | None:
        """For a few rows, pandas takes far longer to hand out the columns than Python to read the cells."""
        places = {name: place for place, name in enumerate(table.columns.tolist())}
        has_names = len(places) == table.shape[1] and all(column.name in places for column in self.used)
        # Another word in a constant column needs a warning.
        if not has_names or self.gaps is not None or any(c.by_level and not c.size for c in self.columns):
            return None
        rows = [table.iloc[0].tolist()] if len(table) == 1 else table.to_numpy(object).tolist()
        return self._layout.plain_numbers(rows, [places[column.name] for column in self.used])

    def _numbers(self, table: pd.DataFrame, warnings: _Warnings) -> np.ndarray:
        """The used columns in encoded order: numbers as they are, levels as their codes, gaps as NaN."""
        if 0 < len(table) <= _FEW_ROWS and (numbers := self._plain_numbers(table)) is not None:
            return numbers
        read = self._read(table, warnings)
        return np.array([read[position][0] for position in self._layout.positions], dtype=np.float64).T

    def _is_usual(self, numbers: np.ndarray) -> bool:
        """Whether `_check` would have nothing to say."""
        layout = self._layout
        if any(column.demanded for column in layout.columns) or not len(numbers):
            return False
        # Every scaling rises, so a column's ends stand for all of it.
        ends = numbers if len(numbers) == 1 else np.stack([np.fmin.reduce(numbers), np.fmax.reduce(numbers)])
        scaled = layout.scaled(ends)
        if not ((scaled >= layout.low) & (scaled <= layout.high) & (np.abs(scaled) <= LARGEST)).all():
            return False
        if (np.abs(scaled) <= _FAR_DEVIATIONS).all():
            return True
        near = sum((np.abs(layout.scaled(part)) <= _FAR_DEVIATIONS).sum(axis=0) for part in _blocks(numbers))
        return bool(2 * np.min(near) >= len(numbers))

    def _check(self, numbers: np.ndarray, index: pd.Index, warnings: _Warnings) -> None:
        layout = self._layout
        scaled = layout.scaled(numbers)
        for row, place in np.argwhere(np.abs(scaled) > LARGEST)[:1]:
            cells = pd.Series(numbers[:, place], index, name=layout.columns[place].name)
            raise DBNError(f"{cell_name(cells, row)} holds {cells.iloc[row]:g}, which is too large.")
        outside = ((scaled < layout.low - TOLERANCE) | (scaled > layout.high + TOLERANCE)).any(axis=0)
        for place, column in enumerate(layout.columns):
            if column.demanded:
                Extent().add(numbers[:, place]).require(str(column.family), f"Column {column.name!r}")
        warnings.clipped |= {str(layout.columns[place].name): None for place in np.flatnonzero(outside)}
        far = 2 * (np.abs(scaled) > _FAR_DEVIATIONS).sum(axis=0) > (~np.isnan(scaled)).sum(axis=0)
        for place in np.flatnonzero(far):
            if layout.columns[place].family == "gaussian":
                warnings.far[str(layout.columns[place].name)] = None
        shares = [place for place, column in enumerate(layout.columns) if column.kind == "probability"]
        if outside[shares].any():
            worst = shares[int(np.nan_to_num(np.abs(scaled[:, shares] - 0.5)).max(axis=0).argmax())]
            subject, extent = f"Column {layout.columns[worst].name!r}", Extent().add(numbers[:, worst])
            refuse_other_scale(
                *far_outside(scaled[:, shares]), subject, extent, f"0..{layout.scale[worst]:g}"
            )

    def exact_cells(self, inputs: Any) -> np.ndarray:
        layout, cells = self._layout, self._numbers(self._as_table(as_inputs(inputs)), _Warnings())
        cells[:, layout.binary] = layout.scaled(cells)[:, layout.binary].clip(0, 1).round()
        return cells

    def cells(self, encoded: Tensor) -> np.ndarray:
        return self._layout.cells(self._as_numbers(encoded))

    def decode(self, encoded: Tensor, *, drawn: bool = False) -> Any:
        return self.decode_cells(self.cells(encoded), drawn=drawn)

    def decode_cells(self, cells: np.ndarray, *, drawn: bool) -> Any:
        table = self._decoded(cells, drawn)
        if self.is_table:
            return table
        rows = table.reindex(columns=self.column_names).to_numpy(copy=True)
        return rows.astype(float) if rows.dtype.kind == "i" else rows

    def _decoded(self, values: np.ndarray, drawn: bool) -> pd.DataFrame:
        """Columns that were left out for any reason but being constant have no values to give back."""
        decoded = {
            c.name: pd.Series(c.levels).iloc[[0] * len(values)] for c in self.columns if c.kind == "constant"
        }
        for column, own in zip(self.used, values.T, strict=True):
            if column.by_level or (column.levels and self.is_table):
                codes = np.nan_to_num(own) if column.kind == "categorical" else own > 0.5
                cells = pd.Series(column.levels).iloc[codes.astype(int)]
                decoded[column.name] = cells.mask(np.isnan(own)) if np.isnan(own).any() else cells
            else:
                own = own * column.scale + column.offset if column.kind == "binary" else own
                cells = pd.Series(own.clip(0 if column.nonnegative else -np.inf))
                is_whole = drawn and column.whole and (cells.abs() < LARGEST_WHOLE).all()
                decoded[column.name] = cells.round().astype(np.int64) if is_whole else cells
        names = [column.name for column in self.columns if column.name in decoded]
        return pd.DataFrame({name: decoded[name].reset_index(drop=True) for name in names})

    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> Any:
        return self.fill_cells(inputs, self.cells(encoded), drawn=drawn)

    def fill_cells(self, inputs: Any, values: np.ndarray, *, drawn: bool) -> Any:
        table, guesses = self._as_table(as_inputs(inputs)).copy(), self._decoded(values, drawn)
        places = self._locate(table)
        for position, (_, gaps) in self._read(table, _Warnings()).items():
            if gaps.any():
                cells, name = table.iloc[:, places[position]], self.columns[position].name
                table.isetitem(places[position], _filled(cells, gaps, guesses[name]))
        if isinstance(inputs, pd.DataFrame | pd.Series):
            return table if inputs.ndim == 2 else table.iloc[:, 0].rename(inputs.name)
        filled = table.to_numpy(copy=True)
        return type(inputs)(filled) if hasattr(inputs, "tocsr") else like(inputs, filled)

    def log_jacobian(self, inputs: Any) -> np.ndarray:
        layout, totals = self._layout, []
        for table in self._tables(as_inputs(inputs)):
            numbers = self._numbers(table, _Warnings())[:, : layout.scalars]
            slopes = np.tile(-np.log(layout.scale), (len(numbers), 1))
            slopes[:, layout.bent] -= np.log(np.hypot(numbers[:, layout.bent] - layout.centre, layout.width))
            totals.append(np.where(~np.isnan(numbers) & layout.is_real, slopes, 0).sum(axis=1))
        return np.concatenate(totals)

    def describe(self) -> pd.DataFrame:
        rows = description([(str(c.name), c.kind, c.family or "", c.detail()) for c in self.columns])
        if len(rows) <= _MAX_DESCRIBED_COLUMNS:
            return rows
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in rows["kind"].value_counts().items())
        families = ", ".join(block["units"] for block in self.units)
        return description([(f"{len(rows):,} columns", "table", families, kinds)])


def _blocks(numbers: np.ndarray) -> list[np.ndarray]:
    """Parts of the rows that stay in the cache through several passes."""
    size = max(1, _CACHED_VALUES // numbers.shape[1])
    return [numbers[start : start + size] for start in range(0, max(1, len(numbers)), size)]


def _codes(
    column: Column, cells: pd.Series, gaps: frozenset[str], warnings: _Warnings
) -> tuple[np.ndarray, np.ndarray]:
    pairs = [(level, code) for code, level in enumerate(column.levels)]
    lookup = Lookup(pairs + [(level, len(pairs) - 1) for level in column.pooled])
    codes, values = distinct(cells)
    is_gap = [spelling(value) in gaps for value in values]
    found = [-1 if gap else lookup.find(value) for value, gap in zip(values, is_gap, strict=True)]
    for value, code, gap in zip(values, found, is_gap, strict=True):
        if code < 0 and not gap and column.by_level:
            warnings.unseen.setdefault(column.name, {})[value] = None
    places = np.array([*found, -1])[codes]
    return np.where(places < 0, np.nan, places), np.array([*is_gap, True])[codes]


def _filled(cells: pd.Series, gaps: np.ndarray, guesses: pd.Series) -> pd.Series:
    """The column with its gaps filled, of the same type if that can hold the new values."""
    values = cells.to_numpy(dtype=object, copy=True)
    new = guesses[gaps]
    if cells.dtype.kind in "iu" and new.dtype.kind == "f":
        new = new.round()
    values[gaps] = new.to_numpy(dtype=object)
    filled = pd.Series(values, index=cells.index, dtype=object)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        extra = [value for value in new.unique() if value not in cells.dtype.categories]
        return filled.astype(cells.cat.add_categories(extra).dtype)
    holds_them = cells.dtype.kind not in "iuf" or new.dtype.kind in "iuf"
    return filled.astype(cells.dtype) if holds_them else filled.infer_objects()
