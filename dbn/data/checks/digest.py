"""A SHA-256 of raw rows that depends on their values and order, but not on the types that hold them."""

import hashlib
import json
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import distinct, spelling
from dbn.data.dataset import Dataset, dense_rows, issparse

# Runs store digests, so nothing here may change what is hashed, not even this size.
_CHUNK_VALUES = 2**18


def digest(dataset: Dataset) -> str:
    total = hashlib.sha256()
    for values in (dataset.inputs, dataset.targets, dataset.weights):
        total.update(_text(None if values is None else values.shape))
        for part in () if values is None else _parts(values):
            total.update(part)
    return total.hexdigest()


def _parts(values: Any) -> Iterator[bytes]:
    if issparse(values):
        matrix = values.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        yield from map(_numbers, (matrix.indptr, matrix.indices, matrix.data))
    elif isinstance(values, pd.DataFrame) or values.dtype.kind in "OU":
        for name, column in pd.DataFrame(values).items():
            yield _text(str(name)) + _column(column)
    else:
        size = max(1, _CHUNK_VALUES // prod(values.shape[1:]))
        for start in range(0, len(values), size):
            yield _numbers(dense_rows(values, slice(start, start + size)))


def _column(column: pd.Series) -> bytes:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return _numbers(column.to_numpy())
    codes, values = distinct(column)
    if any(isinstance(value, str) for value in values):
        return _text([spelling(value) for value in values]) + _numbers(codes)
    return _numbers(np.array([*values, np.nan] if (codes < 0).any() else values)[codes])


def _numbers(values: np.ndarray) -> bytes:
    """In the first type that holds them all, which is also the quickest to hash."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in ("u1", "<i8", "<f8"):
            if ((cast := values.astype(dtype)) == values).all():
                return _text(dtype) + cast.tobytes()
    # NaN has many bit patterns, and zero has two.
    return _text(dtype) + np.where(np.isnan(cast), np.nan, cast + 0.0).astype(dtype).tobytes()


def _text(value: Any) -> bytes:
    return json.dumps(value).encode()
