"""Looks at the training rows and builds the encoder that suits them."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import Lookup, is_numeric, listed, suggestion, to_numbers, with_gaps
from dbn.data.dataset import as_inputs, default_names, dense_chunks, is_lazy, issparse
from dbn.data.encoders.array import ArrayEncoder, extent_of, require_family, with_listed_gaps
from dbn.data.encoders.base import Encoder
from dbn.data.encoders.columns import Column, fit_column, gap_words
from dbn.data.encoders.contrast import Whitening
from dbn.data.encoders.grey import are_measurements, are_pixels, are_shares, pixel_columns, sample_rows
from dbn.data.encoders.identifiers import IDENTIFIER, is_identifier, suspicion
from dbn.data.encoders.one_hot import OneHotEncoder, with_one_hot_runs
from dbn.data.encoders.planes import PlanesEncoder, are_inked, layout_of
from dbn.data.encoders.ranges import Extent
from dbn.data.encoders.sequences import SequenceEncoder, fit_sequences
from dbn.data.encoders.table import TableEncoder
from dbn.data.sequences.alignment import columns_like_sequences, is_alignment
from dbn.data.series.windows import series_name
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn

_SAMPLE_VALUES = 2**24


def fit_encoder(
    inputs: Any, *, visible: str = "auto", settings: DataSettings | None = None, format_version: int = 2
) -> Encoder:
    """Fit on training rows only. `visible` is `auto`, or the family of units that all columns must use.

    `format_version=1` makes the choices of that format, whose half-done runs hold no encoder.
    """
    settings, inputs = settings or DataSettings(), as_inputs(inputs)
    if inputs.shape[0] == 0:
        raise DBNError("The data has no rows.")
    encoder = _fit(inputs, visible, settings, format_version)
    if settings.one_hot:
        encoder = with_one_hot_runs(encoder, inputs)
    encoder.allow_gaps, encoder.gaps = settings.missing != "refuse", settings.gaps
    return encoder


def fit_planes(inputs: Any, visible: str, settings: DataSettings, are_signals: bool) -> PlanesEncoder:
    """For a model with filters. Photographs get Gaussian units, since few of their pixels are on or off."""
    inputs = as_inputs(inputs)
    is_array = not (isinstance(inputs, pd.DataFrame) or issparse(inputs)) and inputs.dtype.kind in "biuf"
    if not is_array or (inputs.ndim == 2 and not are_signals):
        raise DBNError(
            f"Filters need images or signals, but the data is a table of {inputs.shape[1]:,} columns. If "
            "they are pixels, set data.image_shape, or give an array of (rows, height, width). For signals, "
            "give an array of (rows, 1, length), or set data.image_shape to [length]."
        )
    shape = list(inputs.shape[1:])
    inputs = np.asanyarray(inputs)[:, None] if inputs.ndim == 2 else inputs
    visible = "gaussian" if visible == "auto" and not are_inked(inputs) else visible
    plain: Any = fit_encoder(inputs, visible=visible, settings=settings)
    fields: Any = asdict(plain) | {"shape": shape} | layout_of(tuple(shape), are_signals)
    encoder = PlanesEncoder(**fields)
    if not (settings.whiten and encoder.family == "gaussian" and len(encoder.planes) == 3):
        return encoder
    return replace(encoder, gains=Whitening(encoder.planes[1:]).gains_for(encoder.encode(inputs).sample(500)))


def _fit(inputs: Any, visible: str, settings: DataSettings, version: int) -> Encoder:
    if version > 1 and is_alignment(inputs) and not settings.columns:
        if visible not in ("auto", "potts", "categorical"):
            raise DBNError(f"Aligned sequences have potts units, not {visible} ones. Remove model.visible.")
        return fit_sequences(inputs)
    if isinstance(inputs, pd.DataFrame):
        if names := [name for name in columns_like_sequences(inputs) if str(name) not in settings.columns]:
            warn(
                f"{listed(names)} may hold aligned sequences. To model them as such, save them as FASTA, or "
                "in a table whose only columns are `sequence`, `name` and the target."
            )
        return _fit_table(inputs, visible, settings, version, is_table=True)
    if inputs.dtype.kind in "biuf":
        inputs = with_listed_gaps(inputs, settings.gaps)
        extent = extent_of(inputs)
        if extent.low > extent.high:
            raise DBNError("Every value of the inputs is missing (NaN).")
        is_matrix = inputs.ndim == 2 and not issparse(inputs)
        if (settings.columns and not settings.image_shape) or visible == "categorical":
            if not is_matrix:
                raise DBNError("data.columns and categorical units need a table, not images or sparse data.")
        elif visible in ("auto", "bernoulli") and are_pixels(inputs, extent, version):
            return ArrayEncoder(list(inputs.shape[1:]), "bernoulli", scale=255.0)
        elif visible == "auto" and are_shares(inputs, extent, version):
            if extent.whole or not _stay_real(inputs, settings, version, is_table=False):
                return ArrayEncoder(list(inputs.shape[1:]), "bernoulli")
        elif not is_matrix or visible not in ("auto", "gaussian", "relu"):
            return _fit_array(inputs, extent, visible)
    count = max(1000, _SAMPLE_VALUES // inputs.shape[1]) if is_lazy(inputs) else len(inputs)
    table = pd.DataFrame(sample_rows(inputs, count, version), columns=default_names(inputs.shape[1]))
    return _fit_table(table.infer_objects(), visible, settings, version, is_table=False)


def _stay_real(inputs: Any, settings: DataSettings, version: int, *, is_table: bool) -> bool:
    """Whoever asks to binarize values in 0..1 means them as probabilities, as format 1 always did."""
    return version > 1 and settings.binarize == "none" and are_measurements(inputs, is_table=is_table)


def encoder_from_dict(state: dict[str, Any]) -> Encoder:
    """The encoder whose `to_dict` gave `state`."""
    fields = {key: value for key, value in state.items() if key != "encoder"}
    try:
        if state["encoder"] == "array":
            return ArrayEncoder(**fields)
        if state["encoder"] == "planes":
            return PlanesEncoder(**fields)
        if state["encoder"] == "one-hot":
            return OneHotEncoder(**fields)
        if state["encoder"] == "sequences":
            return SequenceEncoder(**fields)
        fields["columns"] = [Column(**column) for column in fields["columns"]]
        return TableEncoder(**fields)
    except (KeyError, TypeError) as error:
        raise DBNError(f"The model's encoder is damaged, or from a newer version ({error}).") from None


def _fit_array(inputs: Any, extent: Extent, visible: str) -> ArrayEncoder:
    encoder = ArrayEncoder(list(inputs.shape[1:]), visible, demanded=visible != "auto")
    is_sparse = issparse(inputs)
    if encoder.demanded:
        require_family(inputs, extent, visible)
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


def _fit_table(
    table: pd.DataFrame, visible: str, settings: DataSettings, version: int, *, is_table: bool
) -> TableEncoder:
    names = [name if isinstance(name, int) else str(name) for name in table.columns.tolist()]
    repeated = pd.Index(map(str, names)).duplicated()
    if repeated.any():
        raise DBNError(f"The data has more than one column named {names[repeated.argmax()]!r}. Rename them.")
    named = names not in (default_names(len(names)), list(range(len(names))))
    cells = [column for _, column in with_gaps(table, settings.gaps).items()]
    overrides, gaps = column_overrides(names, settings), gap_words(settings.gaps)
    free = [position for position, kind in enumerate(overrides) if not kind]
    may_be_pixels = version > 1 and visible in ("auto", "bernoulli") and not settings.window
    pixels = pixel_columns({position: cells[position] for position in free}) if may_be_pixels else set()
    notices: list[str] = []
    suspects: dict[str, dict[str, None]] = defaultdict(dict)

    def fit(position: int, kind: str | None = None) -> Column:
        if position in pixels:
            return Column(names[position], "probability", scale=255.0, whole=True)
        return fit_column(
            names[position], cells[position], kind or overrides[position] or visible, gaps, notices
        )

    def screened(position: int) -> Column:
        """Even one family for all columns is no wish to learn from identifiers and dates."""
        if overrides[position] or position in pixels or not (named or version > 1):
            return fit(position)
        name = names[position]
        try:
            column = (
                fit(position) if visible == "auto" else fit_column(name, cells[position], "auto", gaps, [])
            )
        except DBNError:
            return fit(position)
        if column.family == "gaussian":
            values = to_numbers(cells[position])
            values = values[~np.isnan(values)]
            reason, is_sure = suspicion(str(name), values) if version > 1 else ("", False)
            if is_sure or (named and is_identifier(str(name), values)):
                return Column(name, "ignore", reason=reason if is_sure else IDENTIFIER)
            suspects[reason][series_name(str(name))] = None
        return column if visible == "auto" or column.kind == "ignore" else fit(position)

    columns = [screened(position) for position in range(len(names))]
    if not any(column.family for column in columns):
        # With nothing else to learn from, a run of numbers is the data and not its row number.
        columns = [fit(position) for position in range(len(names))]
    automatic = [i for i in free if visible == "auto" and columns[i].kind != "ignore"]
    if automatic and all(is_numeric(cells[i]) for i in automatic):
        ends = np.array([(cells[i].min(), cells[i].max()) for i in automatic], dtype=float).T
        if 0 <= ends.min() <= ends.max() <= 1 and are_shares(ends, Extent().add(ends), version):
            values = np.array([to_numbers(cells[i]).astype(np.float32) for i in automatic]).T
            if not _stay_real(values, settings, version, is_table=is_table):
                for position in automatic:
                    columns[position] = fit(position, "probability")
    if not any(column.family for column in columns):
        _keep_one_unit(columns)
    notices += left_out_notices(columns) + [
        f"Kept, but perhaps no measurement ({reason}): {listed(names)}. Under data.columns, set a column "
        "to ignore to leave it out, or to real to keep it."
        for reason, names in suspects.items()
        if reason
    ]
    return TableEncoder(columns, is_table, notices=notices)


def column_overrides(names: list[str | int], settings: DataSettings) -> list[str | None]:
    """The kind that data.columns sets for each column. A series' setting covers all of its lags."""
    bases = [series_name(str(name)) if settings.window or settings.spectrum else str(name) for name in names]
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


def left_out_notices(columns: list[Column]) -> list[str]:
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for column in columns:
        if column.kind == "ignore" and column.reason != "set to ignore":
            by_reason[column.reason][series_name(str(column.name))] = None
    return [
        f"Left out ({reason}): {listed(names)}."
        + ("" if reason == "empty" else " To use a column anyway, set its kind under data.columns.")
        for reason, names in by_reason.items()
    ]
