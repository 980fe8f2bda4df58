"""The encoder that gives each column its own units and scaling."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.cells import GAPS, Lookup, cell_name, distinct, listed, spelling, to_numbers
from dbn.data.dataset import as_inputs, default_names, dense_chunks, dense_rows, is_lazy
from dbn.data.encoders.base import Encoder, description, gap_error, lazy_rows, like, warn_clipped
from dbn.data.encoders.columns import LARGEST_WHOLE, Column
from dbn.data.encoders.ranges import (
    BOUNDS,
    DENSITIES,
    LARGEST,
    TOLERANCE,
    Extent,
    far_outside,
    refuse_other_scale,
)
from dbn.data.rows import Rows
from dbn.errors import DBNError, warn

_FAMILY_ORDER = ("gaussian", "relu", "bernoulli", "spin", "binomial", "multinomial", "categorical")
_MAX_DESCRIBED_COLUMNS = 200
_FAR_DEVIATIONS = 5


class _Layout:
    """The columns that have units, in encoded order, with their scalings as arrays."""

    def __init__(self, columns: list[Column]) -> None:
        used = [position for position, column in enumerate(columns) if column.family]
        self.positions = sorted(used, key=lambda position: _FAMILY_ORDER.index(str(columns[position].family)))
        self.columns = [columns[position] for position in self.positions]
        self.starts = np.cumsum([0] + [column.size for column in self.columns])
        self.has_levels = any(column.by_level for column in self.columns)
        # Categorical columns come last, so each of the others sits at its own unit.
        scalars = [column for column in self.columns if column.kind != "categorical"]
        self.scalars = len(scalars)
        self.trials = max(column.trials for column in self.columns)
        self.offset = np.array([column.offset for column in scalars])
        self.scale = np.array([column.scale for column in scalars])
        self.bent = np.flatnonzero([column.bend is not None for column in scalars])
        self.centre, self.width = (
            np.array([column.bend for column in scalars if column.bend]).reshape(-1, 2).T
        )
        bounds = [(0, self.trials) if column.trials else BOUNDS[str(column.family)] for column in scalars]
        self.low, self.high = np.array(bounds, dtype=float).reshape(-1, 2).T

    def scaled(self, numbers: np.ndarray) -> np.ndarray:
        values = numbers[:, : self.scalars].copy()
        values[:, self.bent] = np.arcsinh((values[:, self.bent] - self.centre) / self.width)
        return (values - self.offset) / self.scale

    def unscaled(self, encoded: np.ndarray) -> np.ndarray:
        values = encoded[:, : self.scalars] * self.scale + self.offset
        # sinh overflows a little above 700.
        values[:, self.bent] = np.sinh(np.clip(values[:, self.bent], -300, 300)) * self.width + self.centre
        return values

    def encoded(self, numbers: np.ndarray) -> np.ndarray:
        units = np.zeros((len(numbers), self.starts[-1]), dtype=np.float32)
        units[:, : self.scalars] = np.clip(self.scaled(numbers), self.low, self.high)
        for place in range(self.scalars, len(self.columns)):
            group, codes = units[:, self.starts[place] : self.starts[place + 1]], numbers[:, place, None]
            group[:] = np.where(np.isnan(codes), np.nan, codes == np.arange(group.shape[1]))
        return units


@dataclass(eq=False)
class TableEncoder(Encoder):
    """Encodes tables, whose columns are matched by name, and matrices, whose columns are matched by place."""

    columns: list[Column]
    is_table: bool
    allow_gaps: bool = True
    notices: list[str] = field(default_factory=list)

    @cached_property
    def _layout(self) -> _Layout:
        return _Layout(self.columns)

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
        inputs, layout = as_inputs(inputs), self._layout
        findings = _Findings()
        if not is_lazy(inputs):
            table = self._as_table(inputs)
            numbers = self._numbers(table, findings)
            self._check(numbers, table.index, findings)
            findings.report()
            return Rows.of(torch.from_numpy(layout.encoded(numbers)))
        self._check_width(inputs)
        for start, chunk in dense_chunks(inputs):
            index = pd.RangeIndex(start, start + len(chunk))
            self._check(self._numbers(self._as_table(chunk).set_axis(index), findings), index, findings)
        findings.report()

        def take(indices: np.ndarray) -> np.ndarray:
            rows = dense_rows(inputs, indices)
            if layout.has_levels or rows.dtype.kind not in "biuf":
                return layout.encoded(self._numbers(self._as_table(rows), _Findings()))
            return layout.encoded(rows[:, layout.positions].astype(np.float64))

        return lazy_rows(inputs.shape[0], self.size, take, findings.has_gaps)

    def unseen(self, inputs: Any) -> list[tuple[slice, np.ndarray]]:
        words = [column for column in self.columns if column.by_level]
        if not words:
            return []
        table, spans, found = self._as_table(as_inputs(inputs)), self.spans, []
        for column, position in zip(self.columns, self._locate(table), strict=True):
            if column.by_level and position >= 0:
                codes, gaps = _read(column, table.iloc[:, position], _Findings())
                found.append((spans.get(str(column.name), slice(0, 0)), np.isnan(codes) & ~gaps))
        return found

    def _check_width(self, inputs: Any) -> None:
        width = int(np.prod(inputs.shape[1:]))
        if width != len(self.columns):
            names = f" ({listed(column.name for column in self.columns)})" if self.is_table else ""
            raise DBNError(f"The model takes rows with {len(self.columns)} columns{names}, but got {width}.")

    def _as_table(self, inputs: Any) -> pd.DataFrame:
        if isinstance(inputs, pd.DataFrame):
            return inputs
        self._check_width(inputs)
        return pd.DataFrame(dense_rows(inputs, slice(None)), columns=[column.name for column in self.columns])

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

    def _numbers(self, table: pd.DataFrame, findings: "_Findings") -> np.ndarray:
        """The used columns in encoded order: numbers as they are, levels as their codes, gaps as NaN."""
        found, layout = self._locate(table), self._layout
        numbers = np.empty((len(table), len(layout.columns)), order="F")
        for place, (position, column) in enumerate(zip(layout.positions, layout.columns, strict=True)):
            cells = table.iloc[:, found[position]]
            numbers[:, place], gaps = _read(column, cells, findings)
            if not self.allow_gaps and gaps.any():
                raise gap_error(cell_name(cells, int(gaps.argmax())))
        for column, position in zip(self.columns, found, strict=True):
            if column.kind == "constant" and column.by_level and position >= 0:
                _read(column, table.iloc[:, position], findings)
        return numbers

    def _check(self, numbers: np.ndarray, index: pd.Index, findings: "_Findings") -> None:
        layout = self._layout
        findings.has_gaps |= bool(np.isnan(numbers).any())
        scaled = layout.scaled(numbers)
        for row, place in np.argwhere(np.abs(scaled) > LARGEST)[:1]:
            cells = pd.Series(numbers[:, place], index, name=layout.columns[place].name)
            raise DBNError(f"{cell_name(cells, row)} holds {cells.iloc[row]:g}, which is too large.")
        outside = ((scaled < layout.low - TOLERANCE) | (scaled > layout.high + TOLERANCE)).any(axis=0)
        for place, column in enumerate(layout.columns):
            if column.demanded:
                Extent().add(numbers[:, place]).require(str(column.family), f"Column {column.name!r}")
        findings.clipped |= {str(layout.columns[place].name): None for place in np.flatnonzero(outside)}
        far = 2 * (np.abs(scaled) > _FAR_DEVIATIONS).sum(axis=0) > (~np.isnan(scaled)).sum(axis=0)
        for place in np.flatnonzero(far):
            if layout.columns[place].family == "gaussian":
                findings.far[str(layout.columns[place].name)] = None
        shares = [place for place, column in enumerate(layout.columns) if column.kind == "probability"]
        if outside[shares].any():
            worst = shares[int(np.nan_to_num(np.abs(scaled[:, shares] - 0.5)).max(axis=0).argmax())]
            subject, extent = f"Column {layout.columns[worst].name!r}", Extent().add(numbers[:, worst])
            refuse_other_scale(*far_outside(scaled[:, shares]), subject, extent, "0..1")

    def decode(self, encoded: Tensor, *, drawn: bool = False) -> Any:
        table = self._decoded(encoded, drawn)
        if self.is_table:
            return table
        rows = table.reindex(columns=[column.name for column in self.columns]).to_numpy(copy=True)
        return rows.astype(float) if rows.dtype.kind == "i" else rows

    def _decoded(self, encoded: Tensor, drawn: bool) -> pd.DataFrame:
        """Columns that were left out for any reason but being constant have no values to give back."""
        values, layout = self._as_numbers(encoded), self._layout
        numbers = layout.unscaled(values)
        decoded = {
            c.name: pd.Series(c.levels).iloc[[0] * len(values)] for c in self.columns if c.kind == "constant"
        }
        for place, column in enumerate(layout.columns):
            units = values[:, layout.starts[place] : layout.starts[place + 1]]
            if column.by_level or (column.levels and self.is_table):
                codes = units.argmax(axis=1) if column.kind == "categorical" else (units[:, 0] > 0.5) * 1
                cells = pd.Series(column.levels).iloc[codes]
                gaps = np.isnan(units).any(axis=1)
                decoded[column.name] = cells.mask(gaps) if gaps.any() else cells
            else:
                cells = pd.Series(numbers[:, place].clip(0 if column.nonnegative else -np.inf))
                is_whole = drawn and column.whole and (cells.abs() < LARGEST_WHOLE).all()
                decoded[column.name] = cells.round().astype(np.int64) if is_whole else cells
        names = [column.name for column in self.columns if column.name in decoded]
        return pd.DataFrame({name: decoded[name].reset_index(drop=True) for name in names})

    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> Any:
        table, guesses = self._as_table(as_inputs(inputs)).copy(), self._decoded(encoded, drawn)
        for column, position in zip(self.columns, self._locate(table), strict=True):
            if position < 0 or column.kind == "ignore":
                continue
            cells = table.iloc[:, position]
            gaps = (
                _gaps(cells) if column.by_level or column.kind == "constant" else np.isnan(to_numbers(cells))
            )
            if gaps.any():
                table.isetitem(position, _filled(cells, gaps, guesses[column.name]))
        if isinstance(inputs, pd.DataFrame | pd.Series):
            return table if inputs.ndim == 2 else table.iloc[:, 0].rename(inputs.name)
        filled = table.to_numpy(copy=True)
        return type(inputs)(filled) if hasattr(inputs, "tocsr") else like(inputs, filled)

    def log_jacobian(self, inputs: Any) -> np.ndarray:
        inputs, layout = as_inputs(inputs), self._layout
        families = np.array([column.family for column in layout.columns[: layout.scalars]], dtype=str)
        totals = []
        for part in (chunk for _, chunk in dense_chunks(inputs)) if is_lazy(inputs) else [inputs]:
            numbers = self._numbers(self._as_table(part), _Findings())[:, : layout.scalars]
            slopes = np.tile(-np.log(layout.scale), (len(numbers), 1))
            slopes[:, layout.bent] -= np.log(np.hypot(numbers[:, layout.bent] - layout.centre, layout.width))
            totals.append(np.where(~np.isnan(numbers) & np.isin(families, DENSITIES), slopes, 0).sum(axis=1))
        return np.concatenate(totals)

    def describe(self) -> pd.DataFrame:
        rows = description([(str(c.name), c.kind, c.family or "", c.detail()) for c in self.columns])
        if len(rows) <= _MAX_DESCRIBED_COLUMNS:
            return rows
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in rows["kind"].value_counts().items())
        families = ", ".join(block["units"] for block in self.units)
        return description([(f"{len(rows):,} columns", "table", families, kinds)])

    def to_dict(self) -> dict[str, Any]:
        return {"encoder": "table", **asdict(self)}


@dataclass
class _Findings:
    """What was odd about new rows, gathered so that each oddity is reported once."""

    has_gaps: bool = False
    clipped: dict[str, None] = field(default_factory=dict)
    far: dict[str, None] = field(default_factory=dict)
    unseen: dict[str | int, dict[Any, None]] = field(default_factory=dict)

    def report(self) -> None:
        if self.clipped:
            warn_clipped(list(self.clipped))
        if self.far:
            message = (
                f"Most values of {listed(self.far)} lie over {_FAR_DEVIATIONS} deviations from the training "
                "mean. Check that these rows are in the units of the training rows."
            )
            warn(message)
        for name, values in self.unseen.items():
            warn(
                f"Column {name!r} has values unseen in training: {listed(values)}. They lower a row's score, "
                "and otherwise count as gaps."
            )


def _gaps(cells: pd.Series) -> np.ndarray:
    codes, values = distinct(cells)
    return np.array([spelling(value) in GAPS for value in values] + [True])[codes]


def _read(column: Column, cells: pd.Series, findings: _Findings) -> tuple[np.ndarray, np.ndarray]:
    """The cells as numbers, and which of them are gaps. An unseen level is NaN, but no gap."""
    if not column.by_level:
        numbers = to_numbers(cells)
        return numbers, np.isnan(numbers)
    pairs = [(level, code) for code, level in enumerate(column.levels)]
    lookup = Lookup(pairs + [(level, len(pairs) - 1) for level in column.pooled])
    codes, values = distinct(cells)
    is_gap = [spelling(value) in GAPS for value in values]
    found = [-1 if gap else lookup.find(value) for value, gap in zip(values, is_gap, strict=True)]
    for value, code, gap in zip(values, found, is_gap, strict=True):
        if code < 0 and not gap:
            findings.unseen.setdefault(column.name, {})[value] = None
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
