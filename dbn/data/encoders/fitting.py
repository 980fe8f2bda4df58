"""Looks at the training rows and builds the encoder that suits them."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dbn.data.cells import Lookup, is_numeric, listed, suggestion
from dbn.data.dataset import as_inputs, default_names, dense_chunks, dense_rows, is_lazy
from dbn.data.encoders.array import ArrayEncoder, extent_of, require_family
from dbn.data.encoders.base import Encoder
from dbn.data.encoders.columns import Column, fit_column
from dbn.data.encoders.ranges import BOUNDS, Extent
from dbn.data.encoders.table import TableEncoder
from dbn.data.settings import DataSettings
from dbn.data.windows import series_name
from dbn.errors import DBNError

_SAMPLE_VALUES = 2**24
_MIN_FLAT_IMAGE = 256
_MIN_SHARE_RANGE = 0.2
_RANGE_ROWS = 1000


def fit_encoder(inputs: Any, *, visible: str = "auto", settings: DataSettings | None = None) -> Encoder:
    """Fit on training rows only. `visible` is `auto`, or the family of units that all columns must use."""
    settings = settings or DataSettings()
    inputs = as_inputs(inputs)
    if visible not in ("auto", "categorical", *BOUNDS):
        raise DBNError(f"There are no {visible!r} units. Use auto, categorical, {', '.join(BOUNDS)}.")
    if inputs.shape[0] == 0:
        raise DBNError("The data has no rows.")
    if isinstance(inputs, pd.DataFrame):
        return _fit_table(inputs, visible, settings, is_table=True)
    if inputs.dtype.kind in "biuf":
        extent = extent_of(inputs)
        if extent.low > extent.high:
            raise DBNError("Every value of the inputs is missing (NaN).")
        by_column = bool(settings.columns) or visible == "categorical"
        if inputs.ndim > 2 or sparse.issparse(inputs):
            if by_column:
                raise DBNError("data.columns and categorical units need a table, not images or sparse data.")
            return _fit_array(inputs, extent, visible, settings)
        if not by_column and _is_uniform(inputs, extent, visible):
            return _fit_array(inputs, extent, visible, settings)
    table = pd.DataFrame(_sample(inputs), columns=default_names(inputs.shape[1])).infer_objects()
    return _fit_table(table, visible, settings, is_table=False)


def encoder_from_dict(state: dict[str, Any]) -> Encoder:
    """The encoder whose `to_dict` gave `state`."""
    fields = {key: value for key, value in state.items() if key != "encoder"}
    try:
        if state["encoder"] == "array":
            return ArrayEncoder(**fields)
        fields["columns"] = [Column(**column) for column in fields["columns"]]
        return TableEncoder(**fields)
    except (KeyError, TypeError) as error:
        raise DBNError(f"The model's encoder is damaged, or from a newer version ({error}).") from None


def _sample(inputs: Any) -> np.ndarray:
    """All rows that are in memory, or an even spread of those on disk."""
    count = inputs.shape[0]
    kept = min(count, max(1000, _SAMPLE_VALUES // inputs.shape[1])) if is_lazy(inputs) else count
    return dense_rows(inputs, np.arange(kept) * count // kept)


def _are_pixels(inputs: Any, extent: Extent) -> bool:
    if inputs.dtype != np.uint8 or sparse.issparse(inputs):
        return False
    return inputs.ndim > 2 or (inputs.shape[1] >= _MIN_FLAT_IMAGE and extent.high > 127)


def _vary_widely(ranges: Any) -> bool:
    """Bernoulli units cannot tell rows apart whose values fill only a sliver of 0..1."""
    varying = [width for width in ranges if width > 0]
    return not varying or bool(np.median(varying) >= _MIN_SHARE_RANGE)


def _are_shares(inputs: Any, extent: Extent) -> bool:
    if not extent.within(0, 1):
        return False
    if inputs.ndim > 2 or sparse.issparse(inputs) or extent.whole:
        return _vary_widely([extent.high - extent.low])
    count = min(inputs.shape[0], _RANGE_ROWS)
    rows = dense_rows(inputs, np.arange(count) * inputs.shape[0] // count)
    return _vary_widely(np.fmax.reduce(rows) - np.fmin.reduce(rows))


def _is_uniform(matrix: Any, extent: Extent, visible: str) -> bool:
    if visible == "auto":
        return _are_shares(matrix, extent) or _are_pixels(matrix, extent)
    return visible not in ("gaussian", "relu")


def _fit_array(inputs: Any, extent: Extent, visible: str, settings: DataSettings) -> ArrayEncoder:
    encoder = ArrayEncoder(list(inputs.shape[1:]), visible, allow_gaps=settings.missing != "refuse")
    is_sparse = sparse.issparse(inputs)
    if visible in ("auto", "bernoulli") and not extent.within(0, 1) and _are_pixels(inputs, extent):
        encoder.family, encoder.scale = "bernoulli", 255.0
        return encoder
    if visible != "auto":
        require_family(inputs, extent, visible)
        encoder.demanded = True
    elif _are_shares(inputs, extent):
        encoder.family = "bernoulli"
    elif is_sparse and extent.low >= 0:
        encoder.family, encoder.scale = "bernoulli", _column_maxima(inputs, extent)
    elif extent.low == 0 and extent.high <= 255:
        encoder.family, encoder.scale = "bernoulli", extent.high
    else:
        encoder.family = "gaussian"
    if encoder.family in ("gaussian", "relu"):
        if is_sparse:
            encoder.scale = _column_maxima(inputs, extent)
        else:
            encoder.offset, encoder.scale = _moments(inputs, extent, centred=encoder.family == "gaussian")
    if encoder.family == "binomial":
        encoder.trials = max(1, int(extent.high))
    if encoder.family == "spin" and extent.whole and (extent.low, extent.high) == (0, 1):
        encoder.offset = encoder.scale = 0.5
    return encoder


def _column_maxima(matrix: Any, extent: Extent) -> list[float]:
    maxima = np.zeros(matrix.shape[1])
    np.fmax.at(maxima, matrix.indices, np.abs(matrix.data.astype(np.float64)))
    return np.where(maxima > 0, maxima, max(extent.high, -extent.low) or 1.0).tolist()


def _moments(inputs: Any, extent: Extent, *, centred: bool) -> tuple[float, float]:
    """The mean of all values, or zero, and their root mean square distance from it."""
    # Sums about the middle of the range keep their precision when the values share a large offset.
    pivot = (extent.low + extent.high) / 2 if centred else 0.0
    count, total, squares = 0, 0.0, 0.0
    for _, chunk in dense_chunks(inputs):
        values = chunk[~np.isnan(chunk)].astype(np.float64) - pivot
        count, total, squares = count + values.size, total + values.sum(), squares + np.square(values).sum()
    mean = total / count if centred else 0.0
    return float(pivot + mean), float(np.sqrt(max(0.0, squares / count - mean**2))) or 1.0


def _fit_table(table: pd.DataFrame, visible: str, settings: DataSettings, *, is_table: bool) -> TableEncoder:
    names = [name if isinstance(name, int) else str(name) for name in table.columns.tolist()]
    repeated = pd.Index(map(str, names)).duplicated()
    if repeated.any():
        raise DBNError(f"The data has more than one column named {names[repeated.argmax()]!r}. Rename them.")
    named = names not in (default_names(len(names)), list(range(len(names))))
    cells = [column for _, column in table.items()]
    overrides = _overrides(names, settings)
    wanted = [kind or visible for kind in overrides]
    notices: list[str] = []

    def fit(position: int, kind: str, *, named: bool = False) -> Column:
        if named and visible != "auto" and not overrides[position]:
            # One family for all columns is no wish to learn from identifiers and dates.
            with suppress(DBNError):
                column = fit_column(names[position], cells[position], "auto", [], named=True)
                if column.kind == "ignore":
                    return column
        return fit_column(names[position], cells[position], kind, notices, named=named)

    columns = [fit(position, kind, named=named) for position, kind in enumerate(wanted)]
    if not any(column.family for column in columns):
        # With nothing else to learn from, a run of numbers is the data and not its row number.
        columns = [fit(position, kind) for position, kind in enumerate(wanted)]
    automatic = [i for i, column in enumerate(columns) if wanted[i] == "auto" and column.kind != "ignore"]
    in_range = all(is_numeric(cells[i]) and cells[i].dropna().between(0, 1).all() for i in automatic)
    if in_range and _vary_widely(float(cells[i].max()) - float(cells[i].min()) for i in automatic):
        for position in automatic:
            columns[position] = fit(position, "probability")
    if not any(column.family for column in columns):
        _keep_one_unit(columns)
    notices += _left_out_notices(columns)
    return TableEncoder(columns, is_table, settings.missing != "refuse", notices)


def _overrides(names: list[str | int], settings: DataSettings) -> list[str | None]:
    """The kind that data.columns sets for each column. A series' setting covers all of its lags."""
    bases = [series_name(str(name)) if settings.window else str(name) for name in names]
    lookup = Lookup.of(bases)
    chosen: dict[str, str] = {}
    for name, kind in settings.columns.items():
        position = lookup.find(name)
        if position < 0 and name.isdecimal():
            position = lookup.find(f"x{name}")
        if position < 0:
            raise DBNError(
                f"data.columns names {name!r}, which is no input column. {suggestion(name, bases)}"
            )
        chosen[bases[position]] = kind
    return [chosen.get(base) for base in bases]


def _keep_one_unit(columns: list[Column]) -> None:
    column = next((column for column in columns if column.kind == "constant"), None)
    if column is None:
        reasons = "; ".join(f"{column.name!r} is {column.reason}" for column in columns[:8])
        raise DBNError(f"No column is left to learn from: {reasons}. Set their kinds under data.columns.")
    if column.by_level:
        column.kind, column.levels = "binary", column.levels * 2
    else:
        column.kind, column.offset, column.levels = "real", float(column.levels[0]), []


def _left_out_notices(columns: list[Column]) -> list[str]:
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for column in columns:
        if column.kind == "ignore" and column.reason != "set to ignore":
            by_reason[column.reason][series_name(str(column.name))] = None
    return [
        f"Left out ({reason}): {listed(names)}."
        + ("" if reason == "empty" else " To use a column anyway, set its kind under data.columns.")
        for reason, names in by_reason.items()
    ]
