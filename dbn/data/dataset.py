"""Raw rows and their targets, in whatever form they came."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.data.cells import to_numbers
from dbn.errors import DBNError

_CHUNK_VALUES = 2**21


class LazyArray:
    """Chosen rows of a memory map or a torch Dataset, read only when they are asked for."""

    def __init__(self, source: Any, positions: np.ndarray) -> None:
        self.source = source
        self.positions = positions
        first = source[0] if isinstance(source, np.ndarray) else _example(source[0])[0]
        self.shape = (len(positions), *first.shape)
        self.ndim = len(self.shape)
        self.dtype = first.dtype

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, indices: Any) -> np.ndarray:
        positions = self.positions[indices]
        if np.ndim(positions) == 0:
            return self[[indices]][0]
        if isinstance(self.source, np.ndarray):
            return np.asarray(self.source[positions])
        rows = np.empty((len(positions), *self.shape[1:]), self.dtype)
        for place, position in enumerate(positions.tolist()):
            row = _example(self.source[position])[0]
            if row.shape != self.shape[1:]:
                raise DBNError(
                    f"Item {position} of the Dataset has shape {row.shape}, but the first has "
                    f"{self.shape[1:]}. Give every item the same shape."
                )
            rows[place] = row
        return rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Raw `inputs`, one example a row, and their `targets`. A row whose target is missing has no label."""

    inputs: Any
    targets: pd.DataFrame | None = None
    weights: np.ndarray | None = None
    """How much each row counts, as float64. `as_dataset` checks them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", as_inputs(self.inputs))
        if self.targets is not None and len(self.targets) != len(self):
            raise DBNError(
                f"There are {len(self):,} rows of inputs but {len(self.targets):,} targets. "
                "Give one target for each row."
            )

    def __len__(self) -> int:
        return self.inputs.shape[0]

    def subset(self, indices: Any) -> "Dataset":
        """The rows at these positions. Data on disk stays there."""
        chosen = np.asarray(indices)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        inputs = self.inputs
        if isinstance(inputs, pd.DataFrame):
            inputs = inputs.iloc[chosen]
        elif isinstance(inputs, LazyArray):
            inputs = LazyArray(inputs.source, inputs.positions[chosen])
        elif isinstance(inputs, np.memmap):
            inputs = LazyArray(inputs, chosen)
        else:
            inputs = inputs[chosen]
        targets = None if self.targets is None else self.targets.iloc[chosen]
        return Dataset(inputs, targets, None if self.weights is None else self.weights[chosen])

    def without_labels(self, hidden: np.ndarray) -> "Dataset":
        """The same rows, with the targets missing where `hidden` is true."""
        if self.targets is None or not hidden.any():
            return self
        # Nullable types keep whole numbers and booleans as they are beside a gap.
        exact = {
            name: pd.array(column.to_numpy()).dtype
            for name, column in self.targets.items()
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"
        }
        targets = self.targets.astype(exact)
        return replace(self, targets=targets.mask(np.broadcast_to(hidden[:, None], targets.shape)))


def as_dataset(inputs: Any, targets: Any = None, weights: Any = None) -> Dataset:
    """Wrap a table, array, tensor, list, sparse matrix or torch Dataset, with any targets and row weights."""
    dataset = inputs if isinstance(inputs, Dataset) else Dataset(inputs)
    if len(dataset) == 0:
        raise DBNError("The data has no rows.")
    if (
        targets is None
        and isinstance(inputs, torch.utils.data.Dataset)
        and _example(inputs[0])[1] is not None
    ):
        labels: list[Any] = [_example(inputs[position])[1] for position in range(len(dataset))]
        targets = np.stack(labels)
    if targets is not None:
        dataset = replace(dataset, targets=as_targets(targets))
    return dataset if weights is None else replace(dataset, weights=as_weights(weights, len(dataset)))


def as_weights(weights: Any, count: int) -> np.ndarray:
    values = _array(weights, "weights")
    if values.shape != (count,):
        raise DBNError(f"The weights have shape {values.shape}. Give one for each row: shape ({count},).")
    values = to_numbers(pd.Series(values, name="weight")).copy()
    for row in np.flatnonzero(~(values >= 0))[:1]:
        raise DBNError(f"The weight of data row {row + 1} is {values[row]:g}. Give a number of 0 or more.")
    if not values.any():
        raise DBNError("All weights are zero. Give at least one row a weight above zero.")
    # Only their ratios matter, and training holds them in float32.
    return values if 1e-20 < values.max() < 1e20 else values / values.max()


def as_inputs(inputs: Any) -> Any:
    """A DataFrame, a CSR matrix, a LazyArray, or an array of at least two dimensions."""
    if isinstance(inputs, pd.Series):
        return inputs.to_frame("x0" if inputs.name is None else inputs.name)
    if isinstance(inputs, torch.utils.data.Dataset):
        if not hasattr(inputs, "__len__") or len(inputs) == 0:
            raise DBNError("A torch Dataset needs a length and at least one item. Pass a map-style Dataset.")
        return LazyArray(inputs, np.arange(len(inputs)))
    if issparse(inputs):
        inputs = inputs.tocsr()
    elif not isinstance(inputs, pd.DataFrame | LazyArray):
        inputs = _array(inputs, "inputs")
        inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    if prod(inputs.shape[1:]) == 0:
        raise DBNError(f"The data has no input columns: its shape is {inputs.shape}.")
    if not isinstance(inputs, pd.DataFrame):
        holds_text = inputs.dtype.kind in "OU" and inputs.ndim == 2
        if inputs.dtype.kind not in "biuf" and not holds_text:
            raise DBNError(f"The inputs are of type {inputs.dtype}. Give real numbers, or a table.")
    return inputs


def as_targets(targets: Any) -> pd.DataFrame:
    if isinstance(targets, pd.DataFrame):
        return targets
    if isinstance(targets, pd.Series):
        return targets.to_frame("target" if targets.name is None else targets.name)
    values = _array(targets, "targets")
    if values.ndim > 2 or 0 in values.shape[1:]:
        raise DBNError(f"The targets have shape {values.shape}. Give (rows,) or (rows, targets).")
    values = values[:, None] if values.ndim == 1 else values
    names = ["target"] if values.shape[1] == 1 else [f"target{i}" for i in range(values.shape[1])]
    return pd.DataFrame(values, columns=names).infer_objects()


def default_names(width: int) -> list[str]:
    return [f"x{position}" for position in range(width)]


def issparse(values: Any) -> bool:
    """SciPy is slow to import, and nothing can be one of its matrices until someone has done that."""
    return "scipy.sparse" in sys.modules and import_module("scipy.sparse").issparse(values)


def is_lazy(inputs: Any) -> bool:
    return isinstance(inputs, LazyArray | np.memmap) or issparse(inputs)


def dense_rows(inputs: Any, indices: Any) -> np.ndarray:
    """Some rows of anything but a table, flattened to (rows, width)."""
    rows = inputs[indices]
    rows = rows.toarray() if issparse(rows) else np.asarray(rows)
    return rows.reshape(len(rows), prod(inputs.shape[1:]))


def dense_chunks(inputs: Any) -> Iterator[tuple[int, np.ndarray]]:
    """All rows, a few megabytes at a time, each chunk with the position of its first row."""
    size = max(1, _CHUNK_VALUES // prod(inputs.shape[1:]))
    for start in range(0, inputs.shape[0], size):
        yield start, dense_rows(inputs, slice(start, start + size))


def unmasked(values: Any, *, are_labels: bool = False) -> Any:
    """A masked array as a plain one with gaps, and anything else as it is. Labels stay whole numbers."""
    if isinstance(values, list) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack(values)
    if not np.ma.isMaskedArray(values) or values.dtype.kind not in "biufOU":
        return values
    if values.dtype.kind in ("biuOU" if are_labels else "OU"):
        return np.where(np.ma.getmaskarray(values), np.array(pd.NA if are_labels else None), values.data)
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(float), np.nan)


def _array(values: Any, role: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().to_dense()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    values = unmasked(values, are_labels=role == "targets")
    try:
        array = values if isinstance(values, np.memmap) else np.asarray(values)
    except ValueError:
        raise DBNError(f"The rows of the {role} differ in length. Give every row the same shape.") from None
    if array.ndim == 0:
        raise DBNError(f"The {role} should be a table or an array of rows, not a {type(values).__name__}.")
    # NumPy turns a list that mixes words with numbers or NaN into words throughout.
    return np.array(values, dtype=object) if array.dtype.kind == "U" else array


def _example(item: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The input and the label of an item of a torch Dataset."""
    parts = map(unmasked, item if isinstance(item, tuple | list) else (item,))
    arrays = [np.asarray(part.detach().cpu() if isinstance(part, torch.Tensor) else part) for part in parts]
    if len(arrays) not in (1, 2) or arrays[0].dtype.kind not in "biuf":
        raise DBNError("Each item of a torch Dataset should be a tensor x, or a pair (x, y).")
    return np.atleast_1d(arrays[0]), arrays[1] if len(arrays) == 2 else None
