"""The encoder for data whose values are all of one kind: images, sparse matrices, binary arrays."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.cells import is_number, to_numbers, with_gaps
from dbn.data.dataset import as_inputs, default_names, dense_chunks, dense_rows, is_lazy, issparse
from dbn.data.encoders.base import Encoder, description, gap_error, lazy_rows, like, warn_clipped
from dbn.data.encoders.ranges import LARGEST, TOLERANCE, Extent, far_outside, refuse_other_scale, units_of
from dbn.data.rows import Rows
from dbn.errors import DBNError


@dataclass(eq=False)
class ArrayEncoder(Encoder):
    """One family of units for all values, which are encoded as (value - offset) / scale."""

    stored_as = "array"
    shape: list[int]
    family: str
    offset: float = 0.0
    scale: float | list[float] = 1.0
    """One number, or one for each column of a sparse matrix."""
    trials: int = 0
    demanded: bool = False

    @property
    def units(self) -> list[dict[str, Any]]:
        trials = {"trials": self.trials} if self.family == "binomial" else {}
        return [{"units": self.family, "size": prod(self.shape), **trials}]

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        return tuple(self.shape) if len(self.shape) > 1 else None

    @property
    def names(self) -> list[str]:
        return default_names(self.size)

    @property
    def spans(self) -> dict[str, slice]:
        return {name: slice(position, position + 1) for position, name in enumerate(self.names)}

    @cached_property
    def _scale(self) -> np.ndarray:
        return np.asarray(self.scale, dtype=np.float64)

    def encode(self, inputs: Any) -> Rows:
        inputs = self._conformed(inputs)
        count, size = inputs.shape[0], self.size
        stays_sparse = issparse(inputs) and self.offset == 0
        if stays_sparse:
            inputs = inputs.astype(np.float64)
            inputs.sum_duplicates()
        extent, bounds = extent_of(inputs), units_of(self.family, self.trials).limits
        needs_clipping = self._check(inputs, extent, *bounds)
        if stays_sparse:
            inputs.data = np.clip(self._scaled_entries(inputs), *bounds).astype(np.float32)
            return lazy_rows(count, size, lambda indices: inputs[indices].toarray(), extent.has_gaps)
        # Single precision is exact for pixels, but would lose small changes around a large offset.
        working = np.float32 if self.offset == 0 and inputs.dtype.itemsize <= 4 else np.float64
        scale = self._scale.astype(working)

        def take(indices: Any) -> np.ndarray:
            values: np.ndarray = dense_rows(inputs, indices).astype(working, order="C")
            if self.offset:
                values -= self.offset
            values /= scale
            if needs_clipping:
                np.clip(values, *bounds, out=values)
            return values.astype(np.float32, copy=False)

        if is_lazy(inputs) or inputs.dtype.itemsize == 1:
            return lazy_rows(count, size, take, extent.has_gaps)
        is_encoded = inputs.dtype == np.float32 and not (self.offset or needs_clipping or (scale != 1).any())
        if is_encoded and inputs.flags.carray:  # Rows are copied as they are taken.
            return Rows.of(torch.from_numpy(inputs.reshape(count, size)))
        return Rows.of(torch.from_numpy(take(slice(None))))

    def _scaled_entries(self, matrix: Any) -> np.ndarray:
        return matrix.data / (self._scale[matrix.indices] if self._scale.ndim else self._scale)

    def _check(self, inputs: Any, extent: Extent, low: float, high: float) -> bool:
        """Refuse what cannot be encoded, and say whether anything must be clipped."""
        if extent.has_gaps and not self.allow_gaps:
            raise gap_error("A value of the inputs")
        if max(extent.high - self.offset, self.offset - extent.low) > LARGEST * self._scale.min():
            raise DBNError(f"The inputs range from {extent.low:g} to {extent.high:g}, which is too large.")
        if self.demanded:
            require_family(inputs, extent, self.family)
        lowest, highest = (self.offset + bound * self._scale.min() for bound in (low, high))
        if lowest <= extent.low and extent.high <= highest:
            return False
        far = nonzero = 0
        outside = False
        is_sparse = issparse(inputs) and self.offset == 0
        scaled = ((chunk - self.offset) / self._scale for _, chunk in dense_chunks(inputs))
        for values in [self._scaled_entries(inputs)] if is_sparse else scaled:
            outside |= bool(((values < low - TOLERANCE) | (values > high + TOLERANCE)).any())
            counts = far_outside(values)
            far, nonzero = far + counts[0], nonzero + counts[1]
        # The largest count in a column of a sparse matrix is no real limit.
        if self.family == "bernoulli" and not self._scale.ndim:
            refuse_other_scale(far, nonzero, "The data", extent, f"0..{self.scale:g}")
        if outside:
            warn_clipped()
        return True

    def _conformed(self, inputs: Any) -> Any:
        inputs = as_inputs(inputs)
        given = tuple(inputs.shape[1:])
        if _without_ones(given) != _without_ones(self.shape) and not (
            prod(given) == self.size and 1 in (len(given), len(self.shape))
        ):
            wanted = f"{self.size} columns" if len(self.shape) == 1 else f"shape {tuple(self.shape)}"
            found = f"{given[0]} columns" if len(given) == 1 else f"shape {given}"
            raise DBNError(f"The model takes rows with {wanted}, but these have {found}.")
        if isinstance(inputs, pd.DataFrame) or inputs.dtype.kind in "OU":
            table = with_gaps(pd.DataFrame(inputs), self.gaps)
            return np.column_stack([to_numbers(column) for _, column in table.items()])
        return with_listed_gaps(inputs, self.gaps)

    def decode(self, encoded: Tensor, *, drawn: bool = False) -> np.ndarray:
        return (self._as_numbers(encoded) * self._scale + self.offset).reshape(-1, *self.shape)

    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> Any:
        raw = self._conformed(inputs)
        guesses = self.decode(encoded).reshape(raw.shape)
        if issparse(raw):
            entries = raw.tocoo(copy=True)
            gaps = np.isnan(entries.data)
            entries.data[gaps] = guesses[entries.row[gaps], entries.col[gaps]]
            return entries.asformat(inputs.format)
        filled = np.array(raw)
        gaps = np.isnan(filled)
        filled[gaps] = guesses[gaps]
        if isinstance(inputs, pd.DataFrame | pd.Series):
            return inputs.mask(gaps.reshape(inputs.shape), filled.reshape(inputs.shape))
        return like(inputs, filled)

    def log_jacobian(self, inputs: Any) -> np.ndarray:
        inputs = self._conformed(inputs)
        total = np.zeros(inputs.shape[0])
        if units_of(self.family, self.trials).is_real:
            slopes = np.broadcast_to(-np.log(self._scale), self.size)
            for start, chunk in dense_chunks(inputs):
                total[start : start + len(chunk)] = ~np.isnan(chunk) @ slopes
        return total

    def describe(self) -> pd.DataFrame:
        if self._scale.ndim:
            detail = "each column divided by its largest value"
        elif self.offset:
            detail = f"less {self.offset:.4g}, divided by {self.scale:.4g}"
        else:
            detail = "as given" if self.scale == 1 else f"divided by {self.scale:.4g}"
        if self.image_shape:
            return description([("×".join(map(str, self.shape)) + " pixels", "image", self.family, detail)])
        return description([(f"{self.size:,} columns", "array", self.family, detail)])


def _without_ones(shape: Any) -> list[int]:
    return [size for size in shape if size != 1]


def with_listed_gaps(inputs: Any, gaps: list[str] | None) -> Any:
    """A dense array of numbers with NaN for those that data.gaps lists."""
    numbers = [float(gap) for gap in gaps or () if is_number(gap.strip())]
    if not numbers or issparse(inputs):
        return inputs
    found = np.isin(inputs, numbers)
    return np.where(found, np.nan, inputs) if found.any() else inputs


def extent_of(inputs: Any) -> Extent:
    """The range of an array, read a chunk at a time. Infinite values are refused."""
    extent = Extent()
    if issparse(inputs):
        extent.add(inputs.data).add(np.zeros(1))
    else:
        for _, chunk in dense_chunks(inputs):
            extent.add(chunk)
    if extent.low == -np.inf or extent.high == np.inf:
        raise DBNError("The inputs hold an infinite value (inf). Give finite numbers, or NaN for a gap.")
    return extent


def require_family(inputs: Any, extent: Extent, family: str) -> None:
    """Refuse values that a demanded family cannot take, naming the first column that has any."""
    try:
        extent.require(family, "The data")
    except DBNError:
        if inputs.ndim == 2 and not issparse(inputs):
            for _, chunk in dense_chunks(inputs):
                for name, column in zip(default_names(inputs.shape[1]), chunk.T, strict=True):
                    Extent().add(column).require(family, f"Column {name!r}")
        raise
